#include "host/node/arguments.h"

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "tests/support/status_matchers.h"

namespace tensorkeep::host {
namespace {

absl::StatusOr<ShardArguments> ParseShardLine(const std::string& line) {
  const std::vector<std::string> words = absl::StrSplit(line, ' ');
  return ParseShardArguments(words);
}

TEST(NodeArgumentsTest, WorkerReadsWhatItsMasterWrote) {
  const std::vector<std::string> words = ToWords(WorkerArguments{7, "a=b:1", {"::", "", 0, 2, 3}});
  EXPECT_EQ(words.front(), kWorkerCommand);
  ASSERT_OK_AND_ASSIGN(const WorkerArguments worker,
                       ParseWorkerArguments(std::span(words).subspan(1)));
  EXPECT_THAT(worker, testing::FieldsAre(7, "a=b:1", testing::FieldsAre("::", "", 0, 2, 3)));
}

TEST(NodeArgumentsTest, WrapperMayOverrideAFlagAndWhatIsLeftOutIsOff) {
  ASSERT_OK_AND_ASSIGN(
      const ShardArguments shard,
      ParseShardLine("--id=0 --master m:1 --mode=sync --listen-host=a --listen-host b"));
  EXPECT_EQ(shard.endpoints.host, "b");
  EXPECT_FALSE(shard.options.new_log);
  EXPECT_FALSE(shard.options.restore);
  EXPECT_FALSE(shard.own_container);
}

TEST(NodeArgumentsTest, BadUsageNamesTheFlag) {
  for (const auto& [line, cause] : {std::pair("--id=0 --master=m", "--mode is required"),
                                    {"--id=-1", "--id cannot be '-1'"},
                                    {"--ps=0", "--ps cannot be '0'"},
                                    {"--port=65536", "--port cannot be"},
                                    {"--mode=fast", "--mode cannot be"},
                                    {"--master", "--master needs a value"},
                                    {"--what", "unexpected argument '--what'"}}) {
    EXPECT_THAT(std::string(ParseShardLine(line).status().message()), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tensorkeep::host
