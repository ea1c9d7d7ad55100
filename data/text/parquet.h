#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string_view>

#include "base/descriptor.h"
#include "data/read/input_file.h"
#include "data/text/sink.h"

namespace tensorkeep::data {

// Goes by a file's first bytes. The name counts only for a file that was cut off before those.
bool IsParquet(std::string_view start, std::string_view path);

// Turns Parquet files into CSV with a header, through Apache Arrow's reader in a Python process
// that runs kParquetScript. For one thread at a time.
class ParquetConverter {
 public:
  static absl::StatusOr<std::unique_ptr<ParquetConverter>> Start();
  ParquetConverter(const ParquetConverter&) = delete;
  ParquetConverter& operator=(const ParquetConverter&) = delete;
  ~ParquetConverter();

  // After an error the converter is unusable.
  absl::Status Convert(const FileView& file, TextSink sink);

 private:
  ParquetConverter(pid_t pid, base::UniqueDescriptor socket);

  bool Receive(std::span<char> out) const;

  const pid_t pid_;
  const base::UniqueDescriptor socket_;
};

// The text of python/tensorkeep/_parquet_to_csv.py, from the build.
extern const char* const kParquetScript;

}  // namespace tensorkeep::data
