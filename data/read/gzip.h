#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string_view>

#include "data/read/input_file.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// By its first bytes. The name counts only for a file that was cut off before those.
absl::StatusOr<bool> IsGzip(const FileView& file);

// Takes the next piece of text, and how many of the file's bytes have been read.
using GunzipSink = absl::FunctionRef<absl::Status(std::string_view text, uint64_t bytes_read)>;

// Gives `sink` the text of all members, in pieces of at most 256 KiB. It is sound only if this
// returns OK, since checksums come last. Damage is INVALID_ARGUMENT, naming the file and the byte.
absl::Status Gunzip(const FileView& file, GunzipSink sink);

}  // namespace tensorkeep::data
