#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <csignal>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "launcher/child_process.h"
#include "tests/chaos/support/checks.h"
#include "tests/chaos/support/writer.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::chaos {
namespace {

constexpr int kWriters = 2;
constexpr int kLeastLives = 3;  // Of each.

using AcknowledgedByLife = std::map<int64_t, int64_t>;

// Kills a writer at a random moment after its first push. Returns how many were acknowledged.
int64_t LiveAndDie(const std::string& address, int64_t life) {
  const ScratchDir dir;
  const launcher::ChildProcess::Command command = {.program = TENSORKEEP_WRITER,
                                                   .arguments = {address, absl::StrCat(life)},
                                                   .output = dir.path() / "dots",
                                                   .errors = dir.path() / "errors"};
  auto process =
      launcher::ChildProcess::Start(command, [](int /*code*/, int /*signal*/) {}).value();
  EXPECT_TRUE(
      Eventually([&] { return process->finished() || !FileContent(command.output).empty(); }));
  std::mt19937_64 random(life);
  absl::SleepFor(absl::Microseconds(random() % 100'000));
  process.reset();
  EXPECT_EQ(FileContent(command.errors), "");
  return std::ssize(FileContent(command.output));
}

AcknowledgedByLife WriteUnderFire(Killer& killer, WatchedJob& job) {
  const std::string address = job.status().address;
  std::mutex mutex;
  AcknowledgedByLife acknowledged;
  std::vector<std::jthread> threads;
  threads.reserve(kWriters);
  for (int number = 0; number < kWriters; ++number) {
    threads.emplace_back([&, number](const std::stop_token& finish) {
      for (int lives = 0; lives < kLeastLives || !finish.stop_requested(); ++lives) {
        const int64_t life = (lives * kWriters) + number;
        const int64_t pushes = LiveAndDie(address, life);
        const std::lock_guard lock(mutex);
        acknowledged[life] = pushes;
        if (::testing::Test::HasFailure()) return;
      }
    });
  }
  killer.Torment(job);
  threads.clear();
  return acknowledged;
}

void AuditWriters(const std::string& address, const AcknowledgedByLife& acknowledged) {
  ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(address));
  ASSERT_OK_AND_ASSIGN(const Tensor bulk, client->Declare(writer::BulkSpec()));
  ASSERT_OK_AND_ASSIGN(const Tensor marks, client->Declare(writer::MarksSpec()));
  Version applied = 0;
  int64_t unacknowledged = 0;
  for (const auto& [life, pushes] : acknowledged) {
    for (int64_t push = 0; push <= pushes; ++push) {
      const std::vector<int64_t> ids = writer::MarkIds(life, push);
      std::vector<float> read(ids.size());
      ASSERT_OK(client->Pull(Reads().Rows(marks, ids, read)));
      const bool counts = push < pushes || read.front() != 0;
      EXPECT_THAT(read, ::testing::Each(counts ? 1 : 0)) << "push " << push << " of life " << life;
      applied += counts ? 1 : 0;
      unacknowledged += counts && push == pushes ? 1 : 0;
    }
  }
  absl::PrintF("%d writers killed; %d pushes applied, %d of them unacknowledged\n",
               acknowledged.size(), applied, unacknowledged);
  const std::vector<int64_t> ids = writer::BulkIds();
  std::vector<float> rows(writer::kRows * writer::kWidth);
  ASSERT_OK_AND_ASSIGN(const Version version, client->Pull(Reads().Rows(bulk, ids, rows)));
  EXPECT_EQ(version, applied);
  EXPECT_EQ(std::ranges::count(rows, static_cast<float>(applied)), std::ssize(rows));
}

}  // namespace

void CheckWritersWithoutIds(Killer& killer) {
  while (!killer.satisfied() && !::testing::Test::HasFailure()) {
    WatchedJob job(Arguments{"cluster", "--mode", "sync", "--log-limit", "16MB"} +
                   ChaosFlags(writer::kShards));
    ASSERT_TRUE(job.AwaitRunning()) << job.Report();
    const AcknowledgedByLife acknowledged = WriteUnderFire(killer, job);
    ASSERT_FALSE(::testing::Test::HasFailure()) << job.Report();
    ASSERT_TRUE(job.AwaitRunning()) << job.Report();
    EXPECT_FALSE(job.reasons().contains("RolledBack"));
    job.master().Signal(SIGTERM);
    ASSERT_EQ(job.AwaitExit(), 0) << job.Report();

    // A copy has no log to draw on.
    const ScratchDir copy;
    Program restore(
        {"checkpoint", "restore", "--job-dir", job.store().job_dir(), "--to", copy.path()});
    ASSERT_EQ(restore.Wait(), 0) << restore.errors();
    Program served({"cluster", "--mode", "sync", "--job-dir", copy.path(), "--json"});
    ASSERT_TRUE(Eventually([&] { return served.output().ends_with("\n"); })) << served.errors();
    AuditWriters(served.json().at("address"), acknowledged);
  }
}

}  // namespace tensorkeep::chaos
