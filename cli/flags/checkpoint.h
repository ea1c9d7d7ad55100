#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cli/flags/flags.h"

namespace tensorkeep::cli {

// Versions are as the user wrote them: a number, a tag, or empty.
struct CheckpointToolFlags {
  enum class Tool : uint8_t { kList, kInspect, kVerify, kDiff, kTag, kRestore, kExport };

  Tool tool = Tool::kList;
  std::string job_dir;
  std::string checkpoint_dir;  // At least one of the two is given.
  bool json = false;
  std::string version;
  std::string since;  // diff, export.

  bool digest = false;  // inspect.
  bool all = false;     // verify.

  std::string tag;
  bool remove_tag = false;
  bool move_tag = false;

  // restore.
  std::string to;
  std::optional<int32_t> shard_count;

  // export.
  std::string output;
  std::vector<std::string> tensors;
  std::optional<uint64_t> max_file_size;
};

using CheckpointCommand = std::variant<TextToPrint, UsageError, CheckpointToolFlags>;

CheckpointCommand ParseCheckpointFlags(std::span<const std::string> arguments);

// "4096", "500MB", "1.5G" or "2GiB". Nothing for any other text, or for less than a byte.
std::optional<uint64_t> ParseByteSize(const std::string& text);

}  // namespace tensorkeep::cli
