#include "monitor/prometheus/process_series.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string_view>

namespace tensorkeep::monitor {
namespace {

// The number that stands `skip` words after the last `marker` in a file.
std::optional<double> NumberAfter(const char* path, std::string_view marker, size_t skip) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  const std::string text = std::move(content).str();
  const size_t at = text.rfind(marker);
  if (at == std::string::npos) return std::nullopt;
  const std::vector<absl::string_view> words =
      absl::StrSplit(absl::string_view(text).substr(at + marker.size()), absl::ByAnyChar(" \n"),
                     absl::SkipEmpty());
  double number = 0;
  if (skip >= words.size() || !absl::SimpleAtod(words[skip], &number)) return std::nullopt;
  return number;
}

// Numbered as in proc(5). The second is the program's name, which ends with the last ')'.
std::optional<double> StatField(size_t field) {
  return NumberAfter("/proc/self/stat", ")", field - 3);
}

std::optional<int64_t> CountOpenFiles() {
  std::error_code error;
  int64_t count = -1;  // One is the listing's own.
  for (std::filesystem::directory_iterator at("/proc/self/fd", error), end; !error && at != end;
       at.increment(error)) {
    ++count;
  }
  return error ? std::nullopt : std::optional(count);
}

}  // namespace

void AddProcessSeries(Scrape& scrape) {
  constexpr size_t kStartTicksField = 22;
  constexpr size_t kResidentPagesField = 24;
  if (rusage usage = {}; getrusage(RUSAGE_SELF, &usage) == 0) {
    scrape.Counter({"process_cpu_seconds_total", "User and system CPU time of all threads."},
                   absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) +
                                         absl::DurationFromTimeval(usage.ru_stime)));
  }
  if (const std::optional<double> pages = StatField(kResidentPagesField)) {
    scrape.Gauge({"process_resident_memory_bytes", "Resident memory."}, *pages * getpagesize());
  }
  if (const std::optional<int64_t> files = CountOpenFiles()) {
    scrape.Gauge({"process_open_fds", "Open file descriptors."}, *files);
  }
  if (rlimit limit = {}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    scrape.Gauge({"process_max_fds", "The limit on open file descriptors."}, limit.rlim_cur);
  }
  const std::optional<double> boot = NumberAfter("/proc/stat", "\nbtime ", 0);
  if (const std::optional<double> ticks = StatField(kStartTicksField); boot && ticks) {
    scrape.Gauge({"process_start_time_seconds", "When the process started, in Unix time."},
                 *boot + (*ticks / static_cast<double>(sysconf(_SC_CLK_TCK))));
  }
}

}  // namespace tensorkeep::monitor
