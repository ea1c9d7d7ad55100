#include "host/master/monitoring.h"

#include <absl/strings/str_format.h>

#include <fstream>
#include <optional>

#include "launcher/process_launcher.h"
#include "master/runtime/status_file.h"

namespace tensorkeep::host {
namespace {

constexpr launcher::NodeId kThisMaster = {launcher::Role::kMaster, 0};

}  // namespace

MasterMonitoring::MasterMonitoring(std::string name, const JobDirectory& dir, Console& console)
    : store_(dir.store()),
      log_(launcher::ProcessLauncher::LogPath(dir.logs(), kThisMaster)),
      console_(console),
      page_(std::move(name), store_) {}

absl::Status MasterMonitoring::Listen(const job::Endpoints& endpoints,
                                      const Credentials& credentials) {
  TK_RETURN_IF_ERROR(ports_.Open(kThisMaster, endpoints, credentials, page_.pages()));
  if (endpoints.metrics_port != 0) return absl::OkStatus();
  // A page that is open in a browser looks for the next master where the last one was.
  const std::optional<master::JobStatus> last = master::ReadStatus(store_).value_or(std::nullopt);
  const absl::Status opened = ports_.OpenAnywhere(kThisMaster, endpoints, credentials,
                                                  page_.pages(), last ? last->page : "");
  if (!opened.ok()) console_.Say(absl::StrCat("warning: no status page: ", opened.message()));
  return absl::OkStatus();
}

void MasterMonitoring::ReportCheckpoint(const checkpoint::Manifest& manifest) const {
  if (ports_.metrics() == nullptr) return;
  ports_.metrics()->ReportCheckpoint(manifest.version, manifest.created);
}

master::JobObserver MasterMonitoring::Watch(master::JobObserver observer) {
  page_.Preview();
  const auto to_page = [this](const auto& report) { page_.Report(report); };
  const auto to_metrics = [metrics = ports_.metrics()](const auto& report) {
    if (metrics != nullptr) metrics->Report(report);
  };
  Prepend(observer.on_ready, [this](const master::JobStatus& status) {
    ports_.SetReady(true);
    page_.StartFrom(status.version);
  });
  Prepend(observer.on_event, to_metrics);
  Prepend(observer.on_event, std::bind_front(&MasterMonitoring::Log, this));
  Prepend(observer.on_status, to_metrics);
  Prepend(observer.on_status, to_page);
  Prepend(observer.on_progress, to_metrics);
  Prepend(observer.on_progress, to_page);
  Prepend(observer.on_metrics, to_page);
  Prepend(observer.on_checkpoint, std::bind_front(&MasterMonitoring::ReportCheckpoint, this));
  observer.on_call = ports_.call_observer();
  return observer;
}

void MasterMonitoring::Log(const master::StatusEvent& event) const {
  if (event.reason == "FileSaved") console_.Say(event.message);
  if (event.routine) return;
  // The status has the events too, so a log that cannot be written loses nothing.
  std::ofstream(log_, std::ios::app) << absl::StrFormat(
      "[%s] [%s] %s: %s\n", absl::FormatTime("%F %H:%M:%E3S", event.time, absl::LocalTimeZone()),
      event.warning ? "warning" : "info", event.reason, event.message);
  if (event.warning) console_.Say("warning: " + event.message);
  if (event.reason == "ShardRecovered") console_.Say(event.message);
}

}  // namespace tensorkeep::host
