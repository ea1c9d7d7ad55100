#pragma once

#include <cstdint>
#include <filesystem>

namespace tensorkeep {

// What this process holds that the kernel cannot take back: its resident memory, less mapped files.
uint64_t OwnMemoryBytes();

// Has malloc give its free pages back.
void ReleaseFreeMemory();

// The tightest limit of this process's control groups, or else the machine's memory. `root` is
// where proc and sys are.
uint64_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace tensorkeep
