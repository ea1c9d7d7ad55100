#pragma once

#include <cstddef>
#include <cstdint>

// These bound the readers' memory, whatever a file holds. docs/data.md states them.
namespace tensorkeep::data {

inline constexpr size_t kMaxRecordBytes = size_t{8} << 20;
inline constexpr size_t kMaxColumns = 16384;
inline constexpr uint32_t kMaxFields = 4096;  // In libFFM.
inline constexpr size_t kMaxFeaturesPerRecord = size_t{1} << 18;
inline constexpr size_t kMaxFeaturesPerBatch = size_t{1} << 26;

// A worker gets the lists of training and evaluation files, and the encoding, in one message.
inline constexpr size_t kMaxSourceBytes = size_t{20} << 20;

}  // namespace tensorkeep::data
