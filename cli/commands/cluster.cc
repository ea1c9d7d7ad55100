#include <absl/time/clock.h>

#include <utility>

#include "checkpoint/mirror/history.h"
#include "checkpoint/tools/export.h"
#include "cli/commands/commands.h"
#include "cli/commands/output_guard.h"
#include "cli/local_job.h"
#include "cli/output/json.h"
#include "cli/output/progress_display.h"
#include "cli/output/wording.h"
#include "core/worker_environment.h"
#include "master/resume/resumption.h"
#include "master/resume/script_runs.h"
#include "master/runtime/script_file.h"

namespace tensorkeep::cli {
namespace {

// `cluster`, and `train` with a worker command.
class ClusterCommand {
 public:
  ClusterCommand(ClusterFlags flags, LocalJob& job) : flags_(std::move(flags)), job_(job) {}

  ExitCode Run() {
    if (const absl::Status prepared = Prepare(); !prepared.ok()) return job_.Refuse(prepared);
    Console& console = job_.console();
    console.Say(DescribeSettings(flags_, job_.dir()) + "\n");
    if (stored_) console.Say(absl::StrCat("Resuming from version ", stored_->version(), "."));
    if (const auto logs = DescribeLogs(options_.succession)) console.Say(*logs);
    return flags_.command ? RunWorkers(*flags_.command) : Serve();
  }

 private:
  absl::Status GuardExport(const WorkerCommand& command) const {
    FilesInUse in_use = FilesOf(flags_.job);
    in_use.directories.push_back(command.init_from);
    // Any word may name the script or its data. An earlier export that it starts from may go.
    for (const std::string& word : command.words) {
      if (word.ends_with(".safetensors")) continue;
      for (const std::string& name : {word, word.substr(word.find('=') + 1)}) {
        if (std::error_code none; std::filesystem::is_regular_file(name, none))
          in_use.inputs.push_back(name);
      }
    }
    return GuardOutput("--export", command.export_file, in_use);
  }

  absl::Status Prepare() {
    if (flags_.command) TK_RETURN_IF_ERROR(GuardExport(*flags_.command));
    TK_RETURN_IF_ERROR(job_.Open());
    if (flags_.command && !flags_.command->export_file.empty()) {
      TK_RETURN_IF_ERROR(
          checkpoint::CheckExportOutput(job_.store().fs(), flags_.command->export_file));
    }
    TK_ASSIGN_OR_RETURN(stored_, master::RecoverJob(job_.store()));
    checkpoint::Incarnation wanted = master::StartingFrom(stored_, {.settings = flags_.cluster});
    if (stored_) {
      if (!flags_.checkpoints.keep) flags_.checkpoints.keep = stored_->manifest.keep;
      TK_ASSIGN_OR_RETURN(wanted.job, master::RecordForServing(flags_.cluster, *stored_));
    }
    TK_ASSIGN_OR_RETURN(options_, job_.Plan(wanted, flags_.checkpoints, stored_));
    if (stored_) options_.start = {stored_->version(), master::LoadTime(stored_->manifest)};
    return flags_.command ? PrepareScript(*flags_.command) : absl::OkStatus();
  }

  absl::Status PrepareScript(const WorkerCommand& command) {
    TK_ASSIGN_OR_RETURN(const master::ScriptRecord record,
                        master::ReadScriptRecord(job_.store(), flags_.cluster.mode));
    if (command.next_run && record.empty() && !stored_) {
      return absl::FailedPreconditionError(
          absl::StrCat("--continue needs a finished job, and ", flags_.job.job_dir, " holds none"));
    }
    const std::string run = master::RunPrefix(record, command.next_run);
    worker_ = {command.words, {{kRunVariable, run}}};
    if (!command.init_from.empty() && run.empty()) {
      // Once the script has had a stage, it may no longer need the source.
      if (record.empty())
        TK_RETURN_IF_ERROR(
            master::PinJob(checkpoint::OpenCheckpoints(command.init_from), "").status());
      worker_.environment[kInitFromVariable] = checkpoint::RealPath(command.init_from);
    }
    return master::ReleaseKeptVersions(job_.store(), record, run);
  }

  ExitCode RunWorkers(const WorkerCommand& command) {
    options_.success = command.success;
    options_.workers = command.workers;
    options_.storage.value().policy.at_end = true;  // It is what makes the last version final.
    std::optional<ProgressDisplay> display;
    size_t stage = 0;
    const master::JobObserver observer = {
        .on_progress =
            [&](const master::Progress& progress) {
              if (std::exchange(stage, progress.stage) != progress.stage)
                display.emplace(job_.console());
              if (display && progress.training.total > 0) display->Update(absl::Now(), progress);
            },
        .on_evaluation =
            [this](const master::Evaluation& evaluation) {
              job_.console().Say(DescribeEvaluation(evaluation));
            }};
    const std::optional<master::JobOutcome> outcome =
        job_.Run(options_, origin(), {observer}, worker_);
    if (!outcome) return ExitCode::kFailed;
    const absl::Status exported = job_.Export(outcome->version, command.export_file);
    if (!exported.ok()) return job_.Fail(exported);
    return job_.Succeed(flags_.job.json
                            ? TrainJson(*outcome, command.export_file)
                            : DescribeTrained(*outcome, job_.dir(), command.export_file));
  }

  ExitCode Serve() {
    const std::optional<master::JobOutcome> outcome =
        job_.Run(options_, origin(),
                 {.observer = {.on_ready = std::bind_front(&ClusterCommand::Announce, this)}});
    if (!outcome) return ExitCode::kFailed;
    Console& console = job_.console();
    if (!announced_) {
      return job_.Fail(absl::CancelledError("interrupted before the shards were ready"));
    }
    if (!job_.dir().temporary() && (outcome->version > 0 || outcome->settled)) {
      console.Say(
          absl::StrCat("Version ", outcome->version, " is saved in ", job_.dir().path().string()));
    }
    return *announced_ ? ExitCode::kDone : ExitCode::kFailed;
  }

  void Announce(const master::JobStatus& status) {
    Console& console = job_.console();
    if (announced_)
      return console.Say("Serving again. Clients have to connect anew, to " + status.address);
    console.Say("Serving until Ctrl-C. Clients connect to this address:");
    announced_ = console.PrintResult(console.json() ? ClusterJson(status) : status.address);
    if (!*announced_) job_.Interrupt();  // Nobody could learn the address.
  }

  const master::StoredJob* origin() const { return stored_ ? &*stored_ : nullptr; }

  ClusterFlags flags_;
  LocalJob& job_;
  std::optional<master::StoredJob> stored_;
  master::JobOptions options_;
  WorkerProgram worker_;
  std::optional<bool> announced_;  // Whether stdout took the address.
};

}  // namespace

ExitCode Run(const ClusterFlags& flags) {
  return LocalJob::Host(flags.job, [&](LocalJob& job) { return ClusterCommand(flags, job).Run(); });
}

}  // namespace tensorkeep::cli
