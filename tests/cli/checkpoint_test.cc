#include <fstream>

#include "checkpoint/mirror/mirror.h"
#include "cli/flags/command_line.h"
#include "tests/support/process.h"
#include "tests/support/program.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::cli {
namespace {

using ::nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;

class CheckpointCommandTest : public testing::Test {
 protected:
  // Leaves versions 2 and 4.
  json Train() {
    std::string rows = "label,user,ad\n";
    for (int i = 0; i < 40; ++i) absl::StrAppend(&rows, i % 2, ",u", i, ",a", i % 3, "\n");
    Program program({"train",
                     "--json",
                     "--data",
                     dir_.Write("rows.csv", rows),
                     "--job-dir",
                     job_,
                     "--model",
                     "fm",
                     "--ps",
                     "2",
                     "--workers",
                     "1",
                     "--epochs",
                     "1",
                     "--batch-size",
                     "10",
                     "--batches-per-step",
                     "1",
                     "--checkpoint-every",
                     "2",
                     "--keep-checkpoints",
                     "0"});
    EXPECT_EQ(program.Wait(), 0) << program.errors();
    return program.json();
  }

  json Run(const Arguments& arguments, int exit_code = 0) {
    Program program(Arguments{"checkpoint"} + arguments + Arguments{"--job-dir", job_, "--json"});
    EXPECT_EQ(program.Wait(), exit_code) << program.errors();
    return program.json();
  }

  std::string Text(const Arguments& arguments) {
    Program program(Arguments{"checkpoint"} + arguments + Arguments{"--job-dir", job_});
    EXPECT_EQ(program.Wait(), 0) << program.errors();
    return program.output();
  }

  std::string Error(const Arguments& arguments, int exit_code) {
    return Run(arguments, exit_code).at("error");
  }

