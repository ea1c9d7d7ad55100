#include "proto/script_convert.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::proto {
namespace {

template <class T>
std::optional<T> IfPresent(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

absl::StatusOr<Sum> ReadSum(const std::string& name, const v1::Sum& message) {
  size_t size = 1;
  for (const int64_t extent : message.shape()) {
    size *= std::min(static_cast<size_t>(extent), kMaxSumValues + 1);
    size = std::min(size, kMaxSumValues + 1);
  }
  if (name.size() > kMaxNameBytes || static_cast<size_t>(message.shape_size()) > kMaxRank ||
      size > kMaxSumValues || message.values().size() != size * sizeof(double)) {
    return absl::InvalidArgumentError(absl::StrCat("the sum ", base::Quote(name),
                                                   " must fit its shape, and have at most ",
                                                   kMaxSumValues, " values"));
  }
  Sum sum = {{message.shape().begin(), message.shape().end()}, std::vector<double>(size)};
  std::ranges::copy(message.values(), reinterpret_cast<char*>(sum.values.data()));
  return sum;
}

v1::StageCall WriteCall(const StageCall& call) {
  v1::StageCall out;
  out.set_worker(call.worker);
  out.set_run(call.run);
  out.set_stage(call.stage);
  *out.mutable_spec() = proto::ToProto(call.spec);
  return out;
}

absl::StatusOr<StageCall> ReadCall(const v1::StageCall& call) {
  TK_ASSIGN_OR_RETURN(const StageSpec spec, proto::FromProto(call.spec()));
  return StageCall{call.worker(), call.run(), call.stage(), spec};
}

}  // namespace

void ToProto(const Sums& sums, SumMessages& out) {
  for (const auto& [name, sum] : sums) {
    out[name].mutable_shape()->Add(sum.shape.begin(), sum.shape.end());
    out[name].set_values(sum.values.data(), sum.values.size() * sizeof(double));
  }
}

absl::StatusOr<Sums> FromProto(const SumMessages& sums) {
  Sums out;
  for (const auto& [name, message] : sums) {
    TK_ASSIGN_OR_RETURN(out[name], ReadSum(name, message));
  }
  return out;
}

v1::StageSpec ToProto(const StageSpec& spec) {
  v1::StageSpec out;
  out.set_kind(StageKindName(spec.kind));
  out.set_records(spec.records);
  out.set_batch_size(spec.batch_size);
  out.set_epochs(spec.epochs);
  out.set_batches_per_step(spec.batches_per_step);
  out.set_batches_per_task(spec.batches_per_task);
  out.set_shuffle(spec.shuffle);
  out.set_all_reduce(spec.all_reduce);
  out.set_first_version(spec.first_version);
  out.set_data(spec.data);
  out.set_first_workers(spec.first_workers);
  out.set_follows(spec.follows);
  return out;
}

absl::StatusOr<StageSpec> FromProto(const v1::StageSpec& spec) {
  TK_ASSIGN_OR_RETURN(const StageKind kind, ParseStageKind(spec.kind()));
  return StageSpec{kind,           spec.records(),          spec.batch_size(),
                   spec.epochs(),  spec.batches_per_step(), spec.batches_per_task(),
                   spec.shuffle(), spec.all_reduce(),       spec.first_version(),
                   spec.data(),    spec.first_workers(),    spec.follows()};
}

v1::RunState ToProto(const RunState& run) {
  v1::RunState out;
  out.set_stages(run.stages);
  if (run.first_version) out.set_first_version(*run.first_version);
  out.set_first_workers(run.first_workers);
  out.set_workers(run.workers);
  out.mutable_finished_ranks()->Add(run.finished_ranks.begin(), run.finished_ranks.end());
  out.set_read_only(run.read_only);
  return out;
}

RunState FromProto(const v1::RunState& run) {
  return {run.stages(),
          IfPresent(run.has_first_version(), run.first_version()),
          run.first_workers(),
          run.workers(),
          {run.finished_ranks().begin(), run.finished_ranks().end()},
          run.read_only()};
}

v1::NextRequest ToProto(const StageRequest& request) {
  v1::NextRequest out;
  *out.mutable_call() = WriteCall(request.call);
  if (const std::optional<StageReport>& report = request.finished) {
    v1::StageReport& finished = *out.mutable_finished();
    finished.set_task(report->task);
    if (report->mean_loss) finished.set_mean_loss(*report->mean_loss);
    ToProto(report->sums, *finished.mutable_sums());
    finished.set_version(report->version);
    finished.set_records(report->records);
    finished.mutable_scores()->Add(report->scores.begin(), report->scores.end());
  }
  if (const std::optional<FileAnswer>& answer = request.answer) {
    out.mutable_answer()->set_ticket(answer->ticket);
    out.mutable_answer()->set_records(answer->records);
    out.mutable_answer()->set_error(answer->error);
  }
  out.set_held(request.held);
  out.set_more(request.more);
  out.set_wait(request.wait);
  out.set_stop(request.stop);
  if (request.first_held) out.set_first_held(*request.first_held);
  return out;
}

absl::StatusOr<StageRequest> FromProto(const v1::NextRequest& request) {
  StageRequest out = {.held = request.held(),
                      .more = request.more(),
                      .wait = request.wait(),
                      .stop = request.stop(),
                      .first_held = IfPresent(request.has_first_held(), request.first_held())};
  TK_ASSIGN_OR_RETURN(out.call, ReadCall(request.call()));
  if (request.has_answer()) {
    constexpr size_t kLongestError = 1000;
    out.answer = {request.answer().ticket(),
                  std::clamp<int64_t>(request.answer().records(), 0, kMaxStageRecords),
                  request.answer().error().substr(0, kLongestError)};
  }
  if (!request.has_finished()) return out;
  const v1::StageReport& report = request.finished();
  TK_ASSIGN_OR_RETURN(Sums sums, FromProto(report.sums()));
  out.finished = {
      report.task(),
      IfPresent(report.has_mean_loss() && std::isfinite(report.mean_loss()), report.mean_loss()),
      std::move(sums),
      report.version(),
      std::clamp<int64_t>(report.records(), 0, kMaxStageRecords),
      {report.scores().begin(), report.scores().end()}};
  return out;
}

v1::NextReply ToProto(const StageReply& reply) {
  v1::NextReply out;
  for (const StageTask& task : reply.tasks) {
    v1::StageTask& added = *out.add_tasks();
    added.set_index(task.index);
    added.set_epoch(task.epoch);
    added.set_first_batch(task.first_batch);
    added.set_batch_count(task.batch_count);
    if (task.version) added.set_version(*task.version);
    added.set_slot(task.slot);
    added.set_slot_count(task.slot_count);
    if (task.stream) added.set_stream(*task.stream);
    added.set_save(task.save);
    if (task.window.records == 0) continue;
    v1::FileWindow& window = *added.mutable_window();
    window.set_path(task.window.path);
    window.set_source(task.window.source);
    window.set_first_record(task.window.first_record);
    window.set_records(task.window.records);
  }
  if (reply.question) {
    out.mutable_question()->set_ticket(reply.question->ticket);
    out.mutable_question()->set_path(reply.question->path);
  }
  out.set_first_version(reply.first_version);
  out.set_first_step(reply.first_step);
  out.set_regroup(reply.regroup);
  out.set_done(reply.done);
  out.set_version(reply.version);
  ToProto(reply.sums, *out.mutable_sums());
  return out;
}

absl::StatusOr<StageReply> FromProto(const v1::NextReply& reply) {
  StageReply out = {.first_version = reply.first_version(),
                    .first_step = reply.first_step(),
                    .regroup = reply.regroup(),
                    .done = reply.done(),
                    .version = reply.version()};
  if (reply.has_question()) out.question = {reply.question().ticket(), reply.question().path()};
  for (const v1::StageTask& task : reply.tasks()) {
    const v1::FileWindow& window = task.window();
    out.tasks.push_back(
        {task.index(),
         task.epoch(),
         task.first_batch(),
         task.batch_count(),
         IfPresent(task.has_version(), task.version()),
         task.slot(),
         task.slot_count(),
         IfPresent(task.has_stream(), task.stream()),
         task.save(),
         {window.path(), window.source(), window.first_record(), window.records()}});
  }
  TK_ASSIGN_OR_RETURN(out.sums, FromProto(reply.sums()));
  return out;
}

v1::GroupRequest ToProto(const GroupRequest& request) {
  v1::GroupRequest out;
  *out.mutable_call() = WriteCall(request.call);
  out.set_after(request.after);
  out.set_store_address(request.store_address);
  if (request.state_version) out.set_state_version(*request.state_version);
  return out;
}

absl::StatusOr<GroupRequest> FromProto(const v1::GroupRequest& request) {
  TK_ASSIGN_OR_RETURN(const StageCall call, ReadCall(request.call()));
  return GroupRequest{call, request.after(), request.store_address(),
                      IfPresent(request.has_state_version(), request.state_version())};
}

v1::GroupPlace ToProto(const GroupPlace& place) {
  v1::GroupPlace out;
  out.set_generation(place.generation);
  out.set_rank(place.rank);
  out.set_size(place.size);
  out.set_store_address(place.store_address);
  if (place.source) out.set_source(*place.source);
  out.set_version(place.version);
  out.set_done(place.done);
  return out;
}

GroupPlace FromProto(const v1::GroupPlace& place) {
  return {place.generation(),
          place.rank(),
          place.size(),
          place.store_address(),
          IfPresent(place.has_source(), place.source()),
          place.version(),
          place.done()};
}

}  // namespace tensorkeep::proto
