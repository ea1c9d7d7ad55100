#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "master/state/job_events.h"
#include "master/state/tasks/task_plan.h"

namespace tensorkeep::master {

// What a job's shards hold, which is also what their logs do. It fails the test on a push that a
// real shard would refuse. A copy is a checkpoint.
class SimulatedShards {
 public:
  enum class Read : uint8_t { kEarly, kServed, kGone };

  SimulatedShards(const TaskPlan& plan, int32_t count);

  Version version(int32_t shard) const { return shards_[shard].version; }
  Version lowest() const;
  Version highest() const;

  // Of a sync step's weights.
  Read Pull(int32_t shard, Version step) const;

  // `sequence` counts the minibatches of the training task `index` from 1. False if a fence holds
  // the push back.
  bool Push(int32_t shard, int64_t index, const Task& task, int32_t sequence);

  // False if the task's stream has been closed.
  bool Open(int64_t index);
  void Close(int64_t index);

  // Until it is lifted, only the pushes pass that bring the shards together.
  void SetFence(bool up) { fenced_ = up; }
  bool agree() const;
  SimulatedShards Checkpoint() const;

  event::Reconciled Reconcile() const;
  bool AppliedEachMinibatchOnce() const;

 private:
  struct Shard {
    Version version = 0;
    std::vector<int32_t> marks;    // By task: how many of its pushes are logged.
    std::vector<int64_t> slots;    // The minibatches that wait for the rest of their step.
    std::vector<uint8_t> applied;  // By minibatch: how often.
  };

  void Collect(Shard& shard, int64_t minibatch, const StepSlot& slot);

  TaskPlan plan_;
  std::vector<Shard> shards_;
  std::vector<int32_t> copies_;  // By async minibatch: how many shards have it.
  Version highest_step_ = 0;     // That any shard has made.
  std::set<StreamId> open_;
  std::set<StreamId> closed_;
  bool fenced_ = false;
};

}  // namespace tensorkeep::master
