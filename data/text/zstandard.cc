#include "data/text/zstandard.h"

#include <zstd.h>

#include <memory>
#include <string>
#include <utility>

#include "data/read/format.h"

namespace tensorkeep::data {

bool IsZstd(std::string_view start, std::string_view path) {
  constexpr std::string_view kMagic = "\x28\xb5\x2f\xfd";
  constexpr std::string_view kSkippableMagic = "\x50\x2a\x4d\x18";  // As pzstd begins.
  return start.starts_with(kMagic) || start.starts_with(kSkippableMagic) ||
         (kMagic.starts_with(start) && path.ends_with(".zst"));
}

absl::Status Unzstd(const FileView& file, TextSink sink) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!zstd) return absl::ResourceExhaustedError(absl::StrFormat("no memory for %s", file.path()));
  std::string text(kTextPieceBytes, '\0');
  ZSTD_outBuffer out = {text.data(), text.size(), 0};
  size_t wanted = 1;  // 0 between frames.
  for (uint64_t offset = 0; offset < file.size(); offset += kPackedPieceBytes) {
    TK_ASSIGN_OR_RETURN(const std::string packed, file.Peek(offset, kPackedPieceBytes));
    // It keeps a frame's last byte unread until all of the frame's text is out.
    for (ZSTD_inBuffer in = {packed.data(), packed.size(), 0}; in.pos < in.size;) {
      if (out.pos == out.size) {
        TK_RETURN_IF_ERROR(sink({text.data(), std::exchange(out.pos, 0)}, offset + in.pos));
      }
      wanted = ZSTD_decompressStream(zstd.get(), &out, &in);
      if (ZSTD_isError(wanted) == 0) continue;
      return BadInput("%s: the zstd data cannot be read after byte %d (%s); try it with unzstd",
                      file.path(), offset + in.pos, ZSTD_getErrorName(wanted));
    }
  }
  if (wanted == 0) return sink({text.data(), out.pos}, file.size());
  return BadInput(
      "%s: the zstd data is cut short at byte %d; wait until the file is written, or copy it again",
      file.path(), file.size());
}

}  // namespace tensorkeep::data
