#include "master/service/job_service.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "proto/convert.h"
#include "proto/job_convert.h"
#include "rpc/retry.h"
#include "rpc/unary.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kLongPoll = absl::Seconds(10);

v1::TaskId Encode(TaskId id) {
  v1::TaskId message;
  message.set_kind(id.kind == TaskKind::kTraining ? v1::TaskId::KIND_TRAINING
                                                  : v1::TaskId::KIND_EVALUATION);
  message.set_index(id.index);
  message.set_version(id.version);
  return message;
}

bool Names(const v1::TaskId& message, TaskId id) {
  return message.kind() == Encode(id).kind() && message.index() == id.index &&
         message.version() == id.version;
}

void Write(const data::BatchRanges& batch, v1::BatchRanges& ranges) {
  for (const data::ByteRange& range : batch.ranges) {
    v1::BatchRanges::Range& added = *ranges.add_ranges();
    added.set_file(range.file);
    added.set_offset(range.offset);
    added.set_length(range.length);
    added.set_skip(range.skip);
    added.set_records(range.records);
  }
}

void SetWork(const Task& task, bool predict, v1::Task& message) {
  if (const auto* slot = std::get_if<StepSlot>(&task.work)) {
    message.mutable_train_slot()->set_step(slot->step);
    message.mutable_train_slot()->set_slot(slot->slot);
    message.mutable_train_slot()->set_slot_count(slot->slot_count);
  } else if (const auto* stream = std::get_if<StreamId>(&task.work)) {
    message.mutable_train_stream()->set_stream(*stream);
  } else {
    *message.mutable_evaluate()->mutable_at() = proto::ToProto(std::get<ReadAt>(task.work));
    message.mutable_evaluate()->set_predict(predict);
  }
}

class JobService {
 public:
  JobService(Workload workload, const TaskPlan& plan, SharedJobState& job, ClusterService& cluster,
             Feed* feed)
      : workload_(std::move(workload)), plan_(plan), job_(job), cluster_(cluster), feed_(feed) {}

  v1::JobSpec GetJob() const {
    v1::JobSpec spec;
    *spec.mutable_model() = proto::ToProto(workload_.model);
    spec.set_encoding(workload_.encoding().Serialize());
    spec.set_looks_ahead(workload_.looks_ahead);
    if (workload_.training_data) {
      spec.set_training_source(workload_.training_data->SerializeSource());
    }
    if (workload_.evaluation_data) {
      spec.set_evaluation_source(workload_.evaluation_data->SerializeSource());
    }
    return spec;
  }

  absl::StatusOr<v1::NextTaskReply> NextTask(const v1::NextTaskRequest& request,
                                             absl::Time deadline) {
    const int32_t worker = request.worker();
    TK_RETURN_IF_ERROR(
        job_.Read([worker](const JobState& state) { return state.CheckLaunched(worker); }));
    // Only a worker of an earlier master asks this early, and it has not been adopted yet.
    if (job_.Read(&JobState::phase) == Phase::kStarting) {
      return absl::UnavailableError("the job is starting");
    }
    if (request.has_finished()) TK_RETURN_IF_ERROR(Accept(worker, request.finished(), deadline));

    job_.Post(event::TaskWanted{worker});
    v1::NextTaskReply reply;
    if (const auto id = job_.AwaitTask(worker, std::min(deadline, absl::Now() + kLongPoll))) {
      TK_ASSIGN_OR_RETURN(const bool still_to_do, Open(worker, *id, deadline));
      if (still_to_do) {
        const absl::Status described = Describe(*id, request.source(), *reply.mutable_task());
        // After an error the worker would repeat its report, which would count again.
        if (!absl::IsUnavailable(described)) {
          TK_RETURN_IF_ERROR(described);
          return reply;
        }
        absl::SleepFor(Feed::kPauseAfterMiss);
      }
    }
    const launcher::NodeId node = {launcher::Role::kWorker, worker};
    if (!job_.Read([node](const JobState& state) { return state.IsDismissed(node); })) {
      reply.mutable_wait();
    } else {
      reply.mutable_stop();
    }
    return reply;
  }

 private:
  // False if the task turns out to be finished: its last worker died while its report was taken.
  absl::StatusOr<bool> Open(int32_t worker, TaskId id, absl::Time deadline) {
    const Task task = plan_.TaskAt(id);
    const auto* stream = std::get_if<StreamId>(&task.work);
    if (stream == nullptr) return true;
    const absl::Status opened = cluster_.OpenStream(*stream, deadline);
    if (opened.ok()) return true;
    if (!absl::IsFailedPrecondition(opened)) return FailIfLasting(opened);
    TK_RETURN_IF_ERROR(FailIfLasting(cluster_.CloseStream(*stream, deadline).status()));
    int64_t records = task.records;
    if (feed_ != nullptr) {
      TK_ASSIGN_OR_RETURN(const Window window, feed_->Find(task.first_batch, task.batch_count));
      records = window.records;
    }
    job_.Post(event::TaskFinished{.worker = worker, .task = id, .records = records});
    return false;
  }

  // A shard that cannot log, for one, is no fault of the worker that asked.
  absl::Status FailIfLasting(const absl::Status& status) {
    if (!status.ok() && !rpc::IsTransient(status) && !absl::IsDeadlineExceeded(status)) {
      job_.Post(event::ActionFailed{status});
    }
    return status;
  }

