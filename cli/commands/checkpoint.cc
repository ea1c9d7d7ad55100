#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <stop_token>
#include <utility>

#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"
#include "checkpoint/tools/copy.h"
#include "checkpoint/tools/digest.h"
#include "cli/commands/commands.h"
#include "cli/output/checkpoint_results.h"
#include "cli/output/progress.h"
#include "host/directory/output_guard.h"
#include "host/node/signals.h"
#include "master/resume/stored_job.h"

namespace tensorkeep::cli {
namespace {

ExitCode ExitCodeOf(const absl::Status& error) {
  const bool bad_input =
      absl::IsInvalidArgument(error) || absl::IsNotFound(error) || absl::IsAlreadyExists(error);
  return bad_input ? ExitCode::kBadInput : ExitCode::kFailed;
}

// One directory serves the whole command: the mirror, if the job's lacks any version that it names.
checkpoint::CheckpointStore ChooseForTool(const CheckpointToolFlags& flags) {
  checkpoint::CheckpointStore store = checkpoint::ChooseCheckpoints(
      flags.job_dir, flags.checkpoint_dir, flags.remove_tag ? flags.tag : flags.version);
  if (flags.since.empty() || store.job_dir() != flags.job_dir) return store;
  return checkpoint::ChooseCheckpoints(flags.job_dir, flags.checkpoint_dir, flags.since);
}

// Only the tools that write catch Ctrl-C, as the others have nothing to clear away.
class CheckpointTools {
 public:
  explicit CheckpointTools(const CheckpointToolFlags& flags)
      : flags_(flags), console_(flags.json), store_(ChooseForTool(flags)) {}

  ExitCode Run() {
    using enum CheckpointToolFlags::Tool;
    if (const absl::Status found = FindJobDir(); !found.ok()) return Fail(found);
    if (!flags_.job_dir.empty() && Dir() != flags_.job_dir) {
      console_.Say(absl::StrCat("Using ", Dir(), ", which has what ", flags_.job_dir, " lacks."));
    }
    switch (flags_.tool) {
      case kList:
        return Print(List());
      case kInspect:
        return Print(Inspect());
      case kVerify:
        return PrintVerdicts(Verify());
      case kDiff:
        return Print(Diff());
      case kTag:
        return Print(flags_.remove_tag ? Untag() : Tag());
      case kRestore:
        return Print(Restore());
      case kExport:
        return Print(Export());
    }
    return ExitCode::kFailed;
  }

 private:
  const std::string& Dir() const { return store_.job_dir().native(); }

  absl::Status FindJobDir() const {
    const absl::StatusOr<checkpoint::FileInfo> info = store_.fs().Stat(store_.job_dir());
    if (info.ok() ? info->is_directory : !absl::IsNotFound(info.status())) return info.status();
    return absl::NotFoundError(absl::StrCat(
        Dir(), " is not a directory; give the ",
        Dir() == flags_.job_dir ? "--job-dir" : "--checkpoint-dir", " that the job was run with"));
  }

  absl::StatusOr<Listing> List() {
    TK_ASSIGN_OR_RETURN(std::vector<checkpoint::CheckpointInfo> checkpoints, store_.List());
    const absl::StatusOr<ps::StepRange> steps = ps::LoggedSteps(store_);
    if (!steps.ok() && !absl::IsNotFound(steps.status())) {
      console_.Say(absl::StrCat("warning: cannot read the log: ", steps.status().message()));
    }
    return Listing{Dir(), std::move(checkpoints),
                   steps.ok() ? std::optional(*steps) : std::nullopt};
  }

  absl::StatusOr<Inspection> Inspect() {
    TK_ASSIGN_OR_RETURN(const Version version, Pin(flags_.version));
    Inspection inspection;
    TK_ASSIGN_OR_RETURN(inspection.info, Explained(store_.Describe(version)));
    TK_RETURN_IF_ERROR(Explained(inspection.info.manifest).status());
    if (flags_.digest) {
      TK_ASSIGN_OR_RETURN(inspection.digest, Explained(checkpoint::DigestCheckpoint(
                                                 store_, version, ShowPass(console_, "Reading"))));
    }
    return inspection;
  }

  absl::StatusOr<Verification> Verify() {
    if (flags_.all) return VerifyAll();
    TK_ASSIGN_OR_RETURN(const Version version, Pin(flags_.version));
    TK_ASSIGN_OR_RETURN(
        const std::string digest,
        Explained(checkpoint::VerifyCheckpoint(store_, version, ShowPass(console_, "Verifying"))));
    return Verification{.verdicts = {{version, digest}}};
  }

  absl::StatusOr<Verification> VerifyAll() {
    TK_RETURN_IF_ERROR(store_.CheckForLostManifests());
    TK_ASSIGN_OR_RETURN(const std::vector<Version> versions, store_.Versions());
    Verification verification;
    std::vector<Version> good;
    std::vector<std::string> errors;
    for (const Version version : versions) {
      const auto digest = checkpoint::VerifyCheckpoint(
          store_, version, ShowPass(console_, absl::StrCat("Verifying ", version)));
      if (absl::IsNotFound(digest.status())) continue;  // A running job has pruned it.
      verification.verdicts.push_back({version, digest});
      if (digest.ok()) {
        good.push_back(version);
      } else {
        errors.push_back(absl::StrCat("version ", version, ": ", digest.status().message(), "; "));
      }
    }
    if (verification.verdicts.empty())
      return absl::NotFoundError(Dir() + " has no checkpoint to verify");
    if (!errors.empty()) {
      verification.status = absl::DataLossError(
          absl::StrJoin(errors, "") + checkpoint::DescribeVersions(good, "are still good"));
    }
    return verification;
  }

