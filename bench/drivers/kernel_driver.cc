// A shard's tensors as a contender, with no network.
#include <tbb/global_control.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>

#include "bench/drivers/protocol.h"
#include "bench/standard_table.h"
#include "core/id_set.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"
#include "tensorkeep/allocator.h"

namespace tensorkeep::bench {
namespace {

// A lookup and an update. A table takes distinct ids, so this does what the client would: it finds
// the repeats, spreads the rows over them and sums their gradients.
class SparseStep {
 public:
  SparseStep(ps::LocalTensor& table, size_t batch)
      : table_(table),
        width_(table.spec().elements()),
        gradients_(GradientPattern(batch, width_)),
        found_(gradients_.size()),
        rows_(gradients_.size()) {}

  void Take(std::span<const int64_t> batch) {
    distinct_.Find(batch);
    const auto ids = distinct_.ids();
    const auto positions = distinct_.positions();
    const size_t floats = ids.size() * width_;
    table_.Read(ids, std::span(found_).first(floats));
    for (size_t i = 0; i < batch.size(); ++i) {
      std::copy_n(&found_[positions[i] * width_], width_, &rows_[i * width_]);
    }

    size_t seen = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      const float* const gradient = &gradients_[i * width_];
      float* const sum = &(*sums_)[positions[i] * width_];
      if (positions[i] == seen) {
        std::copy_n(gradient, width_, sum);
        ++seen;
      } else {
        std::transform(sum, sum + width_, gradient, sum, std::plus());
      }
    }
    const base::Bytes sums(std::as_bytes(std::span(*sums_).first(floats)), sums_);
    table_.Step({{ids.begin(), ids.end()}, sums}, table_.spec().optimizer.learning_rate);
  }

 private:
  ps::LocalTensor& table_;
  const size_t width_;
  const std::vector<float> gradients_;
  std::vector<float> found_;
  std::vector<float> rows_;
  std::shared_ptr<std::vector<float>> sums_ = std::make_shared<std::vector<float>>(rows_.size());
  DistinctIds distinct_;
};

void Fill(ps::LocalTensor& table, size_t rows) {
  const size_t width = table.spec().elements();
  const base::Bytes zeros = base::Bytes::Own(std::vector<float>(kStandardBatch * width));
  for (size_t row = 0; row < rows; row += kStandardBatch) {
    const size_t count = std::min(kStandardBatch, rows - row);
    table.Assign({IdsOfRows(row, count), zeros.Slice(0, count * width * sizeof(float))});
  }
}

class KernelDriver final : public Driver {
 public:
  absl::Status Create(const Json& request) override {
    TK_ASSIGN_OR_RETURN(const TensorSpec spec, SpecOf(request));
    std::unique_ptr<ps::LocalTensor>& store = stores_[spec.name];
    if (spec.is_table()) {
      store = std::make_unique<ps::Table>(spec, 0, pool_);
      Fill(*store, request.at("rows").at(0));
    } else {
      store = std::make_unique<ps::DenseTensor>(spec, 0, 0, 1);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> Run(const Json& request) override {
    ps::LocalTensor& store = *stores_.at(request.at("model"));
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism,
                                    request.at("threads").get<size_t>());
    if (!store.spec().is_table()) {
      const ps::BlockBatch gradient{store.layout().SlicesOf(0, 1),
                                    base::Bytes::Own(GradientPattern(store.spec().elements(), 1))};
      return TimeSteps(request, [&](size_t /*step*/) {
        store.Step(gradient, store.spec().optimizer.learning_rate);
        return absl::OkStatus();
      });
    }
    TK_ASSIGN_OR_RETURN(const Batches batches, Batches::Load(request));
    SparseStep step(store, batches.batch_size());
    return TimeSteps(request, [&](size_t i) {
      step.Take(batches.ForStep(i));
      return absl::OkStatus();
    });
  }

  absl::StatusOr<std::vector<float>> Read(const Json& request) override {
    const ps::LocalTensor& store = *stores_.at(request.at("model"));
    if (!store.spec().is_table()) {
      std::vector<float> values(store.spec().elements());
      store.Read(store.layout().SlicesOf(0, 1), values);
      return ValuesToRead(request, values);
    }
    const std::vector<int64_t> ids = IdsToRead(request);
    std::vector<float> values(ids.size() * store.spec().elements());
    store.Read(ids, values);
    return values;
  }

 private:
  ps::BucketPool pool_;
  std::map<std::string, std::unique_ptr<ps::LocalTensor>> stores_;
};

}  // namespace
}  // namespace tensorkeep::bench

int main() {
  tensorkeep::rpc::KeepLargeAllocations();
  tensorkeep::bench::KernelDriver driver;
  return tensorkeep::bench::ExitCode(tensorkeep::bench::Serve(driver));
}
