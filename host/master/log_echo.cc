#include "host/master/log_echo.h"

#include <algorithm>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/utf8.h"

namespace tensorkeep::host {
namespace {

constexpr size_t kLongestLine = 64 << 10;

}  // namespace

void LogEcho::Follow(std::filesystem::path log) {
  ShowRest();
  std::error_code absent;
  const uint64_t size = std::filesystem::file_size(log, absent);
  offset_ = absent ? 0 : size;
  log_ = std::move(log);
}

void LogEcho::ShowMore() {
  std::error_code absent;
  const uint64_t size = std::filesystem::file_size(log_, absent);
  if (absent || size <= offset_) return;
  std::ifstream file(log_, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset_));
  for (char next = 0; offset_ < size && file.get(next); ++offset_) {
    if (next == '\n' || line_.size() >= kLongestLine) console_.Say(std::exchange(line_, {}));
    if (std::exchange(redrawn_, next == '\r') && next != '\r') line_.clear();
    if (next != '\n' && next != '\r') line_ += next;
  }
  const auto is_control = [](char c) { return static_cast<unsigned char>(c) < ' '; };
  if (const auto width = console_.status_width();
      width && std::ranges::none_of(line_, is_control)) {
    console_.ShowStatus(std::string(base::FirstCharacters(line_, *width)));
  }
}

void LogEcho::ShowRest() {
  ShowMore();
  if (!line_.empty()) console_.Say(std::exchange(line_, {}));
}

}  // namespace tensorkeep::host
