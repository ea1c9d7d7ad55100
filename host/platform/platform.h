#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "host/console.h"
#include "host/node/signals.h"
#include "job/description.h"
#include "launcher/launcher.h"
#include "master/job.h"

namespace tensorkeep::host {

// Where a job's nodes run: as processes beside their master, or as pods. A platform decides nothing
// about the job. The defaults suit one on which no node outlives its master.
class Platform {
 public:
  virtual ~Platform() = default;

  // This process.
  virtual launcher::NodeInfo Master() const = 0;
  // `rank` matters only for a worker.
  virtual job::Endpoints EndpointsOf(launcher::NodeId node, int32_t rank) const = 0;
  // The launcher lives as long as the platform. `logs` is the folder for local processes' output.
  virtual absl::StatusOr<launcher::Launcher*> OpenLauncher(const std::filesystem::path& logs) = 0;
  // Where the user finds what the node wrote.
  virtual std::string LogOf(launcher::NodeId node) const = 0;

  // What an earlier master of this submission has published last. It may still be on its way out.
  // Empty if there has been none.
  virtual std::string EarlierStatus() const { return ""; }
  // The job's exit code, if an earlier master has ended it already.
  virtual std::optional<ExitCode> EarlierExitCode() const { return std::nullopt; }
  // The number of workers, if the owner has scaled the job since its submission.
  virtual std::optional<int32_t> ScaledWorkers() const { return std::nullopt; }
  // Makes SIGTERM save the job and end its nodes, for a job that no other master could take over.
  virtual void SaveOnSigterm() {}
  // The master is about to end because a bucket does not answer. Another one may try again.
  virtual void NoteOutage() {}
  // Whether each shard has a disk of its own that outlives it.
  virtual bool HasShardVolumes() const { return false; }

  // Shows the job to an owner who cannot read its directory.
  virtual void Publish(const master::JobStatus& /*status*/) {}
  virtual void Publish(const master::StatusEvent& /*event*/) {}
  // Passes on the control requests of an owner who cannot call the master.
  virtual void TakeRequests(
      absl::FunctionRef<absl::Status(const master::ControlRequest&)> /*apply*/) {}
  // Called when every shard and worker has gone.
  virtual void Ended(const master::JobOutcome& /*outcome*/) {}
  // The last call. Returns what the process exits with.
  virtual ExitCode Leave(ExitCode code) { return code; }
};

std::unique_ptr<Platform> MakeProcessPlatform(const job::Description& job);

// For a master in a pod. The arguments must outlive the platform.
absl::StatusOr<std::unique_ptr<Platform>> OpenPodPlatform(Console& console,
                                                          Interruption& interruption);

}  // namespace tensorkeep::host
