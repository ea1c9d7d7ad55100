// Kills a real shard process, and measures the time until a client's next push is acknowledged.
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <iostream>

#include "bench/harness.h"
#include "bench/standard_table.h"
#include "tensorkeep/allocator.h"

ABSL_FLAG(int, rounds, 3, "How often the plain restore and the one with a full log take turns");
ABSL_FLAG(int, small_rounds, 21, "How often the small model's shard is killed");

namespace tensorkeep::bench {
namespace {

// The default bound: twice the rows' weights and Adagrad state.
constexpr size_t kLogBytes = 2 * kStandardRows * 2 * kStandardDim * sizeof(float);
constexpr size_t kPushBytes = kStandardBatch * (sizeof(int64_t) + (kStandardDim * sizeof(float)));
constexpr size_t kSmallRows = 100'000;

class Bench {
 public:
  static absl::StatusOr<Bench> Start(size_t rows) {
    Bench bench;
    bench.rows_ = rows;
    // The limit is raised so that no checkpoint empties the log just as it reaches the default.
    TK_ASSIGN_OR_RETURN(bench.cluster_, Cluster::Start({"--mode", "async", "--keep-checkpoints",
                                                        "1", "--log-limit", "1TiB"}));
    TK_ASSIGN_OR_RETURN(bench.client_, Client::Connect(bench.cluster_->address()));
    TK_ASSIGN_OR_RETURN(bench.table_, bench.client_->Declare(StandardTable()));
    TK_RETURN_IF_ERROR(FillRows(*bench.client_, *bench.table_, 0, rows));
    return bench;
  }

  // In seconds, with this many standard pushes logged since the last checkpoint.
  absl::StatusOr<double> Recover(size_t logged_pushes) {
    TK_RETURN_IF_ERROR(client_->Checkpoint().status());
    for (size_t i = 0; i < logged_pushes; ++i) TK_RETURN_IF_ERROR(Push());
    TK_ASSIGN_OR_RETURN(const std::string before, client_->ModelDigest());

    const absl::Time killed = absl::Now();
    TK_RETURN_IF_ERROR(cluster_->KillShard(0));
    TK_RETURN_IF_ERROR(client_->Push(Update()).status());
    const double seconds = absl::ToDoubleSeconds(absl::Now() - killed);

    TK_ASSIGN_OR_RETURN(const std::string after, client_->ModelDigest());
    if (after != before) return absl::DataLossError("the model has changed");
    return seconds;
  }

 private:
  absl::Status Push() {
    const std::vector<int64_t> ids = DrawBatch(random_, rows_);
    return client_->Push(Update().Gradient(*table_, ids, gradients_)).status();
  }

  size_t rows_ = 0;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Client> client_;
  std::optional<Tensor> table_;
  std::mt19937_64 random_{1};
  std::vector<float> gradients_ = std::vector<float>(kStandardBatch * kStandardDim, 0.1F);
};

absl::Status Record(const char* name, const absl::StatusOr<double>& seconds,
                    std::vector<double>& all) {
  TK_RETURN_IF_ERROR(seconds.status());
  std::cerr << absl::StrFormat("%s %.3f\n", name, *seconds);
  all.push_back(*seconds);
  return absl::OkStatus();
}

absl::Status Run() {
  if (absl::GetFlag(FLAGS_rounds) < 1 || absl::GetFlag(FLAGS_small_rounds) < 1) {
    return absl::InvalidArgumentError("there is at least 1 round");
  }
  std::vector<double> small;
  {
    TK_ASSIGN_OR_RETURN(Bench bench, Bench::Start(kSmallRows));
    for (int round = 0; round < absl::GetFlag(FLAGS_small_rounds); ++round) {
      TK_RETURN_IF_ERROR(Record("small_s", bench.Recover(/*logged_pushes=*/10), small));
    }
  }
  std::vector<double> plain;
  std::vector<double> full_log;
  TK_ASSIGN_OR_RETURN(Bench bench, Bench::Start(kStandardRows));
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    TK_RETURN_IF_ERROR(Record("plain_restore_s", bench.Recover(0), plain));
    TK_RETURN_IF_ERROR(Record("full_log_s", bench.Recover((kLogBytes / kPushBytes) + 1), full_log));
  }
  std::cout << absl::StrFormat(
      R"({"small_s": %.3f, "small_longest_s": %.3f, "plain_restore_s": %.3f, "full_log_s": %.3f, )"
      R"("ratio": %.2f, "log_bytes": %d})"
      "\n",
      Median(small), std::ranges::max(small), Median(plain), Median(full_log),
      Median(full_log) / Median(plain), kLogBytes);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("measures a shard's recovery; needs 8 GB in $TMPDIR");
  absl::ParseCommandLine(argc, argv);
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = tensorkeep::bench::Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
