#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/operation.h"
#include "core/push_id.h"
#include "ps/table/catalog.h"
#include "ps/update/commit.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Creates a catalog's tensors so that the same declaration wins on every shard. Initial values are
// first staged on all shards under a fingerprint; shard 0 then picks a fingerprint, and any client
// can pass its pick on. An error changes nothing. Needs its owner's lock.
class Declarations {
 public:
  // May replace a new tensor's initial values, and says whether it did.
  using Fill = std::function<absl::StatusOr<bool>(TensorStore&)>;

  explicit Declarations(Catalog& catalog) : catalog_(catalog) {}

  // Does nothing if the tensor exists.
  absl::Status Stage(uint64_t fingerprint, std::vector<Operation> values, CommitChange commit);

  // Returns the winning fingerprint, or nothing if the tensor is new and its values are not staged.
  // Fingerprint 0 means the spec's initializer.
  absl::StatusOr<std::optional<uint64_t>> Declare(const TensorSpec& spec, uint64_t fingerprint,
                                                  CommitChange commit);

  // The same from a log. A new tensor is filled exactly if it was the first time.
  absl::Status Replay(const checkpoint::TensorDeclared& declared, CommitChange commit);
  void Replay(const checkpoint::RatesOpen& open) {
    open_rates_ = {open.tensors.begin(), open.tensors.end()};
  }

  // Says that every shard has this tensor, so that every later checkpoint will.
  void Confirm(const std::string& name, Generation generation);

  // When the table is dropped.
  void Forget(const std::string& name);

  // Appends what a checkpoint may not hold: tensors that are not confirmed, with their initial
  // values; staged values; and which rates are open.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;

  // Adds a restored tensor. If `rate_may_change`, its first declaration sets its learning rate.
  void Adopt(SharedStore store, bool rate_may_change);
  bool RateMayChange(const std::string& name) const { return open_rates_.contains(name); }

  // From now on `fill` is given each new tensor, unless one of its name has been dropped.
  void FillNewTensors(Fill fill) { fill_ = std::move(fill); }

 private:
  struct Staged {
    std::vector<Operation> values;
    size_t bytes;
  };

  struct Unconfirmed {
    checkpoint::TensorDeclared declared;
    std::vector<Operation> values;
  };

  absl::Status CheckAgainstExisting(const TensorSpec& spec, CommitChange commit);
  // False if the values are not staged.
  absl::StatusOr<bool> Create(checkpoint::TensorDeclared declared, const Fill& fill,
                              CommitChange commit);
  void DropStaged(const std::string& name);

  Catalog& catalog_;
  Fill fill_;
  std::set<std::string> open_rates_;
  std::map<std::string, uint64_t> winners_;
  std::map<std::string, Unconfirmed> unconfirmed_;
  std::map<std::string, std::map<uint64_t, Staged>> staged_;
  size_t staged_bytes_ = 0;
};

}  // namespace tensorkeep::ps
