#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "checkpoint/store/store.h"
#include "host/console.h"
#include "host/directory/job_directory.h"
#include "host/node/ports.h"
#include "job/description.h"
#include "master/job.h"
#include "monitor/page/status_page.h"

namespace tensorkeep::host {

// What a master shows of its job beside the status file: health checks, Prometheus metrics, the
// status page, and its own log.
class MasterMonitoring {
 public:
  // `name` is the page's title. `console` must outlive this object.
  MasterMonitoring(std::string name, const JobDirectory& dir, Console& console);

  // A port that was asked for must open. Otherwise the page takes any, or there is a warning.
  absl::Status Listen(const job::Endpoints& endpoints, const Credentials& credentials);

  // Empty if the page is not served.
  const std::string& page_url() const { return ports_.url(); }

  // Reports the checkpoint that a job resumes from, or has just taken. Thread-safe.
  void ReportCheckpoint(const checkpoint::Manifest& manifest) const;
  // Shows the job's past while its shards recover. Returns `observer`, with this object listening
  // first. The object must outlive the job's run.
  master::JobObserver Watch(master::JobObserver observer);
  // Gives a browser that is polling a moment to see how the job ended.
  void ShowTheEnd() { page_.ShowTheEnd(); }

 private:
  void Log(const master::StatusEvent& event) const;

  const checkpoint::CheckpointStore store_;
  const std::filesystem::path log_;
  Console& console_;
  monitor::StatusPage page_;
  NodePorts ports_;  // After the page, which its threads read.
};

// Makes an observer's function call `first` before whatever it did.
template <class Report, class First>
void Prepend(std::function<void(const Report&)>& function, First first) {
  function = [first, then = std::move(function)](const Report& report) {
    first(report);
    if (then) then(report);
  };
}

}  // namespace tensorkeep::host
