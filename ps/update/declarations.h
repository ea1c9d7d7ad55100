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
#include "ps/model/catalog.h"
#include "ps/update/journal.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Creates a catalog's tensors so that the same declaration wins on every shard. Initial values are
// first uploaded to all shards under a fingerprint; shard 0 then picks a fingerprint, and any
// client can pass its pick on. An error changes nothing. Needs the update order.
class Declarations {
 public:
  // May replace a new tensor's initial values, and says whether it did.
  using Fill = std::function<absl::StatusOr<bool>(LocalTensor&)>;

  Declarations(Catalog& catalog, Journal& journal) : catalog_(catalog), journal_(journal) {}

  // Keeps a dense tensor's initial values for a declaration. Does nothing if the tensor exists.
  absl::Status Upload(uint64_t fingerprint, std::vector<Operation> values);

  // Returns the winning fingerprint, or nothing if the tensor is new and its values are not
  // uploaded. Fingerprint 0 means the spec's initializer.
  absl::StatusOr<std::optional<uint64_t>> Declare(const TensorSpec& spec, uint64_t fingerprint);

  // Repeats a logged declaration. A new tensor is filled exactly if it was filled the first time.
  absl::Status Replay(const checkpoint::TensorDeclared& declared);
  void Replay(const checkpoint::RatesOpen& open) {
    open_rates_ = {open.tensors.begin(), open.tensors.end()};
  }

  // Says that every shard has this tensor, so that every later checkpoint will.
  void Confirm(const std::string& name, Generation generation);

  // Call it when the table is dropped.
  void Forget(const std::string& name);

  // Appends what a checkpoint may not hold: tensors that are not confirmed, with their initial
  // values; uploaded values; and which rates are open.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;

  // Adds a restored tensor. If `rate_may_change`, its first declaration sets its learning rate.
  void Adopt(TensorPtr tensor, bool rate_may_change);
  bool RateMayChange(const std::string& name) const { return open_rates_.contains(name); }

  // From now on `fill` is given each new tensor, unless one of its name has been dropped.
  void FillNewTensors(Fill fill) { fill_ = std::move(fill); }

 private:
  struct Uploaded {
    std::vector<Operation> values;
    size_t bytes;
  };

  struct Unconfirmed {
    checkpoint::TensorDeclared declared;
    std::vector<Operation> values;
  };

  absl::Status CheckAgainstExisting(const TensorSpec& spec);
  // False if the values are not uploaded.
  absl::StatusOr<bool> Create(checkpoint::TensorDeclared declared, const Fill& fill);
  void DropUploads(const std::string& name);

  Catalog& catalog_;
  Journal& journal_;
  Fill fill_;
  std::set<std::string> open_rates_;
  std::map<std::string, uint64_t> winners_;
  std::map<std::string, Unconfirmed> unconfirmed_;
  std::map<std::string, std::map<uint64_t, Uploaded>> uploaded_;
  size_t uploaded_bytes_ = 0;
};

}  // namespace tensorkeep::ps
