#include "monitor/prometheus/scrape.h"

#include <absl/strings/escaping.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "base/text.h"

namespace tensorkeep::monitor {

prometheus::ClientMetric& Scrape::Add(Family family, prometheus::MetricType type, Labels labels) {
  auto found = std::ranges::find(families_, family.name, &prometheus::MetricFamily::name);
  if (found == families_.end()) found = families_.insert(found, {family.name, family.help, type});
  // Prometheus drops a whole scrape for one value that is not UTF-8. The serializer sees to quotes,
  // backslashes and newlines.
  for (auto& [name, value] : labels) {
    if (!base::IsUtf8(value)) value = absl::CHexEscape(value);
  }
  prometheus::ClientMetric& metric = found->metric.emplace_back();
  metric.label = std::move(labels);
  return metric;
}

std::string Scrape::Text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace tensorkeep::monitor
