#include "cli/output/numbers.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

namespace tensorkeep::cli {

std::string Grouped(int64_t count) {
  std::string text = absl::StrCat(count);
  for (ptrdiff_t end = std::ssize(text) - 3; end > 0; end -= 3) text.insert(end, ",");
  return text;
}

std::string Counted(int64_t count, const char* noun) {
  return absl::StrCat(Grouped(count), " ", noun, count == 1 ? "" : "s");
}

std::string Abbreviated(double amount) {
  for (const char* suffix : {"", "k", "M", "G"}) {
    if (amount < 999.5) return absl::StrFormat("%.3g%s", amount, suffix);
    amount /= 1000;
  }
  return absl::StrFormat("%.3gT", amount);
}

std::string ByteSize(uint64_t bytes) {
  std::string text = Abbreviated(static_cast<double>(bytes)) + "B";
  return text.insert(text.find_last_of("0123456789") + 1, " ");
}

std::string Brief(absl::Duration duration) {
  const int64_t seconds = absl::ToInt64Seconds(duration);
  if (seconds < 10) return absl::StrFormat("%.1fs", absl::ToDoubleSeconds(duration));
  if (seconds < 60) return absl::StrFormat("%ds", seconds);
  if (seconds < 3600) return absl::StrFormat("%dm%02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh%02dm", seconds / 3600, seconds / 60 % 60);
}

}  // namespace tensorkeep::cli
