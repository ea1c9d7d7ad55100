#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/version.h"

namespace tensorkeep {

namespace client {
class PullCalls;
class PushEncoder;
}  // namespace client

// A preset is an assignment that comes before the update's optimizer step.
enum class OperationKind : uint8_t { kGradient, kAssign, kDelete, kPreset };

// A tensor that exists on every shard, for use with the client that declared it. Cheap to copy.
class Tensor {
 public:
  const TensorSpec& spec() const { return *spec_; }
  Generation generation() const { return generation_; }

 private:
  friend class Client;
  friend class client::PushEncoder;
  Tensor(TensorSpec spec, uint64_t client)
      : spec_(std::make_shared<const TensorSpec>(std::move(spec))), client_(client) {}

  std::shared_ptr<const TensorSpec> spec_;
  uint64_t client_;  // Another client's tensor may belong to another job.
  Generation generation_ = 0;
};

// A local copy of a dense tensor. A pull transfers only the parts that changed since it was last
// pulled.
class DenseCopy {
 public:
  explicit DenseCopy(Tensor tensor)
      : tensor_(std::move(tensor)), values_(tensor_.spec().elements()) {}

  const Tensor& tensor() const { return tensor_; }
  std::span<const float> values() const { return values_; }

 private:
  friend class client::PullCalls;

  Tensor tensor_;
  std::vector<float> values_;
  std::vector<uint64_t> stamps_;  // By slice: the shard's name for the state that is held. 0: none.
};

// A batch of a table's ids, cut into bags as for torch.nn.EmbeddingBag. Ids may repeat.
struct Bags {
  enum class Pooling : uint8_t { kSum, kMean };

  std::span<const int64_t> ids;
  // Where each bag starts in `ids`: from 0, and never falling. The last ends with them.
  std::span<const int64_t> offsets;
  Pooling pooling = Pooling::kSum;
};

// What one pull reads. It refers to the caller's memory until the pull ends.
class Reads {
 public:
  // Fills `out` with one row for each id. Ids may repeat.
  Reads& Rows(Tensor table, std::span<const int64_t> ids, std::span<float> out) {
    rows_.push_back({std::move(table), ids, out});
    return *this;
  }

  // Fills `out` with one row for each bag; an empty bag's is zeros. In async mode the shards pool,
  // if that moves fewer bytes. In sync mode a sum must not depend on the sharding, so they do not.
  Reads& Pooled(Tensor table, Bags bags, std::span<float> out) {
    pooled_.push_back({std::move(table), bags, out});
    return *this;
  }

  Reads& Dense(DenseCopy& copy) {
    dense_.push_back(&copy);
    return *this;
  }

  // Tables' rows travel rounded to this. Dense tensors are always exact.
  Reads& Transfer(Precision precision) {
    transfer_ = precision;
    return *this;
  }

 private:
  friend class client::PullCalls;
  struct RowRead {
    Tensor table;
    std::span<const int64_t> ids;
    std::span<float> out;
  };

  struct PooledRead {
    Tensor table;
    Bags bags;
    std::span<float> out;
  };

  std::vector<RowRead> rows_;
  std::vector<PooledRead> pooled_;
  std::vector<DenseCopy*> dense_;
  Precision transfer_ = Precision::kFloat32;
};

// What one push changes. It refers to the caller's memory until Push or PushAsync returns.
//
// Within a tensor, all gradients are summed and applied as one optimizer step. Assignments and
// deletions follow, in the order given.
class Update {
 public:
  // One row of `gradients` for each id. Ids may repeat.
  Update& Gradient(Tensor table, std::span<const int64_t> ids, std::span<const float> gradients) {
    return Add({Kind::kGradient, std::move(table), ids, gradients});
  }
  Update& Gradient(Tensor dense, std::span<const float> gradient) {
    return Add({Kind::kGradient, std::move(dense), std::nullopt, gradient});
  }

  // The backward pass of Reads::Pooled: one row of `gradients` for each bag. The shards spread them
  // over the ids, if that moves fewer bytes.
  Update& PooledGradient(Tensor table, Bags bags, std::span<const float> gradients) {
    return Add({Kind::kGradient, std::move(table), bags.ids, gradients, bags});
  }

  // Sets weights, and leaves optimizer state as it is. Of repeated ids the last wins.
  Update& Assign(Tensor table, std::span<const int64_t> ids, std::span<const float> rows) {
    return Add({Kind::kAssign, std::move(table), ids, rows});
  }
  Update& Assign(Tensor dense, std::span<const float> values) {
    return Add({Kind::kAssign, std::move(dense), std::nullopt, values});
  }

  // Assigns before the optimizer step, for weights that were changed since they were pulled.
  Update& Preset(Tensor table, std::span<const int64_t> ids, std::span<const float> rows) {
    return Add({Kind::kPreset, std::move(table), ids, rows});
  }
  Update& Preset(Tensor dense, std::span<const float> values) {
    return Add({Kind::kPreset, std::move(dense), std::nullopt, values});
  }

  // Removes rows with their optimizer state. They read as new rows again.
  Update& Delete(Tensor table, std::span<const int64_t> ids) {
    return Add({Kind::kDelete, std::move(table), ids, {}});
  }

  // Replaces the declared learning rate for this update's step of `tensor`.
  Update& LearningRate(Tensor tensor, double rate) {
    rates_.push_back({std::move(tensor), rate});
    return *this;
  }

  // The version that the gradients were computed from, for staleness modulation. By default it is
  // that of the client's last pull.
  Update& ComputedAt(Version version) {
    computed_at_ = version;
    return *this;
  }

  // Gradients travel rounded to this, once they have been summed. Assignments are always exact.
  Update& Transfer(Precision precision) {
    transfer_ = precision;
    return *this;
  }

 private:
  friend class client::PushEncoder;
  using Kind = OperationKind;
  struct Entry {
    Kind kind;
    Tensor tensor;
    std::optional<std::span<const int64_t>> ids;  // Empty for a whole dense tensor.
    std::span<const float> values;
    std::optional<Bags> bags;
  };
  struct Rate {
    Tensor tensor;
    double rate;
  };

  Update& Add(Entry entry) {
    entries_.push_back(std::move(entry));
    return *this;
  }

  std::vector<Entry> entries_;
  std::vector<Rate> rates_;
  std::optional<Version> computed_at_;
  Precision transfer_ = Precision::kFloat32;
};

}  // namespace tensorkeep
