#include "monitor/page/status_page.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "master/runtime/status_file.h"
#include "metrics/metrics_log.h"
#include "monitor/page/page_document.h"

namespace tensorkeep::monitor {
namespace {

using PageJson = nlohmann::json;

// A page asks every second.
constexpr absl::Duration kLongestPollGap = absl::Seconds(3);

PageJson CurveJson(const Curve& curve) {
  PageJson points = PageJson::array();
  for (const auto& [x, y] : curve.Points()) {
    double short_y = 0;  // StrCat keeps six digits.
    if (!absl::SimpleAtod(absl::StrCat(y), &short_y)) continue;
    points.push_back({static_cast<uint64_t>(x), short_y});
  }
  return points;
}

PageJson ProgressJson(const master::Progress& progress) {
  return {{"trained", progress.training.done},
          {"to_train", progress.training.total},
          {"scored", progress.evaluation.done},
          {"to_score", progress.evaluation.total},
          {"loss", progress.loss ? PageJson(*progress.loss) : PageJson()}};
}

PageJson MetricsJson(const ModelCurves& model) {
  PageJson metrics = PageJson::array();
  for (const auto& [name, curve] : model.metrics) {
    metrics.push_back({{"name", name}, {"points", CurveJson(curve)}});
  }
  return metrics;
}

PageJson CheckpointsJson(const RecentCheckpoints::List& list) {
  PageJson items = PageJson::array();
  for (const auto& [version, tags, created, bytes] : list.items) {
    items.push_back({{"version", version},
                     {"tags", tags},
                     {"created", created ? PageJson(absl::ToUnixMillis(*created)) : PageJson()},
                     {"bytes", bytes}});
  }
  return items;
}

}  // namespace

StatusPage::StatusPage(std::string name, const checkpoint::CheckpointStore& store)
    : name_(std::move(name)), job_dir_(store.job_dir()), checkpoints_(store) {}

Pages StatusPage::pages() {
  return {{"/", PageDocument()},
          {"/page.json", {"application/json", [this] { return RenderData(); }}}};
}

void StatusPage::Preview() { StartFrom(INT64_MAX); }

void StatusPage::StartFrom(Version version) {
  ModelCurves model;
  Throughput throughput;
  const auto add = [&](const metrics::MetricsEntry& entry) {
    model.Add(entry);
    if (!entry.evaluation) throughput.Observe(entry.time, entry.records, entry.version);
  };
  metrics::MetricsLog::Read(job_dir_, version, add)
      .IgnoreError();  // The job warns of that file itself.
  const base::MutexLock lock(mutex_);
  reports_.model = std::move(model);
  // What this master has measured is finer, and a rollback does not undo it.
  if (!reports_.progress) reports_.throughput = std::move(throughput);
  reports_.throughput.Interrupt(absl::Now());
}

void StatusPage::Report(const master::JobStatus& status, absl::Time now) {
  const base::MutexLock lock(mutex_);
  reports_.status = status;
  if (!reports_.progress) return;
  reports_.throughput.Observe(now, reports_.progress->training.done, status.version);
}

void StatusPage::Report(const master::Progress& progress) {
  const base::MutexLock lock(mutex_);
  reports_.progress = progress;
}

void StatusPage::Report(const metrics::MetricsEntry& entry) {
  const base::MutexLock lock(mutex_);
  reports_.model.Add(entry);
}

void StatusPage::ShowTheEnd() {
  checkpoints_.Expire();
  const base::MutexLock lock(mutex_);
  const absl::Time before = last_asked_;
  if (absl::Now() - before >= kLongestPollGap) return;  // No browser is polling.
  asked_.Wait(mutex_, std::min(before, absl::Now()) + kLongestPollGap,
              [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return last_asked_ != before; });
}

StatusPage::Reports StatusPage::NoteAsked(absl::Time now) {
  const base::MutexLock lock(mutex_);
  last_asked_ = now;
  asked_.NotifyAll();
  return reports_;
}

std::string StatusPage::RenderData() {
  const absl::Time now = absl::Now();
  const Reports reports = NoteAsked(now);
  const RecentCheckpoints::List checkpoints = checkpoints_.Get();
  const PageJson data = {{"name", name_},
                         {"now", absl::ToUnixMillis(now)},
                         {"status", PageJson::parse(master::EncodeStatus(reports.status))},
                         {"progress", ProgressJson(reports.progress.value_or(master::Progress()))},
                         {"loss", CurveJson(reports.model.loss)},
                         {"metrics", MetricsJson(reports.model)},
                         {"has_more_metrics", reports.model.has_more_metrics},
                         {"records_per_second", CurveJson(reports.throughput.records())},
                         {"versions_per_second", CurveJson(reports.throughput.versions())},
                         {"checkpoints", CheckpointsJson(checkpoints)},
                         {"has_more_checkpoints", checkpoints.has_more}};
  // A directory's or a file's name may hold any bytes.
  return base::DumpJson(data);
}

}  // namespace tensorkeep::monitor
