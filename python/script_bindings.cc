// The calls of a script's worker to its master.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "python/bridge.h"
#include "python/pending.h"
#include "worker/script_session.h"

namespace tensorkeep::python {
namespace {

using Session = ProcessLocal<worker::ScriptSession>;
// Each array's shape, and its float64 values.
using PackedSums = std::map<std::string, std::pair<std::vector<int64_t>, nb::bytes>>;

Sums Unpack(const PackedSums& packed) {
  Sums sums;
  for (const auto& [name, array] : packed) {
    const auto& [shape, bytes] = array;
    Sum& sum = sums[name] = {shape, std::vector<double>(bytes.size() / sizeof(double))};
    std::copy_n(bytes.c_str(), sum.values.size() * sizeof(double),
                reinterpret_cast<char*>(sum.values.data()));
  }
  return sums;
}

PackedSums Pack(const Sums& sums) {
  PackedSums packed;
  for (const auto& [name, sum] : sums) {
    packed.try_emplace(name, sum.shape,
                       nb::bytes(sum.values.data(), sum.values.size() * sizeof(double)));
  }
  return packed;
}

void BindMessages(nb::module_& module) {
  nb::class_<StageSpec>(module, "StageSpec")
      .def(nb::init<>())
      .def_prop_rw(
          "kind", [](const StageSpec& spec) { return StageKindName(spec.kind); },
          [](StageSpec& spec, const std::string& name) {
            spec.kind = ValueOrRaise(ParseStageKind(name));
          })
      .def_rw("records", &StageSpec::records)
      .def_rw("batch_size", &StageSpec::batch_size)
      .def_rw("epochs", &StageSpec::epochs)
      .def_rw("batches_per_step", &StageSpec::batches_per_step)
      .def_rw("batches_per_task", &StageSpec::batches_per_task)
      .def_rw("shuffle", &StageSpec::shuffle)
      .def_rw("all_reduce", &StageSpec::all_reduce)
      .def_rw("first_version", &StageSpec::first_version)
      .def_rw("data", &StageSpec::data)
      .def_rw("first_workers", &StageSpec::first_workers)
      .def_rw("follows", &StageSpec::follows);
  nb::class_<RunState>(module, "RunState")
      .def_ro("stages", &RunState::stages)
      .def_ro("first_version", &RunState::first_version)
      .def_ro("first_workers", &RunState::first_workers)
      .def_ro("workers", &RunState::workers)
      .def_ro("finished_ranks", &RunState::finished_ranks)
      .def_ro("read_only", &RunState::read_only);
  nb::class_<StageReport>(module, "StageReport")
      .def(
          "__init__",
          [](StageReport* report, int64_t task, std::optional<double> mean_loss,
             const PackedSums& sums, Version version, int64_t records, std::vector<float> scores) {
            std::construct_at(report, StageReport{task, mean_loss, Unpack(sums), version, records,
                                                  std::move(scores)});
          },
          nb::arg("task"), nb::arg("mean_loss").none(), nb::arg("sums"), nb::arg("version"),
          nb::arg("records") = 0, nb::arg("scores") = std::vector<float>());
  const auto path_of = [](const auto& message) {
    return nb::bytes(message.path.data(), message.path.size());
  };
  nb::class_<FileQuestion>(module, "FileQuestion")
      .def_ro("ticket", &FileQuestion::ticket)
      .def_prop_ro("path", [=](const FileQuestion& question) { return path_of(question); });
  nb::class_<FileWindow>(module, "FileWindow")
      .def_prop_ro("path", [=](const FileWindow& window) { return path_of(window); })
      .def_ro("source", &FileWindow::source)
      .def_ro("first_record", &FileWindow::first_record)
      .def_ro("records", &FileWindow::records);
  nb::class_<StageTask>(module, "StageTask")
      .def_ro("index", &StageTask::index)
      .def_ro("epoch", &StageTask::epoch)
      .def_ro("first_batch", &StageTask::first_batch)
      .def_ro("batch_count", &StageTask::batch_count)
      .def_ro("version", &StageTask::version)
      .def_ro("slot", &StageTask::slot)
      .def_ro("slot_count", &StageTask::slot_count)
      .def_ro("stream", &StageTask::stream)
      .def_ro("save", &StageTask::save)
      .def_ro("window", &StageTask::window);
  nb::class_<StageReply>(module, "StageReply")
      .def_prop_ro("tasks", [](const StageReply& reply) { return reply.tasks; })
      .def_ro("first_version", &StageReply::first_version)
      .def_ro("first_step", &StageReply::first_step)
      .def_ro("regroup", &StageReply::regroup)
      .def_ro("done", &StageReply::done)
      .def_ro("version", &StageReply::version)
      .def_prop_ro("question", [](const StageReply& reply) { return reply.question; })
      .def_prop_ro("sums", [](const StageReply& reply) { return Pack(reply.sums); });
  nb::class_<GroupPlace>(module, "GroupPlace")
      .def_ro("generation", &GroupPlace::generation)
      .def_ro("rank", &GroupPlace::rank)
      .def_ro("size", &GroupPlace::size)
      .def_ro("store_address", &GroupPlace::store_address)
      .def_ro("source", &GroupPlace::source)
      .def_ro("version", &GroupPlace::version)
      .def_ro("done", &GroupPlace::done);
}

void Open(Session* session, const std::string& address, std::optional<int32_t> worker,
          const std::string& run) {
  ClaimNetwork();
  std::construct_at(session, std::make_shared<worker::ScriptSession>(address, worker, run), "job");
}

// Returns nothing from `tensorkeep serve`, which has no scripts.
std::optional<RunState> GetRun(const Session& session) {
  return Blocking([live = session.Get()]() -> absl::StatusOr<std::optional<RunState>> {
    absl::StatusOr<RunState> run = live->GetRun();
    if (absl::IsUnimplemented(run.status())) return std::optional<RunState>();
    TK_RETURN_IF_ERROR(run.status());
    return std::optional(*std::move(run));
  });
}

void MakeRequest(StageRequest* request, int32_t stage, const StageSpec& spec,
                 const std::optional<StageReport>& finished, const std::vector<int64_t>& held,
                 bool more, bool wait, bool stop) {
  std::construct_at(request, StageRequest{{.stage = stage, .spec = spec},
                                          finished,
                                          static_cast<int32_t>(held.size()),
                                          more,
                                          wait,
                                          stop});
  if (!held.empty()) request->first_held = held.front();
}

StageReply Next(const Session& session, const StageRequest& request) {
  return Blocking([&request, live = session.Get()] { return live->Next(request); });
}

Pending<StageReply> StartNext(const Session& session, const StageRequest& request) {
  return Pending<StageReply>::Start(
      [request, live = session.Get()] { return live->Next(request); });
}

GroupPlace JoinGroup(const Session& session, int32_t stage, const StageSpec& spec, int64_t after,
                     const std::string& store_address, std::optional<Version> state_version) {
  const GroupRequest request = {
      {.stage = stage, .spec = spec}, after, store_address, state_version};
  return Blocking([&request, live = session.Get()] { return live->JoinGroup(request); });
}

void Publish(const Session& session, int32_t stage, const std::map<std::string, double>& metrics) {
  Blocking([&, live = session.Get()] { return live->Publish(stage, metrics); });
}

void Close(Session& session) {
  std::shared_ptr<worker::ScriptSession> last = session.Take();
  RunWithoutGil([&] { last.reset(); });
}

}  // namespace

void BindScript(nb::module_& module) {
  BindMessages(module);
  nb::class_<StageRequest>(module, "StageRequest")
      .def("__init__", MakeRequest, nb::arg("stage"), nb::arg("spec"), nb::arg("finished").none(),
           nb::arg("held"), nb::arg("more"), nb::arg("wait"), nb::arg("stop"))
      .def("answer",
           [](StageRequest& request, uint64_t ticket, int64_t records, std::string error) {
             request.answer = {ticket, records, std::move(error)};
           });
  nb::class_<Pending<StageReply>>(module, "PendingReply")
      .def("result", &Pending<StageReply>::Result);
  nb::class_<Session>(module, "ScriptSession")
      .def("__init__", Open, nb::arg("address"), nb::arg("worker").none(), nb::arg("run"))
      .def("get_run", GetRun)
      .def("next", Next)
      .def("start_next", StartNext)
      .def("join_group", JoinGroup, nb::arg("stage"), nb::arg("spec"), nb::arg("after"),
           nb::arg("store_address"), nb::arg("state_version").none())
      .def("publish", Publish)
      .def("close", Close);
}

}  // namespace tensorkeep::python
