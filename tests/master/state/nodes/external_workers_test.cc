#include "master/state/nodes/external_workers.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job/description.h"
#include "master/state/job_shape.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(ExternalWorkersTest, OneThatIsSilentOrBusyForTooLongIsLost) {
  constexpr int32_t kSilent = kFirstExternalWorkerId;
  constexpr int32_t kBusy = kSilent + 1;
  constexpr int32_t kHealthy = kSilent + 2;
  ExternalWorkers workers(
      {.heartbeat_timeout = absl::Seconds(10), .task_timeout = absl::Seconds(12)});
  for (const int32_t worker : {kSilent, kBusy, kHealthy}) workers.Add(worker);
  const auto is_busy = [](int32_t worker) { return worker == kBusy; };
  EXPECT_THAT(workers.Pass(absl::Seconds(6), is_busy), IsEmpty());
  EXPECT_TRUE(workers.Heard(kBusy) && workers.Heard(kHealthy));
  EXPECT_THAT(workers.Pass(absl::Seconds(6), is_busy), ElementsAre(kSilent, kBusy));
}

TEST(ExternalWorkersTest, HasRoomForSoManyAndNoneForALaunchedWorker) {
  ExternalWorkers workers({});
  workers.Add(0);
  EXPECT_FALSE(workers.Heard(0));
  for (int32_t i = 0; i < job::kMaxWorkers; ++i) workers.Add(kFirstExternalWorkerId + i);
  EXPECT_OK(workers.CheckRoomFor(kFirstExternalWorkerId));
  EXPECT_THAT(workers.CheckRoomFor(INT32_MAX), StatusIs(StatusCode::kResourceExhausted, "at most"));
}

}  // namespace
}  // namespace tensorkeep::master
