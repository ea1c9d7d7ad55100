#pragma once

#include <cstdint>
#include <filesystem>

namespace tensorkeep::ps {

// What this process holds that the kernel cannot take back: its resident memory, less mapped files.
uint64_t OwnMemoryBytes();

// How much of `budget` is spent: the process's own memory, or more if less than the rest can still
// be mapped.
uint64_t MemoryUsedOf(uint64_t budget);

// The lower of `ulimit -d` and `ulimit -v`, which count what is mapped, whether it is used or not.
uint64_t MappingLimit();

// Keeps what malloc and the threads' stacks hold in reserve small beside `budget`. Call it before
// starting threads.
void FitReservesTo(uint64_t budget);

// Has malloc give its free pages back.
void ReleaseFreeMemory();

// The tightest limit of this process's control groups, or else the machine's memory. `root` is
// where proc and sys are.
uint64_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace tensorkeep::ps
