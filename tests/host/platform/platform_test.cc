#include "host/platform/platform.h"

#include <gmock/gmock.h>

#include "host/platform/pod_messages.h"

namespace tensorkeep::host {
namespace {

TEST(ProcessPlatformTest, MetricsPortsFollowTheMastersAndAWorkerKeepsItsRanks) {
  const std::unique_ptr<Platform> platform = MakeProcessPlatform(
      {.nodes = {.shards = 2}, .access = {.endpoints = {.metrics_port = 65530}}});
  EXPECT_EQ(platform->EndpointsOf({launcher::Role::kShard, 1}, 0).metrics_port, 65532);
  EXPECT_EQ(platform->EndpointsOf({launcher::Role::kWorker, 9}, 1).metrics_port, 65534);
  EXPECT_EQ(platform->EndpointsOf({launcher::Role::kWorker, 3}, 3).metrics_port,
            0);  // None is left.
}

TEST(PodMessagesTest, ControlRequestsKeepTheirText) {
  for (const char* text : {"scale 4", "restart ps 0", "restart worker 12"}) {
    EXPECT_EQ(EncodeControlRequest(DecodeControlRequest(text).value()), text);
  }
  for (const char* text : {"", "scale", "scale x", "restart 0", "restart nobody 0", "stop 1"}) {
    EXPECT_FALSE(DecodeControlRequest(text).ok()) << text;
  }
}

}  // namespace
}  // namespace tensorkeep::host
