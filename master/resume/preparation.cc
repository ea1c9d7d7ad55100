#include "master/resume/preparation.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/mirror/mirror.h"
#include "data/synthetic.h"
#include "master/feed/inspection.h"
#include "s3/location.h"

namespace tensorkeep::master {
namespace {

data::ScanOptions ScanOptionsFor(const job::Data& data, const ScanContext& context) {
  return {context.progress ? context.progress() : data::ScanProgress(), data.read};
}

DataIdentity IdentityOf(const data::Dataset& data, bool synthetic) {
  return {data.files(), synthetic, static_cast<int64_t>(data.records()), data.fingerprint()};
}

// That of the last master's run. One that cannot be read is reported when the logs are.
std::optional<JobRecord> EarlierRecord(const checkpoint::CheckpointStore& store) {
  const auto incarnation = checkpoint::ReadIncarnation(store);
  if (!incarnation.ok() || !*incarnation) return std::nullopt;
  absl::StatusOr<JobRecord> record = DecodeJobRecord((*incarnation)->job);
  return record.ok() ? std::optional(*std::move(record)) : std::nullopt;
}

// Sets up one run of `train`.
class RunPreparer {
 public:
  RunPreparer(const job::Description& job, ScanContext context)
      : request_(job.run),
        files_(job.data),
        context_(std::move(context)),
        synthetic_(files_.training.empty()) {}

  absl::StatusOr<PreparedRun> Prepare(const checkpoint::CheckpointStore& store) && {
    if (const auto location = s3::ParseUrl(request_.init_from); location.ok()) {
      request_.init_from = location->Url();
    } else if (!request_.init_from.empty()) {
      std::error_code error;
      const std::string path = std::filesystem::weakly_canonical(request_.init_from, error);
      if (!error) request_.init_from = path;
    }
    TK_ASSIGN_OR_RETURN(run_.origin, RecoverJob(store));
    if (!run_.origin && request_.next_run) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "--continue needs a finished job, and %s has no checkpoint; leave it out for a first run",
          store.job_dir().string()));
    }
    earlier_ = EarlierRecord(store);
    if (context_.replaces_master && !synthetic_ && !files_.follow) KeepToEarlierFiles();
    TK_RETURN_IF_ERROR(run_.origin ? FollowStoredJob() : BeginJob());
    TK_RETURN_IF_ERROR(ScanEvaluationData());
    TK_RETURN_IF_ERROR(Plan());
    return std::move(run_);
  }

 private:
  void KeepToEarlierFiles() {
    // The lost master may not have got as far as to begin the next run.
    if (!earlier_ || (request_.next_run && IsFinished(*earlier_, run_.origin.value()))) return;
    files_.training = earlier_->training_data.files;
    if (earlier_->evaluation_data) files_.evaluation = earlier_->evaluation_data->files;
  }

  absl::Status BeginJob() {
    JobRecord& record = run_.record;
    if (request_.init_from.empty()) {
      TK_ASSIGN_OR_RETURN(record.settings, WithDefaults(request_.given));
      return ScanTrainingData();
    }
    absl::StatusOr<PinnedJob> source = PinJob(checkpoint::OpenCheckpoints(request_.init_from), "");
    TK_RETURN_IF_ERROR(WithContext(source.status(), "--init-from"));
    run_.start = Start::kWarm;
    run_.origin = std::move(source->job);
    run_.pin = std::move(source->pin);
    record.init_from = request_.init_from;
    TK_ASSIGN_OR_RETURN(record.settings, WarmSettings(request_.given, *run_.origin));
    return ScanTrainingData();
  }

  absl::Status FollowStoredJob() {
    const StoredJob& stored = *run_.origin;
    TK_ASSIGN_OR_RETURN(const RunSettings settings, SettingsFor(request_, stored));
    JobRecord& record = run_.record = *stored.record;
    if (synthetic_ && !record.training_data.synthetic) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the job in %s is not the demo; give its --data, or another --job-dir", stored.job_dir));
    }
    record.settings = settings;
    absl::Status scanned = ScanTrainingData();
    if (absl::IsCancelled(scanned)) return scanned;
    // A conflict in the settings may be why the data does not fit, so it is reported first.
    const auto data = scanned.ok() ? std::optional(record.training_data) : std::nullopt;
    TK_ASSIGN_OR_RETURN(run_.start, DecideStart(request_, settings, data, stored));
    if (run_.start == Start::kNewRun) {
      ++record.run;
      record.first_version = stored.version();
      record.served = false;
    }
    return scanned;
  }

  absl::Status ScanTrainingData() {
    if (files_.follow) return PrepareToFollow();
    if (synthetic_) {
      TK_ASSIGN_OR_RETURN(const data::SyntheticFiles files,
                          data::WriteSyntheticClicks(context_.synthetic_dir));
      files_.training = {files.train};
      files_.evaluation = {files.test};
    }
    TK_ASSIGN_OR_RETURN(const data::Dataset data, Scan(run_.record.settings));
    run_.record.encoding = data.encoding();
    run_.record.training_data = IdentityOf(data, synthetic_);
    run_.workload.training_data = data;
    return absl::OkStatus();
  }

  absl::Status PrepareToFollow() {
    JobRecord& record = run_.record;
    record.training_data = {.files = files_.training, .followed = true};
    if (run_.origin && run_.origin->record) {
      record.encoding = run_.origin->record->encoding;
    } else if (earlier_ && Differences(*earlier_, record).empty()) {
      record.encoding = earlier_->encoding;  // Only the logs have what it was trained on.
    } else {
      TK_ASSIGN_OR_RETURN(record.encoding,
                          LearnFromFirstFile(files_.training, record.settings.data,
                                             ScanOptionsFor(files_, context_), context_.say));
    }
    run_.workload.followed_encoding = record.encoding;
    return absl::OkStatus();
  }

  // Rows' ids depend on the encoding, so weights that are loaded bring theirs along.
  absl::StatusOr<data::Dataset> Scan(const RunSettings& settings) const {
    if (!run_.origin || !run_.origin->record) {
      return data::Dataset::ScanTraining(files_.training, settings.data, settings.batch_size,
                                         ScanOptionsFor(files_, context_));
    }
    absl::StatusOr<data::Dataset> data =
        data::Dataset::ScanToContinue(files_.training, run_.origin->record->encoding,
                                      settings.batch_size, ScanOptionsFor(files_, context_));
    TK_RETURN_IF_ERROR(WithContext(
        data.status(), "reading --data with the feature encoding in " + run_.origin->job_dir));
    return data;
  }

  absl::Status ScanEvaluationData() {
    if (files_.evaluation.empty()) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(
        const data::Dataset data,
        data::Dataset::ScanWith(files_.evaluation, run_.record.encoding, kEvaluationBatchSize,
                                ScanOptionsFor(files_, context_)));
    run_.record.evaluation_data = IdentityOf(data, synthetic_);
    run_.workload.evaluation_data = data;
    return absl::OkStatus();
  }

  absl::Status Plan() {
    JobRecord& record = run_.record;
    run_.workload.model = record.settings.model;
    run_.workload.schedule = record.schedule();
    const TaskPlan plan = run_.workload.Plan(record.settings.mode);
    record.last_version = plan.last_version();
    if (!run_.origin) return absl::OkStatus();

    const StoredJob& origin = *run_.origin;
    run_.point.load_time = LoadTime(origin.manifest);
    if (run_.start == Start::kWarm) return absl::OkStatus();
    if (origin.version() < record.first_version ||
        (run_.start != Start::kNewRun && origin.record->last_version != record.last_version)) {
      return absl::DataLossError(absl::StrFormat(
          "the job record of version %d in %s is inconsistent", origin.version(), origin.job_dir));
    }
    run_.point.version = origin.version();
    return absl::OkStatus();
  }

  job::Run request_;
  job::Data files_;
  const ScanContext context_;
  const bool synthetic_;
  std::optional<JobRecord> earlier_;
  PreparedRun run_;
};

