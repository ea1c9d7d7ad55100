#pragma once

#include <prometheus/metric_family.h>

#include <string>
#include <vector>

namespace tensorkeep::monitor {

// A metric's name and help text.
struct Family {
  const char* name;
  const char* help;
};

// The samples of one scrape, in any order. A family without samples is left out.
class Scrape {
 public:
  static constexpr const char* kContentType = "text/plain; version=0.0.4; charset=utf-8";

  // Values may be any bytes.
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  void Counter(Family family, auto value, Labels labels = {}) {
    Add(family, prometheus::MetricType::Counter, std::move(labels)).counter.value =
        static_cast<double>(value);
  }

  void Gauge(Family family, auto value, Labels labels = {}) {
    Add(family, prometheus::MetricType::Gauge, std::move(labels)).gauge.value =
        static_cast<double>(value);
  }

  void Histogram(Family family, prometheus::ClientMetric::Histogram value, Labels labels = {}) {
    Add(family, prometheus::MetricType::Histogram, std::move(labels)).histogram = std::move(value);
  }

  std::string Text() const;

 private:
  prometheus::ClientMetric& Add(Family family, prometheus::MetricType type, Labels labels);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace tensorkeep::monitor
