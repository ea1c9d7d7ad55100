// Times the standard step against real shard processes, in turns with its floor.
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <cmath>
#include <iostream>
#include <unordered_map>

#include "bench/harness.h"
#include "bench/standard_table.h"
#include "tensorkeep/allocator.h"
#include "tensorkeep/client.h"

ABSL_FLAG(std::string, durability, "none", "The cluster's: none, process or disk");
ABSL_FLAG(int, ps, 1, "How many shards");
ABSL_FLAG(size_t, rows, tensorkeep::bench::kStandardRows, "The table's size");
ABSL_FLAG(int, rounds, 7, "How often the floor and the step take turns");
ABSL_FLAG(size_t, steps, 200, "Steps in a round");
ABSL_FLAG(std::string, floor, "", "The program that measures the floor; by default ours");

namespace tensorkeep::bench {
namespace {

constexpr float kGradient = 0.1F;

struct Timings {
  std::vector<double> pull_ms, push_ms, step_ms;
};

class StandardStep {
 public:
  StandardStep(Client& client, Tensor table) : client_(client), table_(std::move(table)) {}

  absl::StatusOr<Timings> Round(size_t steps) {
    const size_t first = batches_.size();
    for (size_t i = 0; i < steps; ++i) batches_.push_back(DrawBatch(random_, rows_));
    Timings timings;
    for (const std::vector<int64_t>& ids : std::span(batches_).subspan(first)) {
      const absl::Time start = absl::Now();
      TK_RETURN_IF_ERROR(client_.Pull(Reads().Rows(table_, ids, pulled_)).status());
      const absl::Time pulled = absl::Now();
      TK_RETURN_IF_ERROR(client_.Push(Update().Gradient(table_, ids, gradients_)).status());
      const absl::Time pushed = absl::Now();
      timings.pull_ms.push_back(absl::ToDoubleMilliseconds(pulled - start));
      timings.push_ms.push_back(absl::ToDoubleMilliseconds(pushed - pulled));
      timings.step_ms.push_back(absl::ToDoubleMilliseconds(pushed - start));
    }
    return timings;
  }

  // Replays all steps for the first batch's rows, in plain arithmetic.
  absl::Status Verify() {
    struct Row {
      double weight = 0, squares = 0;
    };
    const std::vector<int64_t>& ids = batches_.front();
    std::unordered_map<int64_t, Row> expected;
    for (const int64_t id : ids) expected[id];
    for (const std::vector<int64_t>& batch : batches_) {
      std::unordered_map<int64_t, double> sums;
      for (const int64_t id : batch) {
        if (expected.contains(id)) sums[id] += kGradient;
      }
      for (const auto& [id, sum] : sums) {
        Row& row = expected[id];
        row.squares += sum * sum;
        row.weight -= table_.spec().optimizer.learning_rate * sum / std::sqrt(row.squares);
      }
    }
    TK_RETURN_IF_ERROR(client_.Pull(Reads().Rows(table_, ids, pulled_)).status());
    for (size_t i = 0; i < pulled_.size(); ++i) {
      if (!(std::abs((pulled_[i] / expected[ids[i / kStandardDim]].weight) - 1) < 1e-4)) {
        return absl::DataLossError(absl::StrCat("row ", ids[i / kStandardDim], " is wrong"));
      }
    }
    TK_ASSIGN_OR_RETURN(const int64_t rows, client_.CountRows(table_));
    return std::cmp_equal(rows, rows_) ? absl::OkStatus() : absl::DataLossError("rows are missing");
  }

 private:
  Client& client_;
  const Tensor table_;
  const size_t rows_ = absl::GetFlag(FLAGS_rows);
  std::mt19937_64 random_{1};
  std::vector<std::vector<int64_t>> batches_;
  std::vector<float> pulled_ = std::vector<float>(kStandardBatch * kStandardDim);
  const std::vector<float> gradients_ = std::vector<float>(pulled_.size(), kGradient);
};

absl::Status Run() {
  if (absl::GetFlag(FLAGS_rows) < 1 || absl::GetFlag(FLAGS_rounds) < 1 ||
      absl::GetFlag(FLAGS_steps) < 1) {
    return absl::InvalidArgumentError("--rows, --rounds and --steps must be at least 1");
  }
  std::filesystem::path floor = absl::GetFlag(FLAGS_floor);
  if (floor.empty()) floor = SiblingProgram("floor");
  TK_ASSIGN_OR_RETURN(const auto cluster, Cluster::Start({"--mode", "async", "--durability",
                                                          absl::GetFlag(FLAGS_durability), "--ps",
                                                          absl::StrCat(absl::GetFlag(FLAGS_ps))}));
  TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(cluster->address()));
  TK_ASSIGN_OR_RETURN(const Tensor table, client->Declare(StandardTable()));
  StandardStep step(*client, table);
  TK_RETURN_IF_ERROR(FillRows(*client, table, 0, absl::GetFlag(FLAGS_rows)));

  std::vector<double> floors;
  std::vector<double> steps;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    TK_ASSIGN_OR_RETURN(floors.emplace_back(), MeasureFloorMs(floor));
    const double stolen = StolenSeconds();
    TK_ASSIGN_OR_RETURN(const Timings timings, step.Round(absl::GetFlag(FLAGS_steps)));
    steps.push_back(Median(timings.step_ms));
    std::cerr << absl::StrFormat(
        "floor %.2f ms, step %.2f ms (pull %.2f, push %.2f), %.2f s stolen\n", floors.back(),
        steps.back(), Median(timings.pull_ms), Median(timings.push_ms), StolenSeconds() - stolen);
  }
  const auto per_row = [&](const char* field) {
    return static_cast<double>(cluster->ShardBytes(field)) /
           static_cast<double>(absl::GetFlag(FLAGS_rows));
  };
  TK_RETURN_IF_ERROR(step.Verify());
  std::cout << absl::StrFormat(
      R"({"floor_ms": %.3f, "step_ms": %.3f, "ratio": %.3f, "bytes_per_row": %.1f, )"
      R"("peak_bytes_per_row": %.1f})"
      "\n",
      Median(floors), Median(steps), Median(steps) / Median(floors), per_row("VmRSS"),
      per_row("VmHWM"));
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("times the standard step beside its floor, and checks its results");
  absl::ParseCommandLine(argc, argv);
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = tensorkeep::bench::Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