absl::StatusOr<std::vector<std::string>> StoredEvaluationFiles(const StoredJob& job,
                                                               const ScanContext& context) {
  const std::optional<DataIdentity>& data = job.record->evaluation_data;
  if (!data) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the job in %s was trained without --eval-data; give --data", job.job_dir));
  }
  if (!data->synthetic) return data->files;
  TK_ASSIGN_OR_RETURN(const data::SyntheticFiles files,
                      data::WriteSyntheticClicks(context.synthetic_dir));
  return std::vector{files.test};
}

}  // namespace

absl::StatusOr<PreparedRun> PrepareRun(const checkpoint::CheckpointStore& store,
                                       const job::Description& job, const ScanContext& context) {
  return RunPreparer(job, context).Prepare(store);
}

absl::StatusOr<PreparedScoring> PrepareScoring(const checkpoint::CheckpointStore& store,
                                               const job::Description& description,
                                               const ScanContext& context) {
  const bool predict = description.kind == job::Kind::kPredict;
  PreparedScoring scoring;
  TK_ASSIGN_OR_RETURN(scoring.origin, PinJob(store, description.run.version));
  const StoredJob& job = scoring.origin.job;
  if (!job.record) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s holds a model that `cluster` made, and only one from `train` can score records; read "
        "its weights with a client, or with `tensorkeep checkpoint export`",
        job.job_dir));
  }
  const bool stored_data = description.data.evaluation.empty();
  std::vector<std::string> files = description.data.evaluation;
  if (stored_data) {
    TK_ASSIGN_OR_RETURN(files, StoredEvaluationFiles(job, context));
  }
  const absl::StatusOr<data::Dataset> data = (predict ? data::Dataset::ScanToPredict
                                                      : data::Dataset::ScanWith)(
      files, job.record->encoding, kEvaluationBatchSize, ScanOptionsFor(description.data, context));
  if (!data.ok() && !stored_data) return data.status();
  TK_RETURN_IF_ERROR(WithContext(data.status(), "without --data, reading the job's --eval-data"));

  // A fingerprint covers where the label is, which prediction does not look for.
  scoring.stored_data_changed =
      stored_data && !predict && !IdentityOf(*data, false).SameAs(*job.record->evaluation_data);
  scoring.workload = {.model = job.record->settings.model,
                      .schedule = {.first_version = job.version()},
                      .evaluation_data = *data,
                      .predict = predict};
  return scoring;
}

}  // namespace tensorkeep::master
