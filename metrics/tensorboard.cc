#include "metrics/tensorboard.h"

#include <array>
#include <bit>
#include <string_view>

#include "base/varint.h"

namespace tensorkeep::metrics::tensorboard {
namespace {

// A protobuf field's first byte: its number times 8, plus its wire type.
enum Key : char {
  kEventWallTime = (1 << 3) | 1,
  kEventStep = (2 << 3) | 0,
  kEventFileVersion = (3 << 3) | 2,
  kEventSummary = (5 << 3) | 2,
  kEventSessionLog = (7 << 3) | 2,
  kSessionLogStatus = (1 << 3) | 0,
  kSummaryValue = (1 << 3) | 2,
  kValueTag = (1 << 3) | 2,
  kValueSimpleValue = (2 << 3) | 5,
};
constexpr char kSessionStart = 1;

template <class T>
std::string LittleEndian(T value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string Delimited(Key key, std::string_view bytes) {
  std::string field(1, key);
  base::AppendVarint(bytes.size(), field);
  return field.append(bytes);
}

// CRC-32C, rotated and offset as TFRecord asks. Events are too small to want a table.
std::string MaskedCrc(std::string_view bytes) {
  constexpr uint32_t kPolynomial = 0x82f63b78;
  constexpr uint32_t kMaskOffset = 0xa282ead8;
  uint32_t crc = ~uint32_t{0};
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kPolynomial);
  }
  return LittleEndian(std::rotr(~crc, 15) + kMaskOffset);
}

std::string Event(absl::Time time, int64_t step, const std::string& content) {
  std::string event(1, kEventWallTime);
  event += LittleEndian(absl::ToDoubleSeconds(time - absl::UnixEpoch()));
  event.push_back(kEventStep);
  base::AppendVarint(static_cast<uint64_t>(step), event);
  event += content;
  const std::string length = LittleEndian(uint64_t{event.size()});
  return length + MaskedCrc(length) + event + MaskedCrc(event);
}

}  // namespace

std::string FileStart(absl::Time time) {
  return Event(time, 0, Delimited(kEventFileVersion, "brain.Event:2")) +
         Event(time, 0, Delimited(kEventSessionLog, std::string{kSessionLogStatus, kSessionStart}));
}

std::string ScalarsEvent(absl::Time time, int64_t step,
                         std::span<const std::pair<std::string, float>> scalars) {
  std::string summary;
  for (const auto& [tag, scalar] : scalars) {
    std::string value = Delimited(kValueTag, tag);
    value.push_back(kValueSimpleValue);
    value += LittleEndian(scalar);
    summary += Delimited(kSummaryValue, value);
  }
  return Event(time, step, Delimited(kEventSummary, summary));
}

}  // namespace tensorkeep::metrics::tensorboard
