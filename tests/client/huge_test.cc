#include <unistd.h>

#include <cstring>

#include "core/floats.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {
namespace {

constexpr size_t kElements = (size_t{1} << 29) + 1001;
constexpr size_t kMarkEvery = 40'009;  // Puts a mark in every slice.

// The gradient, the client's copy of it, what the shard received, and the weights.
#if defined(__SANITIZE_THREAD__)
constexpr size_t kCopiesInMemory = 24;  // Each with a shadow of four times its size.
#else
constexpr size_t kCopiesInMemory = 6;
#endif

TEST(Wire, ADenseTensorOver2GiBMakesTheRoundTrip) {
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (memory < kElements * sizeof(float) * kCopiesInMemory) {
    GTEST_SKIP() << "this machine has too little memory for this build";
  }
  const TestCluster cluster(Mode::kAsync, 1);
  const auto client = cluster.Connect();
  ASSERT_OK_AND_ASSIGN(const Tensor tensor, client->Declare(TensorSpec::Dense(
                                                "huge", {kElements}, {.learning_rate = 1})));
  {
    FloatBuffer gradient(kElements);
    std::memset(gradient.data(), 0, gradient.span().size_bytes());
    for (size_t mark = 0; mark * kMarkEvery < kElements; ++mark) {
      gradient.data()[kElements - 1 - (mark * kMarkEvery)] = static_cast<float>(mark + 1);
    }
    ASSERT_OK(client->Push(Update().Gradient(tensor, gradient.span())));
  }
  DenseCopy copy(tensor);
  ASSERT_OK(client->Pull(Reads().Dense(copy)));
  for (size_t mark = 0; mark * kMarkEvery < kElements; ++mark) {
    ASSERT_EQ(copy.values()[kElements - 1 - (mark * kMarkEvery)], -static_cast<float>(mark + 1));
  }
}

}  // namespace
}  // namespace tensorkeep::client
