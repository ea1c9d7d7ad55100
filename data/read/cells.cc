#include "data/read/cells.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "base/text.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

bool IsAscii(char c) { return static_cast<uint8_t>(c) < 0x80; }

std::string_view TrimBlanks(std::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}

// Whether the cells are printable ASCII, without quotes or blanks. Has no early exit, so that the
// compiler takes many bytes at a time.
bool IsPlain(std::string_view record, char separator) {
  if (separator == ' ' || !IsAscii(separator)) return false;
  uint8_t others = 0;
  for (const char c : record) {
    const auto blank_or_not_ascii = static_cast<uint8_t>(static_cast<int8_t>(c) <= ' ');
    others |= (blank_or_not_ascii & static_cast<uint8_t>(c != separator)) |
              static_cast<uint8_t>(c == '"');
  }
  return others == 0;
}

constexpr size_t kWindowBytes = 64;

// A bit for each of the first kWindowBytes of ASCII text, set where that byte is `wanted`.
uint64_t FindAll(std::string_view text, char wanted) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kGathersHighBits = 0x0002040810204081;
  std::array<uint64_t, kWindowBytes / 8> words{};
  if (text.size() >= kWindowBytes) {
    std::memcpy(words.data(), text.data(), kWindowBytes);
  } else {
    std::memcpy(words.data(), text.data(), text.size());
  }
  uint64_t found = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    // Adding 0x7f sets the high bit of every byte but a zero.
    const uint64_t differences = words[i] ^ (kOnes * static_cast<uint8_t>(wanted));
    const uint64_t matches = ~(differences + (kOnes * 0x7f)) & (kOnes * 0x80);
    found |= (matches * kGathersHighBits) >> 56 << (8 * i);
  }
  return found;
}

void SkipBlanks(std::string_view& rest, char except) {
  while (!rest.empty() && rest.front() != except && IsBlank(rest.front())) rest.remove_prefix(1);
}

}  // namespace

std::string_view TrimCell(std::string_view text) {
  text = TrimBlanks(text);
  if (text.empty() || (IsAscii(text.front()) && IsAscii(text.back()))) return text;
  // No-break space, zero-width space, and the byte-order mark that joining files leaves inside.
  for (const std::string_view invisible : {"\u00a0"sv, "\u200b"sv, "\ufeff"sv}) {
    while (text.starts_with(invisible)) text.remove_prefix(invisible.size());
    while (text.ends_with(invisible)) text.remove_suffix(invisible.size());
  }
  return TrimBlanks(text);
}

absl::Status CellSplitter::Split(std::string_view record, std::string_view separator,
                                 size_t width) {
  if (separator.size() == 1 && record.size() < kMaxColumns && IsPlain(record, separator[0])) {
    SplitPlain(record, separator[0]);
    return FitTo(width, record);
  }
  const auto read_as = [&](Quoting quoting, bool in_runs) {
    TK_RETURN_IF_ERROR(SplitAs(record, separator, quoting, in_runs));
    return FitTo(width, record);
  };
  const bool spaced = separator == " ";
  const absl::Status usual = read_as(Quoting::kDoubled, spaced);
  const bool is_one_line = usual.ok() || record.find_first_of("\r\n") == std::string_view::npos;
  const bool fits =
      usual.ok() || read_as(Quoting::kBackslash, spaced).ok() ||
      (spaced && read_as(Quoting::kDoubled, false).ok()) ||
      (MayLackQuoting(separator) && is_one_line && read_as(Quoting::kNone, spaced).ok());
  return fits ? absl::OkStatus() : usual;
}

absl::Status CellSplitter::SplitAs(std::string_view record, std::string_view separator,
                                   Quoting quoting, bool in_runs) {
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(record.size());  // So that views into it stay valid.
  for (std::string_view rest = in_runs ? TrimBlanks(record) : record;;
       rest.remove_prefix(separator.size())) {
    if (cells_.size() == kMaxColumns) {
      return BadInput("more than %d cells; save such wide data as LIBSVM", kMaxColumns);
    }
    SkipBlanks(rest, in_runs ? '\0' : separator[0]);
    if (quoting != Quoting::kNone && rest.starts_with('"')) {
      TK_ASSIGN_OR_RETURN(const std::string_view cell, TakeQuoted(rest, quoting));
      cells_.push_back(TrimCell(cell));
      SkipBlanks(rest, separator[0]);
      if (!rest.empty() && !rest.starts_with(separator)) {
        return BadInput("column %d has text after its closing quote; write a quote inside as \"\"",
                        cells_.size());
      }
    } else {
      const size_t size = std::min(rest.find(separator), rest.size());
      cells_.push_back(TrimCell(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
    if (rest.empty()) return absl::OkStatus();
  }
}

absl::Status CellSplitter::FitTo(size_t width, std::string_view record) {
  if (width == kAnyWidth) return absl::OkStatus();
  while (cells_.size() > width && cells_.back().empty()) cells_.pop_back();
  if (cells_.size() == width) return absl::OkStatus();
  return BadInput("expected %d cells but found %d in %s; %s", width, cells_.size(),
                  base::Quote(record),
                  cells_.size() < width ? "complete or remove the row"
                                        : "put quotes around a cell that holds the separator");
}

// No branch depends on a cell's length, which the CPU could not predict.
void CellSplitter::SplitPlain(std::string_view record, char separator) {
  cells_.clear();
  const char* begin = record.data();
  for (size_t window = 0; window < record.size(); window += kWindowBytes) {
    for (uint64_t ends = FindAll(record.substr(window), separator); ends != 0; ends &= ends - 1) {
      const char* const end = record.data() + window + std::countr_zero(ends);
      cells_.emplace_back(begin, end);
      begin = end + 1;
    }
  }
  cells_.emplace_back(begin, record.data() + record.size());
}

absl::StatusOr<std::string_view> CellSplitter::TakeQuoted(std::string_view& rest, Quoting quoting) {
  const size_t start = unquoted_.size();
  for (size_t at = 1; at < rest.size(); ++at) {
    const char next = at + 1 < rest.size() ? rest[at + 1] : '\0';
    const bool backslash = quoting == Quoting::kBackslash && rest[at] == '\\';
    if (((backslash || rest[at] == '"') && next == '"') || (backslash && next == '\\')) {
      ++at;
    } else if (rest[at] == '"') {
      rest.remove_prefix(at + 1);
      return std::string_view(unquoted_).substr(start);
    }
    unquoted_ += rest[at];
  }
  return BadInput("a quoted cell is never closed; add its closing quote");
}

}  // namespace tensorkeep::data
