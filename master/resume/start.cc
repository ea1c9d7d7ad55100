#include "master/resume/start.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "core/push_id.h"

namespace tensorkeep::master {
namespace {

template <class... Args>
absl::Status Refusal(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(absl::StrFormat(format, args...));
}

std::string DataText(const DataIdentity& data) {
  if (data.followed) return "followed with --follow";
  std::string place = "of synthetic clicks";
  if (!data.synthetic && !data.files.empty()) {
    place = "in " + data.files.front();
    if (data.files.size() > 1) absl::StrAppend(&place, " and ", data.files.size() - 1, " more");
  }
  return absl::StrFormat("%d records %s (fingerprint %016x)", data.records, place,
                         data.fingerprint);
}

std::vector<Difference> RunDifferences(const job::Run& request, const RunSettings& settings,
                                       const std::optional<DataIdentity>& data,
                                       const JobRecord& record) {
  std::vector<Difference> differences = Differences(record.settings, settings);
  if (data && !data->SameAs(record.training_data)) {
    differences.push_back({"--data", DataText(record.training_data), DataText(*data), true});
  }
  if (!request.init_from.empty() && request.init_from != record.init_from) {
    differences.push_back({"--init-from", record.init_from.empty() ? "not given" : record.init_from,
                           request.init_from});
  }
  return differences;
}

bool IsFinished(const StoredJob& stored) { return IsFinished(*stored.record, stored); }

absl::StatusOr<Start> DecideResume(const std::vector<Difference>& differences,
                                   const StoredJob& stored) {
  if (stored.record->served) {
    return Refusal(
        "clients of `cluster` have changed the model in %s since run %d, so that run cannot be "
        "resumed; add --continue to start a new run from version %d, or use `tensorkeep checkpoint "
        "restore` to go back to an earlier one",
        stored.job_dir, stored.record->run, stored.version());
  }
  if (differences.empty()) return IsFinished(stored) ? Start::kFinished : Start::kResume;
  const bool may_continue =
      IsFinished(stored) && std::ranges::all_of(differences, &Difference::new_run_may_change);
  return Refusal("the settings conflict with the job in %s:%s\n%s, or give another --job-dir.",
                 stored.job_dir, ListDifferences(differences),
                 may_continue ? "Add --continue to start a new run from its model"
                              : "Repeat its settings to resume it");
}

absl::StatusOr<Start> DecideNextRun(std::vector<Difference> differences, const StoredJob& stored) {
  const JobRecord& record = *stored.record;
  // The command that began the stored run, given again, must not train on its data twice.
  if (differences.empty() && record.run > 1 && !record.served) {
    return IsFinished(stored) ? Start::kFinished : Start::kResume;
  }
  if (record.training_data.followed && !record.served) {
    return Refusal(
        "run %d in %s follows its data, and so never finishes. Repeat its command to resume it, or "
        "start from its weights with --init-from and another --job-dir%s%s",
        record.run, stored.job_dir,
        differences.empty() ? "" : ". This command differs:", ListDifferences(differences));
  }
  if (!IsFinished(stored) && !record.served) {
    return Refusal(
        "--continue needs a finished job, and run %d in %s is at version %d of %d; repeat that "
        "run's command to finish it first%s%s",
        record.run, stored.job_dir, stored.version(), EndOfRun(record, stored.manifest),
        differences.empty() ? "" : ". This one differs:", ListDifferences(differences));
  }
  std::erase_if(differences, [](const Difference& found) { return found.new_run_may_change; });
  if (differences.empty()) return Start::kNewRun;
  return Refusal(
      "--continue cannot change these settings of the job in %s:%s\nLeave them out, or use "
      "--init-from with another --job-dir.",
      stored.job_dir, ListDifferences(differences));
}

std::string KindAndShape(const TensorSpec& spec) {
  if (spec.is_table()) return absl::StrCat("a table of width ", spec.elements());
  return "dense " + ShapeToString(spec.shape);
}

}  // namespace

Version EndOfRun(const JobRecord& run, const checkpoint::Manifest& saved) {
  if (run.settings.mode == Mode::kSync || run.training_data.followed) return run.last_version;
  const TaskPlan plan(Mode::kAsync, run.schedule(), run.training_data.records, 0);
  int64_t left = run.last_version - run.first_version;
  for (const auto& [first, end] : plan.FinishedAt(saved.version, saved.streams.closed)) {
    left -= plan.BatchesBefore(end) - plan.BatchesBefore(first);
  }
  for (const auto& [stream, mark] : saved.streams.open) {
    if (RunOfStream(stream) == run.run) left -= mark.sequence;
  }
  return std::max(run.last_version, saved.version + left);
}

bool IsFinished(const JobRecord& run, const StoredJob& saved) {
  return (saved.stopped_early && saved.version() > run.first_version) ||
         saved.version() >= EndOfRun(run, saved.manifest);
}

std::vector<Difference> Differences(const JobRecord& stored, const JobRecord& wanted) {
  return RunDifferences({.init_from = wanted.init_from}, wanted.settings, wanted.training_data,
                        stored);
}

absl::StatusOr<RunSettings> SettingsFor(const job::Run& request, const StoredJob& stored) {
  if (!stored.record) {
    return Refusal(
        "%s holds a model that `cluster` made, which `train` cannot go on with; give another "
        "--job-dir, and --init-from %s to start from its weights",
        stored.job_dir, stored.job_dir);
  }
  const RunSettings& settings = stored.record->settings;
  if (request.next_run) return Inheriting(settings, request.given);
  if (!stored.record->init_from.empty()) return InheritingColumns(settings.data, request.given);
  return WithDefaults(request.given);
}

absl::StatusOr<Start> DecideStart(const job::Run& request, const RunSettings& settings,
                                  const std::optional<DataIdentity>& data,
                                  const StoredJob& stored) {
  const std::vector<Difference> differences =
      RunDifferences(request, settings, data, stored.record.value());
  return request.next_run ? DecideNextRun(differences, stored) : DecideResume(differences, stored);
}

absl::StatusOr<RunSettings> WarmSettings(const job::GivenSettings& given, const StoredJob& source) {
  if (!source.record) return WithDefaults(given);
  const data::DataOptions& columns = source.record->settings.data;
  TK_ASSIGN_OR_RETURN(RunSettings settings, InheritingColumns(columns, given));
  const std::vector<Difference> differences = Differences(columns, settings.data);
  if (differences.empty()) return settings;
  return Refusal(
      "the weights in %s mean something only with its feature encoding, which these settings "
      "would change:%s\nLeave them out.",
      source.job_dir, ListDifferences(differences));
}

WarmStart MatchTensors(std::span<const TensorSpec> wanted, const checkpoint::Manifest& source) {
  WarmStart start;
  for (const TensorSpec& spec : wanted) {
    const absl::StatusOr<size_t> index = source.FindTensor(spec.name);
    if (!index.ok()) {
      start.mismatches.push_back(spec.name + ": not in the checkpoint, so it starts afresh");
      continue;
    }
    const TensorSpec& saved = source.tensors[*index].spec;
    if (saved.kind == spec.kind && saved.shape == spec.shape) {
      start.copied.push_back(spec.name);
    } else {
      start.mismatches.push_back(absl::StrFormat("%s: %s there and %s here, so it starts afresh",
                                                 spec.name, KindAndShape(saved),
                                                 KindAndShape(spec)));
    }
  }
  for (const checkpoint::SavedTensor& saved : source.tensors) {
    if (std::ranges::find(wanted, saved.spec.name, &TensorSpec::name) == wanted.end()) {
      start.mismatches.push_back(saved.spec.name + ": not in this model, so it is left out");
    }
  }
  return start;
}

absl::StatusOr<std::string> RecordForServing(const ClusterSettings& wanted,
                                             const StoredJob& stored) {
  const std::vector<Difference> differences = Differences(stored.manifest.settings, wanted);
  if (!differences.empty()) {
    return Refusal(
        "the settings conflict with the job in %s:%s\nRepeat its settings to resume it, or give "
        "another --job-dir.",
        stored.job_dir, ListDifferences(differences));
  }
  if (!stored.record) return std::string();
  JobRecord record = *stored.record;
  record.served = true;
  return EncodeJobRecord(record);
}

}  // namespace tensorkeep::master
