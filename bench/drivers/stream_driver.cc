// The baseline of dense Adam: a bare loop that reads its four arrays and writes three of them.
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <thread>

#include "bench/drivers/protocol.h"

namespace tensorkeep::bench {
namespace {

// Descends by the gradient, so that the weights can be checked as SGD's at a rate of 1.
void Stream(const float* __restrict gradient, float* __restrict weights, float* __restrict first,
            float* __restrict second, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    weights[i] -= gradient[i];
    first[i] += gradient[i];
    second[i] += gradient[i];
  }
}

class StreamDriver final : public Driver {
 public:
  absl::Status Create(const Json& request) override {
    constexpr size_t kHugePage = size_t{2} << 20;
    size_ = request.at("rows").at(0);
    const size_t bytes = ((4 * stride() * sizeof(float) / kHugePage) + 1) * kHugePage;
    memory_.reset(static_cast<float*>(std::aligned_alloc(kHugePage, bytes)));
    if (memory_ == nullptr) return absl::ResourceExhaustedError("no memory for the arrays");
    madvise(memory_.get(), bytes, MADV_HUGEPAGE);
    std::fill_n(memory_.get(), bytes / sizeof(float), 0.0F);
    std::ranges::copy(GradientPattern(size_, 1), Array(0));
    return absl::OkStatus();
  }

  absl::StatusOr<Json> Run(const Json& request) override {
    const size_t threads = request.at("threads");
    const auto work = [&](size_t thread) {
      const size_t at = size_ * thread / threads;
      const size_t count = (size_ * (thread + 1) / threads) - at;
      Stream(Array(0) + at, Array(1) + at, Array(2) + at, Array(3) + at, count);
    };
    return TimeSteps(request, [&](size_t /*step*/) {
      std::vector<std::jthread> others;
      for (size_t thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
      work(0);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<std::vector<float>> Read(const Json& request) override {
    return ValuesToRead(request, {Array(1), size_});
  }

 private:
  // Arrays a power of two apart would compete for the same cache sets.
  size_t stride() const { return size_ + 272; }
  float* Array(size_t index) const { return memory_.get() + (index * stride()); }

  size_t size_ = 0;
  std::unique_ptr<float, decltype(&std::free)> memory_{nullptr, &std::free};
};

}  // namespace
}  // namespace tensorkeep::bench

int main() {
  tensorkeep::bench::StreamDriver driver;
  return tensorkeep::bench::ExitCode(tensorkeep::bench::Serve(driver));
}
