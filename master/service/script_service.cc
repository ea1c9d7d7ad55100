#include "master/service/script_service.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "base/mutex.h"
#include "master/runtime/script_file.h"
#include "proto/script_convert.h"
#include "rpc/unary.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::master {
namespace {

// Short, as the rest of an all-reduce group waits in a collective while its rank 0 waits here.
constexpr absl::Duration kScriptPoll = absl::Seconds(1);
constexpr size_t kMaxPublishedMetrics = 1000;

class ScriptService {
 public:
  ScriptService(SharedJobState& job, ClusterService& cluster,
                std::optional<checkpoint::CheckpointStore> store, Feed* feed)
      : job_(job), cluster_(cluster), store_(std::move(store)), feed_(feed) {}

  absl::StatusOr<v1::RunState> GetRun(const v1::GetRunRequest& request, absl::Time deadline) {
    TK_RETURN_IF_ERROR(cluster_.AwaitAdmission(deadline));  // Until then stages may be undone.
    return proto::ToProto(
        job_.Read([&](const JobState& state) { return state.StateOf(request.run()); }));
  }

  absl::StatusOr<v1::NextReply> Next(const v1::NextRequest& message, absl::Time deadline) {
    TK_ASSIGN_OR_RETURN(const StageRequest request, proto::FromProto(message));
    TK_RETURN_IF_ERROR(job_.Read([&](const JobState& state) { return state.Check(request); }));
    const auto reported =
        job_.Read([&](const JobState& state) { return state.ReportedTask(request); });
    if (const auto* stream = reported ? std::get_if<StreamId>(&reported->work) : nullptr) {
      TK_RETURN_IF_ERROR(cluster_.CloseStream(*stream, deadline).status());
    }
    const bool is_fed = feed_ != nullptr && request.call.spec.follows;
    if (is_fed && reported) feed_->AddScores(request.finished->scores);
    if (is_fed && request.answer) feed_->script_inspector().Answer(*request.answer);
    job_.Post(request);
    if (request.more && request.wait && request.held > 0) LeaseOnceUnblocked(request, deadline);

    absl::StatusOr<StageReply> reply;
    job_.Await(request.call.worker, request.wait ? PollEnd(deadline) : absl::Now(),
               [&](const JobState& state) {
                 reply = state.ReplyTo(request.call);
                 if (!reply.ok() || reply->done || reply->regroup || !reply->tasks.empty())
                   return true;
                 if (is_fed) reply->question = feed_->script_inspector().question();
                 return reply->question.has_value();
               });
    TK_RETURN_IF_ERROR(reply.status());
    TK_RETURN_IF_ERROR(StoreRecord());
    if (is_fed) AddWindows(reply->tasks, /*is_new_worker=*/!request.finished && request.held == 0);
    for (size_t i = std::max(request.held, 0); i < reply->tasks.size(); ++i) {
      if (const auto stream = reply->tasks[i].stream) TK_RETURN_IF_ERROR(Open(*stream, deadline));
    }
    return proto::ToProto(*reply);
  }

  absl::StatusOr<v1::GroupPlace> JoinGroup(const v1::GroupRequest& message, absl::Time deadline) {
    TK_ASSIGN_OR_RETURN(const GroupRequest request, proto::FromProto(message));
    if (!request.call.spec.all_reduce || request.store_address.size() > kMaxNameBytes) {
      return absl::InvalidArgumentError("a group needs an all-reduce stage, and a store's address");
    }
    job_.Post(request);
    absl::StatusOr<GroupPlace> place;
    job_.Await(request.call.worker, PollEnd(deadline), [&](const JobState& state) {
      place = state.ReplyTo(request);
      return !place.ok() || place->done || place->generation > 0;
    });
    TK_RETURN_IF_ERROR(place.status());
    TK_RETURN_IF_ERROR(StoreRecord());
    return proto::ToProto(*place);
  }

