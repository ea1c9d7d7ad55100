#include "base/mutex.h"

#include <gtest/gtest.h>

#include <thread>

namespace tensorkeep::base {
namespace {

class CondVarTest : public testing::Test {
 protected:
  bool Wait(const Deadline& deadline, const std::stop_token& stop = {}) {
    const MutexLock lock(mutex_);
    const auto is_ready = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ready_; };
    return changed_.Wait(mutex_, deadline, is_ready, stop);
  }

  void MakeReady() {
    const MutexLock lock(mutex_);
    ready_ = true;
    changed_.NotifyAll();
  }

 private:
  Mutex mutex_;
  CondVar changed_;
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

TEST_F(CondVarTest, AWaitEndsWhenItIsReadyEvenPastItsDeadline) {
  EXPECT_FALSE(Wait(absl::InfinitePast()));
  const std::jthread other([&] { MakeReady(); });
  EXPECT_TRUE(Wait(absl::InfiniteFuture()));
  EXPECT_TRUE(Wait(absl::InfinitePast()));
}

TEST_F(CondVarTest, AWaitWithoutAnEndGivesUpOnARequestToStop) {
  std::stop_source source;
  const std::jthread other([&] { source.request_stop(); });
  EXPECT_FALSE(Wait(absl::InfiniteFuture(), source.get_token()));
}

TEST_F(CondVarTest, AWaitWithoutAnEndGivesUpOnceAbandoned) {
  EXPECT_FALSE(Wait({absl::InfiniteFuture(), [] { return true; }}));
}

TEST_F(CondVarTest, AskingWhetherAWaitIsAbandonedMayTakeItsMutex) {
  const auto abandoned = [&] {
    MakeReady();
    return false;
  };
  EXPECT_TRUE(Wait({absl::InfiniteFuture(), abandoned}));
}

}  // namespace
}  // namespace tensorkeep::base
