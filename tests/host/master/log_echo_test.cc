#include "host/master/log_echo.h"

#include <gmock/gmock.h>

#include <fstream>

#include "tests/host/recording_console.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::host {
namespace {

TEST(LogEchoTest, ShowsNewLinesOnceAndARedrawnLineAsTheStatus) {
  const ScratchDir dir;
  const std::string log = dir.Write("worker-0.log", "from an earlier process\n");
  RecordingConsole console;
  LogEcho echo(console);
  echo.Follow(log);
  std::ofstream(log, std::ios::app) << "first\n10%\r20%";
  echo.ShowMore();
  EXPECT_THAT(console.said, testing::ElementsAre("first"));
  EXPECT_EQ(console.status, "20%");
  echo.ShowRest();
  EXPECT_THAT(console.said, testing::ElementsAre("first", "20%"));
}

}  // namespace
}  // namespace tensorkeep::host
