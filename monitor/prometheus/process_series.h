#pragma once

#include "monitor/prometheus/scrape.h"

namespace tensorkeep::monitor {

// This process's series, under the names that Prometheus's own clients give them. What the system
// does not tell is left out.
void AddProcessSeries(Scrape& scrape);

}  // namespace tensorkeep::monitor
