#include <absl/strings/str_format.h>

#include <algorithm>
#include <numeric>
#include <stop_token>
#include <thread>
#include <vector>

#include "core/placement.h"
#include "tensorkeep/client.h"
#include "tests/chaos/support/checks.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

// Whole-number gradients through SGD at rate 1 sum exactly in any order. Each push adds to rows and
// a dense tensor that all pushes share, and to a receipt of its own on each shard, which tells a
// lost push from a doubled one.
namespace tensorkeep::chaos {
namespace {

constexpr int32_t kPushedShards = 3;
constexpr int kPushers = 4;
// So that faults also land in the other calls, and in the opening and closing of streams.
constexpr int kReconnectingPusher = 0;
constexpr int kSavingPusher = 1;
// Enough that a shard spends a while between logging a push and answering it.
constexpr int64_t kSharedRows = 30000;
constexpr int64_t kSharedDim = 2;
constexpr int64_t kSharedFloats = kSharedRows * kSharedDim;

struct PushedModel {
  Tensor shared;
  Tensor dense;
  Tensor receipts;
};

absl::StatusOr<PushedModel> DeclarePushedModel(Client& client) {
  const OptimizerSpec sgd = DefaultOptimizer(OptimizerKind::kSgd, 1);
  TK_ASSIGN_OR_RETURN(Tensor shared, client.Declare(TensorSpec::Table("shared", kSharedDim, sgd)));
  TK_ASSIGN_OR_RETURN(Tensor dense,
                      client.Declare(TensorSpec::Dense("dense", {kSharedFloats}, sgd)));
  TK_ASSIGN_OR_RETURN(Tensor receipts, client.Declare(TensorSpec::Table("receipts", 1, sgd)));
  return PushedModel{std::move(shared), std::move(dense), std::move(receipts)};
}

std::vector<int64_t> SharedIds() {
  std::vector<int64_t> ids(kSharedRows);
  std::iota(ids.begin(), ids.end(), -kSharedRows / 2);
  return ids;
}

// What `pushes` pushes add to the shared rows, and to the dense tensor.
std::vector<float> SharedSum(int64_t pushes) {
  std::vector<float> values(kSharedFloats);
  for (int64_t i = 0; i < kSharedFloats; ++i) values[i] = static_cast<float>(pushes * (i % 3 + 1));
  return values;
}

std::vector<int64_t> ReceiptIds(int pusher, int64_t push) {
  std::vector<int64_t> ids;
  for (int64_t id = (push * kPushers + pusher) << 16; std::ssize(ids) < kPushedShards; ++id) {
    if (ShardOfId(id, kPushedShards) == std::ssize(ids)) ids.push_back(id);
  }
  return ids;
}

// One client's life. Counts its acknowledged pushes in `pushes`, and ends at the first error.
absl::Status PushUntil(const std::stop_token& finish, const ClientOptions& options,
                       const std::string& address, int pusher, int64_t& pushes) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Client::Connect(address, options));
  TK_ASSIGN_OR_RETURN(const PushedModel model, DeclarePushedModel(*client));
  const std::vector<int64_t> shared_ids = SharedIds();
  const std::vector<float> gradient = SharedSum(-1);
  const std::vector<float> minus_ones(kPushedShards, -1);
  while (!finish.stop_requested()) {
    const std::vector<int64_t> receipt_ids = ReceiptIds(pusher, pushes);
    Update update;
    update.Gradient(model.shared, shared_ids, gradient).Gradient(model.dense, gradient);
    update.Gradient(model.receipts, receipt_ids, minus_ones);
    TK_RETURN_IF_ERROR(WithContext(client->Push(update).status(), "pushing"));
    if (++pushes % 8 != 0) continue;

    std::vector<float> read(kPushedShards);
    TK_RETURN_IF_ERROR(WithContext(
        client->Pull(Reads().Rows(model.receipts, receipt_ids, read)).status(), "pulling"));
    EXPECT_THAT(read, ::testing::Each(1)) << "just after push " << pushes;
    if (pusher == kReconnectingPusher) break;
    if (pusher == kSavingPusher && pushes % 32 == 0) {
      TK_RETURN_IF_ERROR(WithContext(client->Checkpoint().status(), "asking for a checkpoint"));
    }
  }
  return WithContext(client->Close(), "closing");
}

