#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "data/infer/categories.h"
#include "data/infer/names.h"
#include "data/infer/schema.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Learns whether a column's cells are lists, and how to part their items.
class ListSurvey {
 public:
  // Only so many of a column's first cells are looked into for lists, which keeps the scan quick.
  static constexpr uint64_t kFirstCells = 10'000;

  ListSurvey(NameHint hint, size_t sample_capacity) : hint_(hint), words_(sample_capacity) {}

  // Each takes those of the first cells that have a kListByte: AddPhrase only the ones that are no
  // number or time, and AddSeparators all.
  void AddPhrase(std::string_view cell);
  void AddSeparators(std::string_view cell);
  // Takes every cell. `is_list` if the user has said so.
  void AddItems(std::string_view cell, bool is_list) {
    if ((is_list || lists_ + separated_ > 0) && !words_.overflowed()) SampleWords(cell);
  }

  // Of a column with so many `cells`, which are otherwise mostly numbers or not.
  bool is_list(uint64_t cells, bool is_numeric) const;

  // Sets a list column's coding. Refuses one that would be misused, calling it `name`.
  absl::Status Finish(const std::string& name, Column& column) const;

 private:
  void SampleWords(std::string_view cell);

  const NameHint hint_;
  uint64_t lists_ = 0;
  uint64_t vectors_ = 0;      // Lists of quantities.
  uint64_t separated_ = 0;    // Cells with something other than a space between items.
  uint64_t spaced_ = 0;       // Other cells with a space.
  bool has_phrases_ = false;  // As items that are separated or quoted.
  CategorySample words_;      // Of the items, once a cell has been a list.
  uint64_t word_count_ = 0;
};

}  // namespace tensorkeep::data
