#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>

// Numbers as people read them.
namespace tensorkeep::cli {

std::string Grouped(int64_t count);                    // "32,561"
std::string Counted(int64_t count, const char* noun);  // "1 shard" or "2 shards"
std::string Abbreviated(double amount);                // "1.25M"
std::string ByteSize(uint64_t bytes);                  // "1.25 MB"
std::string Brief(absl::Duration duration);            // "3.2s", "4m05s" or "2h30m"

}  // namespace tensorkeep::cli