  absl::Status Describe(TaskId id, uint64_t open_source, v1::Task& message) const {
    Task task = plan_.TaskAt(id);
    if (id.kind == TaskKind::kEvaluation) {
      task.work = job_.Read([id](const JobState& state) { return state.StateAt(id.version); });
    }
    *message.mutable_id() = Encode(id);
    SetWork(task, workload_.predict, message);
    if (feed_ != nullptr) return AddFedBatches(task, open_source, message);
    const data::Dataset& data = id.kind == TaskKind::kTraining ? workload_.training_data.value()
                                                               : workload_.evaluation_data.value();
    for (int64_t i = 0; i < task.batch_count; ++i) {
      Write(data.Batch(task.first_batch + i, task.shuffle_seed), *message.add_batches());
    }
    // Two steps ahead, since a worker may be given the next step's task before this step ends.
    const int64_t later = id.index + (2 * plan_.unit());
    if (workload_.looks_ahead && message.has_train_slot() && later < plan_.task_count(id.kind)) {
      const Task upcoming = plan_.TaskAt({id.kind, later});
      Write(data.Batch(upcoming.first_batch, upcoming.shuffle_seed), *message.mutable_upcoming());
    }
    return absl::OkStatus();
  }

  absl::Status AddFedBatches(const Task& task, uint64_t open_source, v1::Task& message) const {
    TK_ASSIGN_OR_RETURN(const Window window, feed_->Find(task.first_batch, task.batch_count));
    const int64_t batch_size = plan_.schedule().batch_size;
    for (int64_t done = 0; done < window.records; done += batch_size) {
      const auto count = static_cast<uint32_t>(std::min(batch_size, window.records - done));
      Write(window.source.value().data.value().Slice(window.first_record + done, count),
            *message.add_batches());
    }
    while (message.batches_size() < task.batch_count) message.add_batches();
    if (!window.source || window.source->id == open_source) return absl::OkStatus();
    message.mutable_source()->set_id(window.source->id);
    message.mutable_source()->set_encoding(window.encoding);
    message.mutable_source()->set_files(window.source->data.value().SerializeSource());
    return absl::OkStatus();
  }

  absl::Status Accept(int32_t worker, const v1::TaskReport& report, absl::Time deadline) {
    const auto held = job_.Read([worker](const JobState& state) { return state.TaskOf(worker); });
    if (!held || !Names(report.id(), *held)) return absl::OkStatus();  // A repeated report.
    if (report.has_error()) {
      if (feed_ != nullptr) feed_->Doubt();
      job_.Post(event::TaskFailed{worker, *held, proto::DecodeError(report.error())});
      return absl::OkStatus();
    }

    const Task task = plan_.TaskAt(*held);
    event::TaskFinished finished = {.worker = worker, .task = *held};
    TK_RETURN_IF_ERROR(WithContext(ReadResult(task, report, finished),
                                   absl::StrCat("the report on ", ToString(task))));
    if (const auto* stream = std::get_if<StreamId>(&task.work)) {
      TK_RETURN_IF_ERROR(FailIfLasting(cluster_.CloseStream(*stream, deadline).status()));
    }
    if (feed_ != nullptr) {
      feed_->AddScores(
          {report.trained().scores().data(), static_cast<size_t>(report.trained().scores_size())});
    }
    job_.Post(std::move(finished));
    return absl::OkStatus();
  }

  absl::Status ReadResult(const Task& task, const v1::TaskReport& report,
                          event::TaskFinished& finished) const {
    if (finished.task.kind == TaskKind::kTraining) {
      finished.records = report.trained().records();
      const double loss_sum = report.trained().loss_sum();
      if (!std::isfinite(loss_sum)) return absl::InvalidArgumentError("no finite loss");
      if (!report.trained().already_applied()) finished.loss_sum = loss_sum;
    } else if (workload_.predict) {
      finished.scores.assign(report.scores().values().begin(), report.scores().values().end());
      finished.records = std::ssize(finished.scores);
    } else {
      TK_ASSIGN_OR_RETURN(metrics::MetricsAccumulator metrics,
                          metrics::MetricsAccumulator::Parse(report.metrics()));
      if (metrics.objective() != workload_.model.objective) {
        return absl::InvalidArgumentError("metrics for another objective");
      }
      finished.records = metrics.records();
      finished.metrics = std::move(metrics);
    }
    const int64_t least = plan_.endless() ? 0 : task.records;
    if (finished.records >= least && finished.records <= task.records) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrFormat("%d records, where there are %d", finished.records, task.records));
  }

  const Workload workload_;
  const TaskPlan plan_;
  SharedJobState& job_;
  ClusterService& cluster_;
  Feed* const feed_;
};

}  // namespace

std::vector<rpc::Method> JobServiceMethods(const Workload& workload, const TaskPlan& plan,
                                           SharedJobState& job, ClusterService& cluster,
                                           Feed* feed) {
  const auto service = std::make_shared<JobService>(workload, plan, job, cluster, feed);
  const auto get_job = [service](const v1::Empty&, absl::Time) -> absl::StatusOr<v1::JobSpec> {
    return service->GetJob();
  };
  const auto next_task = [service](const v1::NextTaskRequest& request, absl::Time deadline) {
    return service->NextTask(request, deadline);
  };
  return {rpc::UnaryMethod<v1::Empty>(proto::methods::kGetJob, get_job),
          rpc::UnaryMethod<v1::NextTaskRequest>(proto::methods::kNextTask, next_task)};
}

}  // namespace tensorkeep::master
