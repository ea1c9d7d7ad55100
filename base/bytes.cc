#include "base/bytes.h"

#include <algorithm>
#include <cstring>

namespace tensorkeep::base {

Bytes::Bytes(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  Append(Piece{std::as_bytes(std::span(*owner)), owner});
}

Bytes::Bytes(std::span<const std::byte> data, std::shared_ptr<const void> owner) {
  Append(Piece{data, std::move(owner)});
}

void Bytes::Append(const Bytes& other) {
  for (const Piece& piece : other.pieces_) Append(piece);
}

void Bytes::Append(Piece piece) {
  if (piece.data.empty()) return;
  size_ += piece.data.size();
  if (!pieces_.empty()) {
    Piece& last = pieces_.back();
    if (last.owner == piece.owner && last.data.data() + last.data.size() == piece.data.data()) {
      last.data = {last.data.data(), last.data.size() + piece.data.size()};
      return;
    }
  }
  pieces_.push_back(std::move(piece));
}

Bytes Bytes::Slice(size_t offset, size_t size) const {
  BytesReader reader(*this);
  reader.Skip(offset);
  return reader.Take(size);
}

void Bytes::CopyTo(void* out) const { BytesReader(*this).Read(out, size_); }

std::string Bytes::ToString() const {
  std::string text(size_, '\0');
  CopyTo(text.data());
  return text;
}

template <class Visit>
void BytesReader::Consume(size_t size, Visit visit) {
  remaining_ -= size;
  while (size > 0) {
    const Bytes::Piece& piece = rest_.front();
    const size_t count = std::min(size, piece.data.size() - offset_);
    visit(piece.data.subspan(offset_, count), piece.owner);
    size -= count;
    offset_ += count;
    if (offset_ == piece.data.size()) {
      rest_ = rest_.subspan(1);
      offset_ = 0;
    }
  }
}

void BytesReader::Read(void* out, size_t size) {
  auto* next = static_cast<std::byte*>(out);
  Consume(size, [&](std::span<const std::byte> data, const auto& /*owner*/) {
    std::memcpy(next, data.data(), data.size());
    next += data.size();
  });
}

void BytesReader::Skip(size_t size) {
  Consume(size, [](auto /*data*/, const auto& /*owner*/) {});
}

Bytes BytesReader::Take(size_t size) {
  Bytes taken;
  Consume(size, [&](auto data, const auto& owner) { taken.Append(Bytes::Piece{data, owner}); });
  return taken;
}

const std::byte* BytesReader::ViewToPieceEnd(size_t size, std::vector<std::byte>& scratch) {
  if (const auto here = Contiguous(); here.size() == size) {
    Skip(size);
    return here.data();
  }
  scratch.resize(size);
  Read(scratch.data(), size);
  return scratch.data();
}

std::span<const std::byte* const> RowPointers::Find(const Bytes& bytes, size_t row_size,
                                                    size_t first, size_t count) {
  rows_.resize(count);
  straddlers_.clear();
  BytesReader reader(bytes);
  reader.Skip(first * row_size);
  for (size_t done = 0; done < count;) {
    const auto here = reader.Contiguous();
    const size_t whole = std::min(count - done, here.size() / row_size);
    for (size_t i = 0; i < whole; ++i) rows_[done++] = here.data() + (i * row_size);
    reader.Skip(whole * row_size);
    if (whole == 0) rows_[done++] = reader.View(row_size, straddlers_.emplace_back());
  }
  return rows_;
}

}  // namespace tensorkeep::base