  absl::StatusOr<Comparison> Diff() {
    Comparison comparison;
    TK_ASSIGN_OR_RETURN(comparison.since, Pin(flags_.since));
    TK_ASSIGN_OR_RETURN(comparison.version, Pin(flags_.version));
    TK_ASSIGN_OR_RETURN(comparison.tensors, Explained(checkpoint::DiffCheckpoints(
                                                store_, comparison.since, comparison.version,
                                                ShowPass(console_, "Comparing"))));
    return comparison;
  }

  absl::StatusOr<Tagging> Tag() {
    TK_ASSIGN_OR_RETURN(const Version version, Pin(flags_.version));
    TK_RETURN_IF_ERROR(checkpoint::Tags(store_).Tag(version, flags_.tag, flags_.move_tag));
    return Tagging{version, flags_.tag};
  }

  absl::StatusOr<Tagging> Untag() const {
    TK_RETURN_IF_ERROR(checkpoint::ValidateTag(flags_.tag));
    TK_ASSIGN_OR_RETURN(const Version version, store_.Resolve(flags_.tag));
    TK_RETURN_IF_ERROR(checkpoint::Tags(store_).Untag(flags_.tag));
    return Tagging{version, flags_.tag, /*removed=*/true};
  }

  absl::Status Guard(const char* flag, const std::string& output) const {
    return host::GuardOutput(flag, output,
                             {.directories = {flags_.job_dir, flags_.checkpoint_dir}});
  }

  absl::StatusOr<Restoration> Restore() {
    TK_RETURN_IF_ERROR(Guard("--to", flags_.to));
    const host::Interruption interruption;
    const absl::StatusOr<Version> saved = Pin(flags_.version);
    if (Version step = 0;
        absl::IsNotFound(saved.status()) && absl::SimpleAtoi(flags_.version, &step)) {
      return RestoreFromLog(step, saved.status(), interruption.token());
    }
    TK_RETURN_IF_ERROR(saved.status());
    TK_ASSIGN_OR_RETURN(checkpoint::Manifest manifest,
                        Explained(checkpoint::CopyCheckpoint(
                            store_, *saved, flags_.to, flags_.shard_count,
                            ShowPass(console_, "Restoring", interruption.token()))));
    return Restoration{flags_.to, std::move(manifest)};
  }

  absl::StatusOr<Restoration> RestoreFromLog(Version step, const absl::Status& no_checkpoint,
                                             const std::stop_token& stop) {
    absl::StatusOr<checkpoint::Manifest> manifest =
        Explained(ps::RestoreLoggedStep(store_, step, flags_.to, flags_.shard_count,
                                        ShowPass(console_, "Replaying", stop, "steps")));
    if (manifest.ok()) return Restoration{flags_.to, *std::move(manifest)};
    if (!absl::IsNotFound(manifest.status())) return manifest.status();
    return absl::NotFoundError(
        absl::StrCat(no_checkpoint.message(), "; ", manifest.status().message()));
  }

  absl::StatusOr<Exportation> Export() {
    TK_RETURN_IF_ERROR(Guard("--output", flags_.output));
    const host::Interruption interruption;
    checkpoint::ExportOptions options = {
        .output = flags_.output, .tensors = flags_.tensors, .max_file_size = flags_.max_file_size};
    if (!flags_.since.empty()) {
      TK_ASSIGN_OR_RETURN(options.since, Pin(flags_.since));
    }
    TK_ASSIGN_OR_RETURN(const Version version, Pin(flags_.version));
    TK_ASSIGN_OR_RETURN(
        checkpoint::ExportResult result,
        Explained(checkpoint::ExportCheckpoint(
            store_, version, options, ShowPass(console_, "Exporting", interruption.token()))));
    for (const auto& [path, size] : result.files) {
      if (size <= flags_.max_file_size.value_or(size)) continue;
      console_.Say(absl::StrCat("warning: ", path.string(),
                                " is over --max-file-size, since a dense tensor is never cut"));
    }
    return Exportation{version, options.since, std::move(result)};
  }

  // Keeps the version from being pruned until the command ends.
  absl::StatusOr<Version> Pin(const std::string& tag_or_number) {
    TK_ASSIGN_OR_RETURN(master::PinnedJob pinned, master::PinJob(store_, tag_or_number));
    pins_.push_back(std::move(pinned.pin));
    return pinned.job.version();
  }

  // Adds the good versions to damage or a full disk.
  template <class T>
  absl::StatusOr<T> Explained(absl::StatusOr<T> result) const {
    const absl::Status& status = result.status();
    if (absl::IsCancelled(status)) return absl::CancelledError("interrupted; nothing was written");
    if (absl::IsDataLoss(status) || absl::IsResourceExhausted(status))
      return checkpoint::WithGoodVersions(store_, status);
    return result;
  }

  template <class Result>
  ExitCode Print(const absl::StatusOr<Result>& result) {
    if (!result.ok()) return Fail(result.status());
    return console_.Succeed(flags_.json ? ToJson(*result) : ToText(*result));
  }

  ExitCode PrintVerdicts(const absl::StatusOr<Verification>& result) {
    const ExitCode printed = Print(result);
    return result.ok() && !result->status.ok() ? Fail(result->status) : printed;
  }

  ExitCode Fail(const absl::Status& error) { return console_.Fail(ExitCodeOf(error), error); }

  const CheckpointToolFlags& flags_;
  Terminal console_;
  const checkpoint::CheckpointStore store_;
  std::vector<checkpoint::CheckpointPin> pins_;
};

}  // namespace

ExitCode Run(const CheckpointToolFlags& flags) { return CheckpointTools(flags).Run(); }

}  // namespace tensorkeep::cli