  absl::StatusOr<v1::Empty> Publish(const v1::PublishRequest& request, absl::Time /*deadline*/) {
    const auto is_valid = [](const auto& metric) {
      return metric.first.size() <= kMaxNameBytes && std::isfinite(metric.second);
    };
    if (request.metrics().size() > kMaxPublishedMetrics ||
        !std::ranges::all_of(request.metrics(), is_valid)) {
      return absl::InvalidArgumentError(absl::StrCat("a stage has at most ", kMaxPublishedMetrics,
                                                     " metrics, finite and with short names"));
    }
    job_.Post(event::MetricsPublished{
        request.run(), request.stage(), {request.metrics().begin(), request.metrics().end()}});
    return v1::Empty();
  }

 private:
  static absl::Time PollEnd(absl::Time deadline) {
    return std::min(deadline, absl::Now() + kScriptPoll);
  }

  // A task in the step after next can be leased only once the present step has been reported. The
  // worker's own task cannot start before then either, so this wait costs it nothing.
  void LeaseOnceUnblocked(const StageRequest& request, absl::Time deadline) {
    const int32_t worker = request.call.worker;
    job_.Await(worker, PollEnd(deadline), [&](const JobState& state) {
      return !state.WaitsForEarlierStep(worker, request.held);
    });
    job_.Post(request);
  }

  // Keeps back the tasks from the first whose file cannot be read now. A new worker may be in the
  // place of one that died of a file that had changed.
  void AddWindows(std::vector<StageTask>& tasks, bool is_new_worker) {
    if (is_new_worker) feed_->Doubt();
    for (auto task = tasks.begin(); task != tasks.end(); ++task) {
      const absl::StatusOr<Window> window = feed_->Find(task->first_batch, task->batch_count);
      if (!window.ok()) {
        tasks.erase(task, tasks.end());
        return absl::SleepFor(Feed::kPauseAfterMiss);
      }
      if (const std::optional<PortionSource>& source = window->source) {
        task->window = {source->file.path, source->id, window->first_record, window->records};
      }
    }
  }

  // A task's last worker may have died while its report was taken. The next then finds that its
  // stream has ended, and reports it.
  absl::Status Open(StreamId stream, absl::Time deadline) {
    const absl::Status opened = cluster_.OpenStream(stream, deadline);
    return absl::IsFailedPrecondition(opened) ? absl::OkStatus() : opened;
  }

  // Comes before every reply: if a master forgot a stage that had had pushes, the next would run it
  // again on top of them.
  absl::Status StoreRecord() {
    if (!store_) return absl::OkStatus();
    const base::MutexLock lock(store_mutex_);
    const auto changed = job_.Read([stored = stored_revision_](const JobState& state) {
      const Script& script = state.script();
      return script.revision() == stored
                 ? std::nullopt
                 : std::optional(std::pair(script.revision(), script.record()));
    });
    if (!changed) return absl::OkStatus();
    TK_RETURN_IF_ERROR(WriteScriptRecord(*store_, changed->second));
    stored_revision_ = changed->first;
    return absl::OkStatus();
  }

  SharedJobState& job_;
  ClusterService& cluster_;
  const std::optional<checkpoint::CheckpointStore> store_;
  Feed* const feed_;  // Null unless the job follows its data.

  base::Mutex store_mutex_;  // Keeps an older record from being written after a newer one.
  int64_t stored_revision_ ABSL_GUARDED_BY(store_mutex_) = 0;
};

}  // namespace

std::vector<rpc::Method> ScriptServiceMethods(SharedJobState& job, ClusterService& cluster,
                                              std::optional<checkpoint::CheckpointStore> store,
                                              Feed* feed) {
  const auto service = std::make_shared<ScriptService>(job, cluster, std::move(store), feed);
  return {rpc::UnaryMethod<v1::GetRunRequest>(proto::methods::kGetRun,
                                              std::bind_front(&ScriptService::GetRun, service)),
          rpc::UnaryMethod<v1::NextRequest>(proto::methods::kNextInStage,
                                            std::bind_front(&ScriptService::Next, service)),
          rpc::UnaryMethod<v1::GroupRequest>(proto::methods::kJoinGroup,
                                             std::bind_front(&ScriptService::JoinGroup, service)),
          rpc::UnaryMethod<v1::PublishRequest>(proto::methods::kPublish,
                                               std::bind_front(&ScriptService::Publish, service))};
}

}  // namespace tensorkeep::master
