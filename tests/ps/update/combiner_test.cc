#include "ps/update/combiner.h"

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <thread>

namespace tensorkeep::ps {
namespace {

TEST(CombinerTest, ServesEachRequestOnceAndSeveralTogether) {
  Combiner<int> combiner;
  int serving = 0;  // Without a lock: only one thread may serve at a time.
  std::atomic<bool> combined = false;
  const auto serve = [&](std::span<int* const> requests) {
    EXPECT_EQ(++serving, 1);
    std::this_thread::yield();
    for (int* times_served : requests) ++*times_served;
    if (requests.size() > 2) combined = true;
    --serving;
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 200 || !combined; ++i) {
        int times_served = 0;
        combiner.Run(times_served, serve);
        EXPECT_EQ(times_served, 1);
      }
    });
  }
}

TEST(CombinerTest, GoesOnAfterAnException) {
  Combiner<int> combiner;
  int request = 0;
  EXPECT_THROW(combiner.Run(request, [](auto) { throw std::length_error(""); }), std::length_error);
  combiner.Run(request, [](std::span<int* const> requests) { ++*requests[0]; });
  EXPECT_EQ(request, 1);
}

}  // namespace
}  // namespace tensorkeep::ps
