#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/infer/notation.h"
#include "data/infer/schema.h"
#include "tensorkeep/status.h"

// What a column's categories are like, and whether another file has the same ones.
namespace tensorkeep::data {

// A column's first different cells.
class CategorySample {
 public:
  explicit CategorySample(size_t capacity) : capacity_(capacity) {}

  void Add(std::string_view cell) {
    if (!overflowed_) Insert(cell);
  }
  bool overflowed() const { return overflowed_; }

  // Letter case matters in ids such as aB3 and Ab3, and not in words or hexadecimal hashes.
  Spelling ChooseSpelling(bool has_id_name) const;

  // Whether two cells are one fraction but for their zeros, as the versions 3.1 and 3.10 are.
  bool HasVersions() const;

  // Gives the column its closed set, if it has one. It had `cells` that were not missing.
  void FindClosedSet(uint64_t cells, Column& column) const;

 private:
  void Insert(std::string_view cell);

  size_t capacity_;
  absl::flat_hash_set<std::string> cells_;
  bool overflowed_ = false;
};

// Tells whether a column's numbers count things off from 0 or 1, as a data set's user ids do.
class Numbering {
 public:
  explicit Numbering(size_t limit) : limit_(static_cast<double>(limit)) {}

  void Add(double number) {
    if (limit_ > 0) Insert(number);
  }
  bool is_of_ids() const;

 private:
  void Insert(double number);

  double limit_;  // 0 once a number has been out of range.
  std::vector<bool> seen_;
  size_t distinct_ = 0;
};

// Adds a category to a closed set. One that grows too large is closed no more.
void ExtendClosedSet(std::string_view category, Column& column);

// Compares one file's categories with a closed set. A file that has almost none of them may be
// spelled in a way that no rule here knows, and would get wrong scores.
class ClosedSetCheck {
 public:
  bool has_passed() const { return known_ >= kEnoughKnown; }
  void Add(const Column& column, std::string_view category, std::string_view cell,
           const Place& place);
  absl::Status Check(const Column& column, const std::string& name) const;

 private:
  static constexpr uint64_t kEnoughKnown = 1000;

  uint64_t known_ = 0;
  uint64_t unknown_ = 0;
  Sighting first_unknown_;
  Sighting joined_items_;  // Known ones, with a separator that no rule knows.
};

}  // namespace tensorkeep::data
