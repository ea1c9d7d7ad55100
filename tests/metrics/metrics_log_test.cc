#include "metrics/metrics_log.h"

#include <absl/strings/escaping.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "metrics/tensorboard.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::metrics {
namespace {

constexpr absl::Time kNow = absl::FromUnixSeconds(1'700'000'000);
const Metrics kBinaryMetrics = {.records = 50, .auc = 0.75, .logloss = 0.1 + 0.2, .accuracy = 0.5};

class MetricsLogTest : public testing::Test {
 protected:
  void Open(std::optional<Version> resumed) {
    log_.reset();
    ASSERT_OK_AND_ASSIGN(log_, MetricsLog::Open(dir_.path(), resumed, kNow));
  }

  std::string Lines() const { return FileContent(dir_.path() / "metrics.jsonl"); }

  std::filesystem::path EventFile() const {
    const std::vector<std::filesystem::path> files(
        std::filesystem::directory_iterator(dir_.path() / "tensorboard"), {});
    EXPECT_EQ(files.size(), 1);
    return files.at(0);
  }

  ScratchDir dir_;
  std::unique_ptr<MetricsLog> log_;
};

TEST_F(MetricsLogTest, WritesOneObjectALine) {
  Open(std::nullopt);
  ASSERT_OK(log_->AddLoss(3, 300, 0.5, kNow));
  ASSERT_OK(log_->AddEvaluation(4, 400, {.records = 9, .rmse = 1.5}, kNow));
  EXPECT_EQ(
      Lines(),
      R"({"kind":"train","version":3,"records":300,"time":"2023-11-14T22:13:20.000Z","loss":0.5}
{"kind":"eval","version":4,"records":400,"time":"2023-11-14T22:13:20.000Z","eval_records":9,"metrics":{"rmse":1.5}}
)");
}

// The expected bytes are those of TensorBoard's own RecordWriter.
TEST(TensorBoardTest, AnEventHasTensorBoardsBytes) {
  const std::vector<std::pair<std::string, float>> scalars = {{"eval/auc", 0.75F}};
  EXPECT_EQ(absl::BytesToHexString(tensorboard::ScalarsEvent(kNow, 300, scalars)),
            "1f00000000000000514b44180900000040fc54d94110ac022a110a0f0a086576616c2f617563150000403f"
            "d88bcfef");
}

TEST_F(MetricsLogTest, ResumingDropsLaterVersionsFromBothFiles) {
  Open(std::nullopt);
  ASSERT_OK(log_->AddLoss(5, 500, std::nan(""), kNow));
  ASSERT_OK(log_->AddEvaluation(10, 1000, kBinaryMetrics, kNow));
  const std::string lines = Lines();
  const std::filesystem::path first_file = EventFile();
  const std::string events = FileContent(first_file);
  ASSERT_OK(log_->AddLoss(11, 1100, 0.4, kNow));
  ASSERT_OK(log_->AddEvaluation(20, 2000, kBinaryMetrics, kNow));
  EXPECT_EQ(log_->FindEvaluation(20), kBinaryMetrics);

  Open(10);
  EXPECT_EQ(Lines(), lines);
  EXPECT_EQ(FileContent(EventFile()), events);
  EXPECT_GT(EventFile(), first_file);
  EXPECT_EQ(log_->FindEvaluation(10), kBinaryMetrics);
  EXPECT_EQ(log_->FindEvaluation(5), std::nullopt);
  EXPECT_EQ(log_->FindEvaluation(20), std::nullopt);

  Open(std::nullopt);
  EXPECT_EQ(Lines(), "");
}

TEST_F(MetricsLogTest, ResumingDropsATornLine) {
  Open(std::nullopt);
  ASSERT_OK(log_->AddEvaluation(1, 100, kBinaryMetrics, kNow));
  const std::string first = Lines();
  ASSERT_OK(log_->AddEvaluation(2, 200, kBinaryMetrics, kNow));
  const std::string both = Lines();
  dir_.Write("metrics.jsonl", both.substr(0, both.size() - 9));

  Open(2);
  EXPECT_EQ(Lines(), first);
  EXPECT_EQ(log_->FindEvaluation(2), std::nullopt);
  ASSERT_OK(log_->AddEvaluation(2, 200, kBinaryMetrics, kNow));
  EXPECT_EQ(Lines(), both);
}

TEST_F(MetricsLogTest, ResumingDropsADeeplyNestedLine) {
  constexpr size_t kDepth = 200'000;
  dir_.Write("metrics.jsonl",
             R"({"a":)" + std::string(kDepth, '[') + std::string(kDepth, ']') + R"(,"b":1,"c":2})");
  Open(1);
  EXPECT_EQ(Lines(), "");
}

TEST_F(MetricsLogTest, ResumingDropsALineWhoseVersionIsNoWholeNumber) {
  for (const std::string version : {"1", "1.5", "1e300"}) {
    dir_.Write("metrics.jsonl", R"({"kind":"train","version":)" + version +
                                    R"(,"records":3,"time":"2023-11-14T22:13:20Z","loss":0.5})");
    Open(2);
    EXPECT_EQ(Lines().empty(), version != "1") << version;
  }
}

TEST_F(MetricsLogTest, AFailedWriteNamesTheFileAndLeavesNoPartOfALine) {
  Open(std::nullopt);
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {.rlim_cur = 20, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status status = log_->AddLoss(1, 100, 0.5, kNow);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(status, StatusIs(absl::StatusCode::kResourceExhausted, "metrics.jsonl"));
  EXPECT_EQ(Lines(), "");
  EXPECT_OK(log_->AddLoss(1, 100, 0.5, kNow));
}

}  // namespace
}  // namespace tensorkeep::metrics
