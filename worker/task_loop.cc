#include "worker/task_loop.h"

#include <absl/functional/function_ref.h>
#include <absl/time/clock.h>

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "data/batch_reader.h"
#include "proto/convert.h"
#include "proto/job_convert.h"
#include "rpc/auth/credentials.h"
#include "rpc/heartbeat.h"
#include "rpc/interruption.h"
#include "rpc/retry.h"
#include "rpc/unary.h"
#include "tensorkeep/client.h"
#include "worker/model_runner.h"

namespace tensorkeep::worker {
namespace {

constexpr absl::Duration kMasterTimeout = absl::Minutes(5);

template <class Reply, class Request>
absl::StatusOr<Reply> CallMaster(const std::shared_ptr<rpc::Channel>& master, const char* method,
                                 const Request& request) {
  absl::StatusOr<Reply> reply =
      rpc::CallWithRetries<Reply>(master, method, request, absl::Now() + kMasterTimeout, {});
  TK_RETURN_IF_ERROR(
      WithContext(reply.status(), absl::StrCat("the master at ", master->address())));
  return reply;
}

absl::StatusOr<data::Minibatch> ReadBatch(std::optional<data::BatchReader>& reader,
                                          const v1::BatchRanges& batch) {
  if (batch.ranges().empty()) return data::Minibatch();
  if (!reader) return absl::FailedPreconditionError("the job has no data for this kind of task");
  std::vector<data::ByteRange> ranges;
  ranges.reserve(batch.ranges_size());
  for (const v1::BatchRanges::Range& range : batch.ranges()) {
    ranges.push_back({range.file(), range.offset(), range.length(), range.skip(), range.records()});
  }
  absl::StatusOr<data::Minibatch> read = reader->Read(ranges);
  // To the master, DATA_LOSS means that the shards have lost something.
  if (absl::IsDataLoss(read.status())) return absl::UnknownError(read.status().message());
  return read;
}

// A built-in worker's heartbeats, through which its master can take a task back.
class TaskRecall {
 public:
  TaskRecall(const std::string& master_address, int32_t worker, const Credentials& credentials)
      : heartbeat_(
            master_address,
            [this, worker] {
              v1::HeartbeatRequest request;
              request.mutable_worker()->set_id(worker);
              request.mutable_worker()->set_task(running_);
              return request;
            },
            credentials,
            [this](const v1::HeartbeatRequest& request, const v1::HeartbeatReply& reply) {
              if (reply.holds_no_task()) recalled_ = request.worker().task();
            }) {}

  // Runs a task, whose calls end with CANCELLED once it has been taken back.
  void During(absl::FunctionRef<void()> task) {
    running_ = ++begun_;
    const rpc::Interruption interruption([this] { return recalled_ == begun_; });
    task();
    running_ = 0;
  }

 private:
  // Tasks are numbered from 1 as they begin. The heartbeats' thread shares the two atomics.
  int64_t begun_ = 0;
  std::atomic<int64_t> running_ = 0;   // 0 between tasks.
  std::atomic<int64_t> recalled_ = 0;  // The last task that the master took back.
  const rpc::Heartbeat heartbeat_;
};

// Runs one job's tasks on its model.
class TaskRunner {
 public:
  static absl::StatusOr<TaskRunner> Create(Client& client, const v1::JobSpec& job,
                                           WorkerStats& stats) {
    TK_ASSIGN_OR_RETURN(const ModelConfig config, proto::FromProto(job.model()));
    TK_ASSIGN_OR_RETURN(const data::Encoding encoding, data::Encoding::Parse(job.encoding()));
    const ModelInput input = {.field_count = encoding.field_count(),
                              .label_mean = encoding.label_mean(),
                              .label_scale = encoding.label_scale()};
    TaskRunner runner;
    runner.client_ = &client;
    runner.stats_ = &stats;
    runner.looks_ahead_ = job.looks_ahead();
    runner.objective_ = config.objective;
    TK_ASSIGN_OR_RETURN(runner.model_, ModelRunner::Create(client, config, input));
    if (!job.training_source().empty()) {
      TK_ASSIGN_OR_RETURN(runner.training_data_,
                          data::BatchReader::Open(job.training_source(), encoding));
    }
    if (!job.evaluation_source().empty()) {
      TK_ASSIGN_OR_RETURN(runner.evaluation_data_,
                          data::BatchReader::Open(job.evaluation_source(), encoding));
    }
    return runner;
  }

  v1::TaskReport Run(const v1::Task& task) {
    const absl::Time start = absl::Now();
    v1::TaskReport report;
    *report.mutable_id() = task.id();
    const absl::Status status = task.has_evaluate() ? Evaluate(task, report) : Train(task, report);
    if (!status.ok()) *report.mutable_error() = proto::EncodeError(status);
    ++(status.ok() ? stats_->tasks_succeeded : stats_->tasks_failed);
    stats_->busy_nanoseconds += absl::ToInt64Nanoseconds(absl::Now() - start);
    return report;
  }

  uint64_t source() const { return source_; }

 private:
  absl::Status Open(const v1::Task::Source& source) {
    source_ = 0;
    training_data_.reset();
    TK_ASSIGN_OR_RETURN(const data::Encoding encoding, data::Encoding::Parse(source.encoding()));
    TK_ASSIGN_OR_RETURN(training_data_, data::BatchReader::Open(source.files(), encoding));
    source_ = source.id();
    return absl::OkStatus();
  }