  ScratchDir dir_;
  std::string job_ = dir_.path() / "job";
};

TEST_F(CheckpointCommandTest, TheStoredDigestIsTheLiveOneOnAnyShardCount) {
  const json digest = Train().at("model_digest");
  EXPECT_EQ(Run({"inspect", "--digest"}).at("model_digest"), digest);
  const std::string copy = dir_.path() / "copy";
  EXPECT_EQ(Run({"restore", "--to", copy, "--ps", "3"}).at("shards"), 3);
  EXPECT_THAT(Error({"restore", "--to", copy}, 2), HasSubstr("already holds a job"));

  std::filesystem::remove_all(std::exchange(job_, copy));
  EXPECT_EQ(Run({"verify"}).at("checkpoints").at(0).at("model_digest"), digest);
}

TEST_F(CheckpointCommandTest, AStepBetweenCheckpointsIsRestoredFromTheLogAndTrainsOn) {
  const json digest = Train().at("model_digest");
  EXPECT_EQ(Run({"list"}).at("log"), (json{{"first", 0}, {"last", 4}}));
  EXPECT_THAT(Text({"list"}), HasSubstr("The log reaches versions 0 to 4"));
  const std::string copy = dir_.path() / "copy";
  EXPECT_THAT(Error({"restore", "--version", "5", "--to", copy}, 2),
              AllOf(HasSubstr("2, 4"), HasSubstr("the log reaches versions 0 to 4")));
  EXPECT_EQ(Run({"restore", "--version", "3", "--to", copy}).at("version"), 3);

  job_ = copy;
  EXPECT_EQ(Run({"list"}).at("log"), nullptr);
  EXPECT_EQ(Train().at("model_digest"), digest);
}

TEST_F(CheckpointCommandTest, ATagMovesWhenAsked) {
  Train();
  Run({"tag", "best", "--version", "2"});
  EXPECT_THAT(Error({"tag", "best"}, 2), HasSubstr("--move"));
  EXPECT_EQ(Run({"tag", "best", "--move"}).at("version"), 4);
  EXPECT_EQ(Run({"inspect", "--version", "2"}).at("tags"), json::array());
  EXPECT_EQ(Run({"inspect", "--version", "best"}).at("version"), 4);
}

TEST_F(CheckpointCommandTest, ATagStandsForItsVersionUntilRemoved) {
  Train();
  Run({"tag", "early", "--version", "2"});
  EXPECT_THAT(Error({"tag", "early"}, 2), HasSubstr("already has the tag"));
  EXPECT_THAT(Text({"list"}), HasSubstr("early"));
  EXPECT_THAT(Text({"inspect", "--version", "early"}), HasSubstr("Version  2  early"));
  EXPECT_THAT(Text({"diff", "--since", "early"}), HasSubstr("From version 2 to 4"));
  EXPECT_EQ(Run({"diff", "--since", "4"}).at("same"), true);

  const std::string output = dir_.path() / "m.safetensors";
  const json exported = Run({"export", "--since", "early", "--output", output});
  EXPECT_EQ(exported.at("since"), 2);
  EXPECT_EQ(exported.at("files").at(0).at("bytes"), std::filesystem::file_size(output));

  Run({"tag", "early", "--remove"});
  EXPECT_THAT(Error({"inspect", "--version", "early"}, 2), HasSubstr("no tags"));
  EXPECT_THAT(Error({"inspect", "--version", "3"}, 2), HasSubstr("2, 4"));
}

TEST_F(CheckpointCommandTest, AMirrorStandsInForWhatTheJobDirectoryLacks) {
  const json digest = Train().at("model_digest");
  const std::string mirror = dir_.path() / "mirror";
  const checkpoint::CheckpointStore store(job_);
  for (const Version version : {2, 4}) {
    ASSERT_OK(checkpoint::CheckpointMirror::Open(mirror).value()->Add(store, version));
  }
  ASSERT_OK(store.Remove(2));
  const Arguments beside = {"--checkpoint-dir", mirror};
  EXPECT_EQ(Run(Arguments{"list"} + beside).at("checkpoints").size(), 1);
  EXPECT_EQ(Run(Arguments{"inspect", "--version", "2"} + beside).at("version"), 2);
  EXPECT_EQ(Run(Arguments{"diff", "--since", "2"} + beside).at("version"), 4);

  std::filesystem::remove_all(job_);
  EXPECT_EQ(Run(Arguments{"inspect", "--digest"} + beside).at("model_digest"), digest);
  Program alone(Arguments{"checkpoint", "verify", "--all", "--json"} + beside);
  EXPECT_EQ(alone.Wait(), 0) << alone.errors();
  EXPECT_EQ(alone.json().at("checkpoints").size(), 2);

  job_ = mirror;
  Run({"tag", "early", "--version", "2"});
  Run({"export", "--since", "early", "--output", dir_.path() / "m.safetensors"});
  const std::string copy = dir_.path() / "copy";
  Run({"restore", "--to", copy});
  job_ = copy;
  EXPECT_EQ(Run({"verify"}).at("checkpoints").at(0).at("model_digest"), digest);
}

TEST_F(CheckpointCommandTest, OneOfTheTwoDirectoriesIsRequired) {
  Program program({"checkpoint", "list"});
  EXPECT_EQ(program.Wait(), 2);
  EXPECT_THAT(program.errors(), AllOf(HasSubstr("--job-dir"), HasSubstr("--checkpoint-dir")));
}

TEST_F(CheckpointCommandTest, DamageNamesTheFileAndTheGoodVersions) {
  Train();
  std::filesystem::path damaged;
  for (const auto& file : std::filesystem::directory_iterator(job_ + "/checkpoints/4/shard-0")) {
    if (file.path().extension() == ".sst") damaged = std::max(damaged, file.path());
  }
  std::string bytes = FileContent(damaged);
  bytes[20] ^= 1;
  std::filesystem::remove(damaged);  // Its other names stay good.
  std::ofstream(damaged, std::ios::binary) << bytes;

  const std::string output = dir_.path() / "output";
  for (const Arguments& command : {Arguments{"verify"},
                                   {"verify", "--all"},
                                   {"diff", "--since", "2"},
                                   {"export", "--output", output},
                                   {"restore", "--to", output}}) {
    EXPECT_THAT(Error(command, 1), AllOf(HasSubstr(damaged.filename()),
                                         testing::ContainsRegex("still good: (0, )?2$")));
    EXPECT_FALSE(std::filesystem::exists(output));
  }
  std::filesystem::remove(damaged);
  EXPECT_THAT(Run({"list"}).at("checkpoints").back().value("error", ""), HasSubstr("missing"));
}

TEST_F(CheckpointCommandTest, BadUsageSaysWhatIsWrong) {
  EXPECT_THAT(Error({"list"}, 2), HasSubstr("is not a directory"));
  std::filesystem::create_directory(job_);
  EXPECT_EQ(Run({"list"}), json({{"checkpoints", json::array()}, {"log", nullptr}}));
  EXPECT_THAT(Error({"verify"}, 2), HasSubstr("no checkpoint"));
  EXPECT_THAT(Error({"lst"}, 2), HasSubstr("'lst'"));
  EXPECT_THAT(Error({"export"}, 2), HasSubstr("--output is required"));
  EXPECT_THAT(Error({"restore", "--to", "x", "--ps", "0"}, 2), HasSubstr("from 1 to 1024"));
  EXPECT_THAT(Text({"export", "--help"}), HasSubstr("Usage: tensorkeep checkpoint export"));
}

TEST(ByteSizeTest, TakesDecimalAndBinaryUnits) {
  EXPECT_EQ(ParseByteSize("4096"), 4096);
  EXPECT_EQ(ParseByteSize("1.5 MB"), 1'500'000);
  EXPECT_EQ(ParseByteSize("8GiB"), uint64_t{8} << 30);
  for (const char* bad : {"", "0", "-1k", "GB", "2iB", "nan", "1e30", "3 parsecs"}) {
    EXPECT_EQ(ParseByteSize(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace tensorkeep::cli
