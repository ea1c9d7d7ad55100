#pragma once

#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "master/runtime/checkpointer.h"
#include "master/runtime/model_check.h"
#include "master/service/cluster_service.h"
#include "master/service/shared_job_state.h"
#include "master/state/job_events.h"

namespace tensorkeep::master {

// How the master reaches its own job as a client.
struct OwnAddress {
  std::string address;
  Credentials credentials;
};

// Carries out the actions that wait on the shards, each on a thread of its own, so that a death or
// an interruption still ends the job. Their results are posted to `job`. Call it from one thread.
class BackgroundWork {
 public:
  // Without a store, the job takes no checkpoints.
  BackgroundWork(SharedJobState& job, ClusterService& cluster,
                 std::optional<checkpoint::CheckpointStore> store,
                 const CheckpointerOptions& options);

  // For clients that ask for a checkpoint. The handlers refer to this object.
  std::vector<rpc::Method> Methods();

  // Null without a store.
  Checkpointer* checkpointer() { return checkpointer_ ? &*checkpointer_ : nullptr; }

  void TakeCheckpoint(const action::TakeCheckpoint& take);
  absl::Status ReleaseCheckpoint(Version version);
  void TagBest(Version version);
  void Reconcile(const std::optional<TaskPlan>& plan);
  void CheckModel(const OwnAddress& master, const ScoreTrial& trial);
  void ComputeDigest(const OwnAddress& master, ReadAt at);

  // Waits for the threads, and lets go of all checkpoints. Shut the cluster service down first.
  void Stop();

 private:
  Event Save(const action::TakeCheckpoint& take);
  Event Tag(Version best);

  SharedJobState& job_;
  ClusterService& cluster_;
  const std::optional<checkpoint::CheckpointStore> store_;
  std::optional<Checkpointer> checkpointer_;

  base::Mutex mutex_;
  std::map<Version, checkpoint::CheckpointPin> held_ ABSL_GUARDED_BY(mutex_);

  std::jthread saver_;
  std::jthread tagger_;
  std::jthread reconciler_;
  std::jthread reader_;  // Checks the model, and later digests it.
};

}  // namespace tensorkeep::master