  absl::Status Train(const v1::Task& task, v1::TaskReport& report) {
    if (task.has_source()) TK_RETURN_IF_ERROR(Open(task.source()));
    v1::TaskReport::Trained& trained = *report.mutable_trained();
    std::vector<float> scores;
    for (int i = 0; i < task.batches_size(); ++i) {
      TK_RETURN_IF_ERROR(
          LookAhead(i + 1 < task.batches_size() ? task.batches(i + 1) : task.upcoming()));
      TK_ASSIGN_OR_RETURN(const data::Minibatch batch, ReadBatch(training_data_, task.batches(i)));
      const absl::StatusOr<double> loss = TrainBatch(task, i, batch);
      // A shard drops a step's inputs only once every shard has finished that step.
      trained.set_already_applied(absl::IsNotFound(loss.status()) && task.has_train_slot() &&
                                  HasEnded(task.train_slot().step()));
      if (!trained.already_applied()) TK_RETURN_IF_ERROR(loss.status());
      trained.set_records(trained.records() + static_cast<int64_t>(batch.size()));
      trained.set_loss_sum(trained.loss_sum() + loss.value_or(0));
      if (loss.ok()) Count(batch);
      if (loss.ok() && source_ != 0) TK_RETURN_IF_ERROR(model_->AppendScores(batch, scores));
    }
    trained.mutable_scores()->Add(scores.begin(), scores.end());
    return absl::OkStatus();
  }

  // It costs a second reading of the records, so it pauses while the shards have all rows in
  // memory.
  absl::Status LookAhead(const v1::BatchRanges& upcoming) {
    constexpr int kPauseInBatches = 64;
    if (!looks_ahead_ || upcoming.ranges().empty() || --batches_until_look_ > 0)
      return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(const data::Minibatch batch, ReadBatch(training_data_, upcoming));
    TK_ASSIGN_OR_RETURN(const bool was_of_use, model_->LookAhead(batch));
    batches_until_look_ = was_of_use ? 1 : kPauseInBatches;
    return absl::OkStatus();
  }

  void Count(const data::Minibatch& batch) {
    stats_->records += static_cast<int64_t>(batch.size());
  }

  bool HasEnded(Version step) const {
    const absl::StatusOr<Version> lowest = client_->Pull(Reads());
    return lowest.ok() && *lowest > step;
  }

  absl::StatusOr<double> TrainBatch(const v1::Task& task, int position,
                                    const data::Minibatch& batch) {
    if (task.has_train_slot()) {
      const v1::Task::TrainSlot& slot = task.train_slot();
      return model_->Train(batch, ReadAt::Fixed(slot.step()),
                           StepSlot{.step = slot.step(),
                                    .slot = slot.slot(),
                                    .slot_count = slot.slot_count(),
                                    .minibatch = true});
    }
    if (task.has_train_stream()) {
      return model_->Train(batch, ReadAt::Latest(),
                           StreamPosition{task.train_stream().stream(), position + 1});
    }
    return absl::UnimplementedError("unknown kind of task; run the same build on every node");
  }

  absl::Status Evaluate(const v1::Task& task, v1::TaskReport& report) {
    TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(task.evaluate().at()));
    if (task.evaluate().predict()) return Predict(task, at, *report.mutable_scores());
    metrics::MetricsAccumulator metrics(objective_);
    for (const v1::BatchRanges& ranges : task.batches()) {
      TK_ASSIGN_OR_RETURN(const data::Minibatch batch, ReadBatch(evaluation_data_, ranges));
      TK_RETURN_IF_ERROR(model_->Evaluate(batch, at, metrics));
      Count(batch);
    }
    report.set_metrics(metrics.Serialize());
    return absl::OkStatus();
  }

  absl::Status Predict(const v1::Task& task, ReadAt at, v1::TaskReport::Scores& report) {
    for (const v1::BatchRanges& ranges : task.batches()) {
      TK_ASSIGN_OR_RETURN(const data::Minibatch batch, ReadBatch(evaluation_data_, ranges));
      TK_ASSIGN_OR_RETURN(const std::vector<double> scores, model_->Predict(batch, at));
      for (const double score : scores) report.add_values(static_cast<float>(score));
      Count(batch);
    }
    return absl::OkStatus();
  }

  Client* client_ = nullptr;
  WorkerStats* stats_ = nullptr;
  Objective objective_ = Objective::kBinary;
  bool looks_ahead_ = false;
  int batches_until_look_ = 1;
  std::unique_ptr<ModelRunner> model_;
  std::optional<data::BatchReader> training_data_;
  uint64_t source_ = 0;  // The id of the followed file that `training_data_` reads, if it does.
  std::optional<data::BatchReader> evaluation_data_;
};

}  // namespace

absl::Status RunTaskLoop(const std::string& master_address, int32_t worker, WorkerStats& stats) {
  TK_ASSIGN_OR_RETURN(const Credentials credentials,
                      rpc::CredentialFiles::FromEnvironment().Load());
  TaskRecall recall(master_address, worker, credentials);
  const auto master = std::make_shared<rpc::Channel>(master_address, "", credentials);
  TK_ASSIGN_OR_RETURN(const auto job,
                      CallMaster<v1::JobSpec>(master, proto::methods::kGetJob, v1::Empty()));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client,
                      Client::Connect(master_address, {.credentials = credentials}));
  TK_ASSIGN_OR_RETURN(TaskRunner runner, TaskRunner::Create(*client, job, stats));

  v1::NextTaskRequest request;
  request.set_worker(worker);
  while (true) {
    TK_ASSIGN_OR_RETURN(const auto reply,
                        CallMaster<v1::NextTaskReply>(master, proto::methods::kNextTask, request));
    if (reply.has_stop()) return absl::OkStatus();
    request.clear_finished();
    if (!reply.has_task()) continue;
    recall.During([&] { *request.mutable_finished() = runner.Run(reply.task()); });
    request.set_source(runner.source());
  }
}

}  // namespace tensorkeep::worker
