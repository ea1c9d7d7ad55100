#pragma once

#include <cstdint>

#include "tests/master/simulation/world.h"

namespace tensorkeep::master {

// Plays the shards and the workers of a simulation, and harms them.
class SimulatedNodes {
 public:
  using Process = World::Process;

  explicit SimulatedNodes(World& world) : world_(world), faults_left_(world.scenario.faults) {}

  void TakeTurn(Process& process);
  void Exit(Process& process, int signal, int code = 0);
  // Injects a fault now and then, until the scenario has had them all.
  void MaybeInjectFault();

  // Differs for each task and version, so that one counted in another's place shows.
  static metrics::MetricsAccumulator Score(int64_t task, Version version);

 private:
  using Activity = World::Activity;

  void RunShard(Process& shard);
  void RunWorker(Process& worker);
  void AwaitTask(Process& worker);
  void Open(Process& worker);
  void Pull(Process& worker);
  void Push(Process& worker);
  void Report(Process& worker);
  void Send(const Event& event);
  void SetServing(int32_t shard, bool serves);
  void HarmSome(launcher::Role role);
  void Harm(Process& victim, int64_t how);
  bool MayBlame(const Process& worker);

  World& world_;
  int32_t faults_left_;
};

}  // namespace tensorkeep::master
