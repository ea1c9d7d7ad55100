#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/push_id.h"
#include "ps/model/model_update.h"
#include "ps/update/journal.h"

namespace tensorkeep::ps {

// The pushes that have been checked and logged, and wait for their commit. A push is known by its
// fingerprint, or without one by its identity. An error changes nothing. Needs the update order.
class PreparedPushes {
 public:
  static constexpr size_t kMaxPushes = 2 * kMaxSlotsPerStep;

  struct Entry {
    Push push;  // Its identity is the last that it may take. Shares its bytes with `update`.
    ModelUpdate update;
    size_t growth = 0;  // The memory that its rows may come to take.
  };

  explicit PreparedPushes(Journal& journal) : journal_(journal) {}

  // Null if there is none.
  const Entry* Find(const Receipt& receipt) const;

  // The push must not be there yet.
  absl::Status Add(Entry entry);
  void Erase(const Receipt& receipt);
  // Drops the pushes whose last identity `is_used`.
  void Expire(absl::FunctionRef<bool(const PushId&)> is_used);

  std::vector<Receipt> List() const;
  // Whether a prepared push may yet take a slot that a minibatch is for.
  bool has_rivals() const;
  size_t growth() const { return growth_; }

  // Appends a record for each push, as no checkpoint holds them.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;

 private:
  static uint64_t KeyOf(const Receipt& receipt);

  Journal& journal_;
  std::map<uint64_t, Entry> entries_;
  size_t growth_ = 0;
};

}  // namespace tensorkeep::ps