// Returns how many pushes each client made.
std::vector<int64_t> PushUnderFire(Killer& killer, WatchedJob& job, const std::string& address) {
  std::vector<int64_t> pushes(kPushers);
  std::stop_source give_up;
  std::vector<std::jthread> threads;
  threads.reserve(kPushers);
  for (int pusher = 0; pusher < kPushers; ++pusher) {
    threads.emplace_back([&, pusher](const std::stop_token& finish) {
      const ClientOptions options = {.stop = give_up.get_token()};
      while (!finish.stop_requested()) {
        ASSERT_OK(PushUntil(finish, options, address, pusher, pushes[pusher]));
      }
    });
  }
  killer.Torment(job);
  if (::testing::Test::HasFailure() || job.master().ended()) give_up.request_stop();
  threads.clear();
  return pushes;
}

void AuditPushes(const char* which, const std::string& address,
                 const std::vector<int64_t>& pushes) {
  SCOPED_TRACE(which);
  ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(address));
  ASSERT_OK_AND_ASSIGN(const PushedModel model, DeclarePushedModel(*client));
  std::vector<int64_t> receipt_ids;
  for (int pusher = 0; pusher < kPushers; ++pusher) {
    for (int64_t push = 0; push < pushes[pusher]; ++push) {
      std::ranges::copy(ReceiptIds(pusher, push), std::back_inserter(receipt_ids));
    }
  }
  const std::vector<int64_t> shared_ids = SharedIds();
  std::vector<float> receipts(receipt_ids.size());
  std::vector<float> shared(kSharedFloats);
  DenseCopy dense(model.dense);
  ASSERT_OK_AND_ASSIGN(const Version version,
                       client->Pull(Reads()
                                        .Rows(model.receipts, receipt_ids, receipts)
                                        .Rows(model.shared, shared_ids, shared)
                                        .Dense(dense)));

  const int64_t total = std::reduce(pushes.begin(), pushes.end());
  int64_t lost = 0;
  int64_t doubled = 0;
  for (int64_t push = 0; push < total; ++push) {
    const auto [least, most] =
        std::ranges::minmax(std::span(receipts).subspan(push * kPushedShards, kPushedShards));
    lost += least < 1 ? 1 : 0;
    doubled += most > 1 ? 1 : 0;
  }
  absl::PrintF("%s: %d pushes, %d lost, %d doubled\n", which, total, lost, doubled);
  EXPECT_EQ(lost, 0);
  EXPECT_EQ(doubled, 0);
  EXPECT_EQ(version, total);
  EXPECT_TRUE(shared == SharedSum(total));
  EXPECT_TRUE(std::ranges::equal(dense.values(), SharedSum(total)));
}

// In a copy, which has no log to draw on.
void AuditLastCheckpoint(WatchedJob& job, const std::vector<int64_t>& pushes) {
  Program stop({"stop", "--timeout", "120", "--job-dir", job.store().job_dir()});
  ASSERT_EQ(stop.Wait(), 0) << stop.output() << stop.errors();
  ASSERT_EQ(job.AwaitExit(), 0);

  const ScratchDir copy;
  Program restore(
      {"checkpoint", "restore", "--job-dir", job.store().job_dir(), "--to", copy.path()});
  ASSERT_EQ(restore.Wait(), 0) << restore.errors();
  Program served({"cluster", "--mode", "async", "--job-dir", copy.path(), "--json"});
  ASSERT_TRUE(Eventually([&] { return served.output().ends_with("\n"); })) << served.errors();
  AuditPushes("checkpoint", served.json().at("address"), pushes);
}

}  // namespace

void CheckAsyncPushes(Killer& killer, const Arguments& flags) {
  while (!killer.satisfied() && !::testing::Test::HasFailure()) {
    WatchedJob job(Arguments{"cluster", "--mode", "async", "--log-limit", "8MB"} + ChaosFlags() +
                   flags);
    ASSERT_TRUE(job.AwaitRunning()) << job.Report();
    const std::string address = job.status().address;
    const std::vector<int64_t> pushes = PushUnderFire(killer, job, address);
    ASSERT_FALSE(::testing::Test::HasFailure()) << job.Report();
    AuditPushes("live", address, pushes);
    if (!::testing::Test::HasFailure()) AuditLastCheckpoint(job, pushes);
    EXPECT_FALSE(job.reasons().contains("RolledBack"));
    ASSERT_FALSE(::testing::Test::HasFailure()) << job.Report();
  }
}

}  // namespace tensorkeep::chaos
