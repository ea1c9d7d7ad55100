#include "data/text/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <string>

#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

// bgzip's members have an extra field named BC.
absl::StatusOr<bool> IsBgzipMember(const FileView& file, uint64_t offset) {
  TK_ASSIGN_OR_RETURN(const std::string header, file.Peek(offset, 14));
  return header.starts_with("\x1f\x8b\x08\x04") && header.ends_with("BC");
}

// Gives a sink the text of all of a gzip file's members. The text is sound only if Run() returns
// OK, since checksums come last.
class Inflater {
 public:
  Inflater(const FileView& file, TextSink sink) : file_(file), sink_(sink) { EmptyText(); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&zlib_); }

  absl::Status Run() {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&zlib_, kGzipOnly + MAX_WBITS) != Z_OK) return OutOfMemory();
    uint64_t last_member = 0;
    do {
      last_member = position();
      TK_RETURN_IF_ERROR(InflateMember());
      TK_RETURN_IF_ERROR(FindNextMember());
    } while (position() < file_.size());
    // bgzip writes whole members, so only the empty one that closes its files shows that it ended.
    TK_ASSIGN_OR_RETURN(const bool is_bgzip, IsBgzipMember(file_, last_member));
    if (is_bgzip && zlib_.total_out > 0) return CutShort();
    return PassOnText();
  }

 private:
  uint64_t position() const { return loaded_ - zlib_.avail_in; }

  // Leaves no input only at the file's end.
  absl::Status Load() {
    if (zlib_.avail_in > 0) return absl::OkStatus();
    packed_.resize(std::min<uint64_t>(kPackedPieceBytes, file_.size() - loaded_));
    TK_RETURN_IF_ERROR(file_.ReadAt(loaded_, packed_));
    loaded_ += packed_.size();
    zlib_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    zlib_.avail_in = static_cast<uInt>(packed_.size());
    return absl::OkStatus();
  }

  absl::Status InflateMember() {
    inflateReset(&zlib_);
    while (true) {
      TK_RETURN_IF_ERROR(Load());
      if (zlib_.avail_out == 0) TK_RETURN_IF_ERROR(PassOnText());
      const int result = inflate(&zlib_, Z_NO_FLUSH);
      if (result == Z_OK) continue;
      if (result == Z_STREAM_END) return absl::OkStatus();
      if (result == Z_BUF_ERROR) return CutShort();  // It had room to write, so it lacked input.
      if (result == Z_MEM_ERROR) return OutOfMemory();
      return BadInput("%s: the gzip data is damaged at or before byte %d (%s); copy the file again",
                      file_.path(), position(), zlib_.msg != nullptr ? zlib_.msg : "invalid");
    }
  }

  // Zeros are padding, which tapes and `dd` leave. Anything else may be records that would be lost.
  absl::Status FindNextMember() {
    for (; position() < file_.size(); ++zlib_.next_in, --zlib_.avail_in) {
      TK_RETURN_IF_ERROR(Load());
      if (*zlib_.next_in == kGzipMagic[0]) break;
      if (*zlib_.next_in == 0) continue;
      return BadInput(
          "%s: after byte %d the file is no longer gzip; remove the rest, or compress it too",
          file_.path(), position());
    }
    return absl::OkStatus();
  }

  absl::Status PassOnText() {
    const std::string_view text(text_.data(), text_.size() - zlib_.avail_out);
    EmptyText();
    return sink_(text, position());
  }

  void EmptyText() {
    zlib_.next_out = reinterpret_cast<Bytef*>(text_.data());
    zlib_.avail_out = static_cast<uInt>(text_.size());
  }

  absl::Status CutShort() const {
    return BadInput(
        "%s: the gzip data is cut short at byte %d; wait until the file is written, or copy it "
        "again",
        file_.path(), file_.size());
  }

  absl::Status OutOfMemory() const {
    return absl::ResourceExhaustedError(absl::StrFormat("no memory to unpack %s", file_.path()));
  }

  FileView file_;
  TextSink sink_;
  z_stream zlib_{};
  uint64_t loaded_ = 0;  // The end of `packed_` in the file.
  std::string packed_;
  std::string text_ = std::string(kTextPieceBytes, '\0');
};

}  // namespace

bool IsGzip(std::string_view start, std::string_view path) {
  return start.starts_with(kGzipMagic) || (kGzipMagic.starts_with(start) && path.ends_with(".gz"));
}

absl::Status Gunzip(const FileView& file, TextSink sink) { return Inflater(file, sink).Run(); }

}  // namespace tensorkeep::data
