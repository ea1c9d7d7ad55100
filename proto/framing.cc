#include "proto/framing.h"

#include <cstdint>
#include <optional>
#include <string>

#include "base/varint.h"

namespace tensorkeep::proto {
namespace {

constexpr uint64_t kBlocksField = 15;
constexpr uint64_t kIdsField = v1::Block::kIdsFieldNumber;
constexpr uint64_t kValuesField = v1::Block::kValuesFieldNumber;

// An empty block is 2 bytes on the wire and over 100 in memory.
constexpr size_t kMaxBlocks = 1 << 16;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::string FieldPrefix(uint64_t field, size_t size) {
  std::string prefix;
  base::AppendVarint((field << 3) | kDelimited, prefix);
  base::AppendVarint(size, prefix);
  return prefix;
}

// Joins small runs of bytes, since each piece costs an allocation and an iovec.
class MessageWriter {
 public:
  void Write(const std::string& text) { pending_ += text; }

  void Write(const base::Bytes& bytes) {
    constexpr size_t kWorthSharing = 1024;
    if (bytes.size() < kWorthSharing) {
      pending_ += bytes.ToString();
      return;
    }
    Flush();
    message_.Append(bytes);
  }

  base::Bytes Finish() && {
    Flush();
    return std::move(message_);
  }

 private:
  void Flush() { message_.Append(base::Bytes(std::exchange(pending_, {}))); }

  base::Bytes message_;
  std::string pending_;
};

// Protobuf gives a tag or a size 32 bits, and so five bytes at most.
std::optional<uint64_t> ReadVarint(base::BytesReader& reader, int bits = 32) {
  return base::ReadVarint(bits, [&](uint8_t& byte) {
    if (reader.remaining() == 0) return false;
    reader.Read(&byte, 1);
    return true;
  });
}

// Reads up to a field's payload, and returns its size. A varint has none.
std::optional<uint64_t> ReadPayloadSize(base::BytesReader& reader, uint64_t tag) {
  switch (tag & 7) {
    case kVarint:
      return ReadVarint(reader, 64) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kFixed32:
      return 4;
    case kDelimited:
      return ReadVarint(reader);
    default:
      return std::nullopt;
  }
}

// Offers each length-delimited field to `take(number, payload)`, and parses those that it declines,
// with all other fields, into `rest`.
template <class Take>
bool SplitFields(const base::Bytes& message, google::protobuf::MessageLite& rest, Take take) {
  std::string rest_bytes;
  for (base::BytesReader reader(message); reader.remaining() > 0;) {
    base::BytesReader field_start = reader;
    const std::optional<uint64_t> tag = ReadVarint(reader);
    if (!tag) return false;
    const std::optional<uint64_t> size = ReadPayloadSize(reader, *tag);
    if (!size || *size > reader.remaining()) return false;
    base::Bytes payload = reader.Take(*size);
    // Protobuf drops a tag's higher bits, and must not find in `rest` a field that was to be taken.
    if ((*tag & 7) == kDelimited && take(static_cast<uint32_t>(*tag) >> 3, payload)) continue;
    const size_t field_size = field_start.remaining() - reader.remaining();
    rest_bytes.resize(rest_bytes.size() + field_size);
    field_start.Read(rest_bytes.data() + rest_bytes.size() - field_size, field_size);
  }
  return rest.ParseFromString(rest_bytes);
}

bool ParseBlock(const base::Bytes& bytes, WireBlock& block) {
  return SplitFields(bytes, block.header, [&](uint64_t field, base::Bytes& payload) {
    if (field != kIdsField && field != kValuesField) return false;
    (field == kIdsField ? block.ids : block.values) = std::move(payload);
    return true;
  });
}

}  // namespace

base::Bytes Frame(const google::protobuf::MessageLite& head, std::span<const WireBlock> blocks) {
  MessageWriter writer;
  writer.Write(head.SerializeAsString());
  for (const WireBlock& block : blocks) {
    const std::string before_ids =
        block.header.SerializeAsString() + FieldPrefix(kIdsField, block.ids.size());
    const std::string before_values = FieldPrefix(kValuesField, block.values.size());
    writer.Write(FieldPrefix(kBlocksField, before_ids.size() + block.ids.size() +
                                               before_values.size() + block.values.size()));
    writer.Write(before_ids);
    writer.Write(block.ids);
    writer.Write(before_values);
    writer.Write(block.values);
  }
  return std::move(writer).Finish();
}

absl::StatusOr<std::vector<WireBlock>> Unframe(const base::Bytes& message,
                                               google::protobuf::MessageLite& head) {
  std::vector<WireBlock> blocks;
  size_t block_count = 0;
  bool blocks_valid = true;
  const bool head_valid =
      SplitFields(message, head, [&](uint64_t field, const base::Bytes& payload) {
        if (field != kBlocksField) return false;
        if (++block_count <= kMaxBlocks) blocks_valid &= ParseBlock(payload, blocks.emplace_back());
        return true;
      });
  if (!head_valid || !blocks_valid) {
    return absl::InvalidArgumentError(absl::StrCat("not a valid ", head.GetTypeName()));
  }
  if (block_count > kMaxBlocks) {
    return absl::InvalidArgumentError(
        absl::StrCat("a message has ", block_count, " blocks; the limit is ", kMaxBlocks));
  }
  return blocks;
}

}  // namespace tensorkeep::proto
