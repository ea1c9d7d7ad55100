#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/push_id.h"
#include "ps/update/commit.h"
#include "ps/update/model_update.h"

namespace tensorkeep::ps {

// The pushes that have been checked and logged, and wait for their commit. A push is known by its
// fingerprint, or without one by its identity. An error changes nothing. Needs its owner's lock.
class PreparedPushes {
 public:
  static constexpr size_t kMaxPushes = 2 * kMaxSlotsPerStep;

  struct Entry {
    Push push;  // Its identity is the last that it may take. Shares its bytes with `update`.
    ModelUpdate update;
    size_t growth = 0;  // The memory that its rows may come to take.
  };

  // Null if there is none.
  const Entry* Find(const Receipt& receipt) const;

  // It must not be there yet.
  absl::Status Add(Entry entry, CommitChange commit);
  void Erase(const Receipt& receipt);
  // Drops those whose last identity `is_used`.
  void Expire(absl::FunctionRef<bool(const PushId&)> is_used);

  std::vector<Receipt> List() const;
  // Whether one of them may yet take a slot that a minibatch is for.
  bool has_rivals() const;
  size_t growth() const { return growth_; }

  // Appends them all, as no checkpoint holds them.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;

 private:
  static uint64_t KeyOf(const Receipt& receipt);

  std::map<uint64_t, Entry> entries_;
  size_t growth_ = 0;
};

}  // namespace tensorkeep::ps
