#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tensorkeep::base {

// An immutable byte string in shared pieces. Copying, appending and cutting move no bytes, so a
// tensor stays in the buffers that the network read it into. Pieces have no alignment.
class Bytes {
 public:
  struct Piece {
    std::span<const std::byte> data;
    std::shared_ptr<const void> owner;
  };

  Bytes() = default;
  explicit Bytes(std::string text);
  Bytes(std::span<const std::byte> data, std::shared_ptr<const void> owner);

  template <class T>
  static Bytes Own(std::vector<T> values) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return {std::as_bytes(std::span(*owner)), owner};
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<const Piece> pieces() const { return pieces_; }  // None is empty.

  void Append(const Bytes& other);
  void Append(Piece piece);

  // The range must lie within size().
  Bytes Slice(size_t offset, size_t size) const;

  // `out` has room for size() bytes.
  void CopyTo(void* out) const;
  std::string ToString() const;

  // Whole elements only.
  template <class T>
  std::vector<T> ToVector() const;

 private:
  absl::InlinedVector<Piece, 1> pieces_;
  size_t size_ = 0;
};

// Walks a Bytes, which must outlive it. No call may ask for more than remaining().
class BytesReader {
 public:
  explicit BytesReader(const Bytes& bytes) : rest_(bytes.pieces()), remaining_(bytes.size()) {}

  size_t remaining() const { return remaining_; }

  void Read(void* out, size_t size);
  void Skip(size_t size);
  Bytes Take(size_t size);

  // The next `size` bytes: in place if they lie in one piece, or else copied to `scratch`.
  const std::byte* View(size_t size, std::vector<std::byte>& scratch) {
    const std::span<const std::byte> here = Contiguous();
    if (size >= here.size()) return ViewToPieceEnd(size, scratch);
    offset_ += size;
    remaining_ -= size;
    return here.data();
  }

  // The unread part of the current piece.
  std::span<const std::byte> Contiguous() const {
    return rest_.empty() ? std::span<const std::byte>() : rest_.front().data.subspan(offset_);
  }

 private:
  const std::byte* ViewToPieceEnd(size_t size, std::vector<std::byte>& scratch);
  template <class Visit>
  void Consume(size_t size, Visit visit);

  std::span<const Bytes::Piece> rest_;
  size_t offset_ = 0;  // Into the first piece, and before its end.
  size_t remaining_;
};

// Finds each row of `row_size` bytes in a Bytes, which must outlive it. Only a row that straddles
// two pieces is copied.
class RowPointers {
 public:
  // Points at rows [first, first + count), until the next call.
  std::span<const std::byte* const> Find(const Bytes& bytes, size_t row_size, size_t first,
                                         size_t count);

 private:
  std::vector<const std::byte*> rows_;
  std::vector<std::vector<std::byte>> straddlers_;
};

template <class T>
std::vector<T> Bytes::ToVector() const {
  std::vector<T> values(size_ / sizeof(T));
  BytesReader(*this).Read(values.data(), values.size() * sizeof(T));
  return values;
}

}  // namespace tensorkeep::base
