#pragma once

#include <string_view>

#include "data/read/input_file.h"
#include "data/text/sink.h"

namespace tensorkeep::data {

// Goes by a file's first bytes. The name counts only for a file that was cut off before those.
bool IsGzip(std::string_view start, std::string_view path);

// Damage is INVALID_ARGUMENT, naming the file and the byte.
absl::Status Gunzip(const FileView& file, TextSink sink);

}  // namespace tensorkeep::data
