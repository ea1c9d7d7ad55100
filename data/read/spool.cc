#include "data/read/spool.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/descriptor.h"
#include "base/system.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr size_t kPackedPieceBytes = size_t{64} << 10;
constexpr size_t kTextPieceBytes = size_t{256} << 10;

// bgzip's members have an extra field named BC.
absl::StatusOr<bool> IsBgzipMember(const FileView& file, uint64_t offset) {
  TK_ASSIGN_OR_RETURN(const std::string header, file.Peek(offset, 14));
  return header.starts_with("\x1f\x8b\x08\x04") && header.ends_with("BC");
}

// Takes the next piece of text, and how many of the file's bytes have been read.
using GunzipSink = absl::FunctionRef<absl::Status(std::string_view text, uint64_t bytes_read)>;

// Gives a sink the text of all of a gzip file's members. The text is sound only if Run() returns
// OK, since checksums come last.
class Inflater {
 public:
  Inflater(const FileView& file, GunzipSink sink) : file_(file), sink_(sink) { EmptyText(); }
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
  GunzipSink sink_;
  z_stream zlib_{};
  uint64_t loaded_ = 0;  // The end of `packed_` in the file.
  std::string packed_;
  std::string text_ = std::string(kTextPieceBytes, '\0');
};

std::string SpoolFolder() {
  const char* const given = std::getenv("TMPDIR");
  if (given != nullptr && *given != '\0') return given;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

absl::Status CannotSpool(std::string_view cause) {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot unpack to %s: %s; set TMPDIR to a folder with room for the text, or gunzip the data",
      SpoolFolder(), cause));
}

// The job's logs and checkpoints may be on the same disk, so a tenth of its room is left to them.
absl::Status CheckRoom(int descriptor, uint64_t size) {
  struct statvfs disk {};
  if (fstatvfs(descriptor, &disk) != 0 || disk.f_blocks == 0) return absl::OkStatus();  // Unknown.
  if (disk.f_bavail * disk.f_frsize >= size / 9) return absl::OkStatus();
  return CannotSpool(absl::StrFormat("its disk is nearly full after %d MiB", size >> 20));
}

bool HasLineBreak(std::string_view text) {
  return text.find('\n') != std::string_view::npos || text.find('\r') != std::string_view::npos;
}

}  // namespace

absl::StatusOr<bool> IsGzip(const FileView& file) {
  TK_ASSIGN_OR_RETURN(const std::string start, file.Peek(0, kGzipMagic.size()));
  return start == kGzipMagic || (kGzipMagic.starts_with(start) && file.path().ends_with(".gz"));
}

absl::StatusOr<Spool> Spool::Create() {
  std::string path = SpoolFolder() + "/tensorkeep-unpacked-XXXXXX";
  base::UniqueDescriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file.get() < 0 || unlink(path.c_str()) != 0) return CannotSpool(base::LastSystemError());
  Spool spool(std::move(file), base::RandomId());
  TK_RETURN_IF_ERROR(spool.Write({reinterpret_cast<const char*>(&spool.id_), sizeof(spool.id_)}));
  return spool;
}

std::optional<Spool> Spool::Borrow(const SpoolAddress& address) {
  const std::string path = absl::StrFormat("/proc/%d/fd/%d", address.pid, address.descriptor);
  // Opening a pipe or a device has effects, so only what could be a spool is opened.
  struct stat info {};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  base::UniqueDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  uint64_t id = 0;
  const bool has_id =
      file.get() >= 0 && pread(file.get(), &id, sizeof(id), 0) == ssize_t{sizeof(id)};
  if (!has_id || id != address.id) return std::nullopt;
  return Spool(std::move(file), id);
}

absl::StatusOr<FileExtent> Spool::Unpack(const FileView& file,
                                         absl::FunctionRef<absl::Status(uint64_t)> progress) {
  const uint64_t begin = written_;
  uint64_t unbroken = 0;
  const auto append = [&](std::string_view text, uint64_t bytes_read) -> absl::Status {
    // The scan would refuse such a line too, but only after all of a bomb was on the disk.
    unbroken = HasLineBreak(text) ? 0 : unbroken + text.size();
    if (unbroken > kMaxRecordBytes) {
      return BadInput(
          "%s: at byte %d of its text a line is longer than %d MiB; put each record on a line of "
          "its own",
          file.path(), written_ - begin, kMaxRecordBytes >> 20);
    }
    TK_RETURN_IF_ERROR(WithContext(Write(text), std::string(file.path())));
    return progress(bytes_read);
  };
  TK_RETURN_IF_ERROR(Inflater(file, append).Run());
  return FileExtent{.offset = begin, .size = written_ - begin};
}

absl::Status Spool::Write(std::string_view bytes) {
  TK_RETURN_IF_ERROR(CheckRoom(file_.get(), written_));
  if (!base::WriteAll(file_.get(), bytes)) return CannotSpool(base::LastSystemError());
  written_ += bytes.size();
  return absl::OkStatus();
}

}  // namespace tensorkeep::data
