#include "rpc/local/frames.h"

#include <absl/strings/str_cat.h>

#include "core/operation.h"

namespace tensorkeep::rpc {

Frame Frame::Of(Kind kind, int64_t number, const std::string& text) {
  return {kind,
          base::Bytes(std::string(reinterpret_cast<const char*>(&number), sizeof(number)) + text)};
}

absl::StatusOr<std::pair<int64_t, std::string>> Frame::NumberAndText() const {
  int64_t number = 0;
  if (payload.size() < sizeof(number)) return absl::InternalError("a frame is too short");
  base::BytesReader reader(payload);
  reader.Read(&number, sizeof(number));
  return std::pair(number, reader.Take(reader.remaining()).ToString());
}

void Frame::AppendTo(base::Bytes& stream) const {
  const auto header = std::make_shared<const Header>(Header{kind, payload.size()});
  stream.Append(base::Bytes::Piece{std::as_bytes(std::span(header.get(), 1)), header});
  stream.Append(payload);
}

bool WriteSome(SharedPipe& pipe, base::BytesReader& stream) {
  while (const size_t count = pipe.Write(stream.Contiguous())) stream.Skip(count);
  return stream.remaining() == 0;
}

absl::StatusOr<std::optional<Frame>> FrameReader::ReadSome(SharedPipe& pipe) {
  header_bytes_ += pipe.Read(std::as_writable_bytes(std::span(&header_, 1)).subspan(header_bytes_));
  if (header_bytes_ < sizeof(header_)) return std::nullopt;
  if (header_.size > kMaxMessageBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a message of ", header_.size, " bytes is larger than the limit of ", kMaxMessageBytes));
  }
  if (!payload_) payload_ = std::make_unique_for_overwrite<std::byte[]>(header_.size);
  const std::span payload(payload_.get(), header_.size);
  payload_bytes_ += pipe.Read(payload.subspan(payload_bytes_));
  if (payload_bytes_ < payload.size()) return std::nullopt;
  header_bytes_ = payload_bytes_ = 0;
  return Frame{header_.kind, {payload, std::move(payload_)}};
}

}  // namespace tensorkeep::rpc
