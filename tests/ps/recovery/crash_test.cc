// Seeded histories with crashes, against a twin that never crashes.
#include <algorithm>
#include <functional>
#include <optional>

#include "core/cluster.h"
#include "core/push_id.h"
#include "tests/ps/logged_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using Fault = checkpoint::FaultFileSystem::Fault;
using Outcome = LoggedJob::Outcome;

const OptimizerSpec kAdam = DefaultOptimizer(OptimizerKind::kAdam, 0.5);
const TensorSpec kTable = TensorSpec::Table("t", 3, kAdam, InitializerSpec::Normal(0, 1));

// Plays clients that die in mid-call, and a master, on two shards.
class History {
 public:
  History(Mode mode, uint64_t seed)
      : mode_(mode), random_(seed), job_(mode, 2), twin_(mode, 2, Durability::kNone) {
    job_.keep = static_cast<int64_t>(seed % 3);
    for (LoggedJob* job : {&job_, &twin_}) {
      EXPECT_OK(job->Start());
      EXPECT_OK(job->Declare(kTable));
    }
  }

  void Step() {
    const uint64_t choice = random_() % 20;
    if (choice < 9) return Push();
    if (choice < 12) return Declare();
    if (choice < 14) return EndAStream();
    if (choice < 17) return Checkpoint();
    const auto shard = static_cast<int32_t>(random_() % 2);
    ASSERT_OK(job_.Restart(shard));
    ASSERT_EQ(job_.State(), twin_.State());
    if (mode_ == Mode::kSync && job_[shard].version() > newest_base_) ComparePreviousVersion(shard);
  }

  void CompareCheckpoints() {
    if (sealed_) CloseSealed();
    while (twin_[0].version() <= newest_checkpoint_ && !testing::Test::HasFailure()) Push();
    Deliver();
    ASSERT_OK(job_.Start());
    ASSERT_OK(job_.Checkpoint());
    ASSERT_OK(twin_.Checkpoint());
    const Version version = twin_[0].version();
    EXPECT_TRUE(BlocksOf(job_.store, version) == BlocksOf(twin_.store, version));
  }

 private:
  void OnBoth(const std::function<absl::Status(LoggedJob&)>& call) {
    ASSERT_OK(call(twin_));
    ASSERT_OK(call(job_));
  }

  // Also a resend, if it has reached every shard before.
  void Deliver() {
    if (!last_push_.empty()) OnBoth([&](LoggedJob& job) { return job.Send(last_push_); });
  }

  PushId NextId() {
    if (mode_ == Mode::kSync) {
      const int64_t number = pushes_++;
      return StepSlot{number / 3, static_cast<int32_t>(2 - (number % 3)), 3, 1 + (number % 5)};
    }
    if (sequences_.size() < 2) {
      const StreamId stream = ++streams_ % 2 == 0 ? LeasedStream(streams_) : streams_;
      for (const int32_t shard : {0, 1}) {
        OnBoth([&](LoggedJob& job) { return job[shard].streams().Open(stream); });
      }
      sequences_[stream] = 0;
    }
    auto& [stream, sequence] = random_() % 2 == 0 ? *sequences_.begin() : *sequences_.rbegin();
    return StreamPosition{stream, ++sequence};
  }

  // It reaches one shard now, and the other later.
  void Push() {
    Deliver();
    std::vector<TensorSpec> tensors;
    std::ranges::sample(declared_, std::back_inserter(tensors), 2, random_);
    last_push_ = twin_.RandomPush(NextId(), tensors, random_);
    const auto shard = static_cast<int32_t>(random_() % 2);
    OnBoth([&](LoggedJob& job) {
      return job[shard].pushes().Accept(last_push_[shard], Later()).status();
    });
  }

  // Each call is the next of the four that declare a tensor with initial values.
  void Declare() {
    const TensorSpec spec = TensorSpec::Dense(absl::StrCat("d", declared_.size()), {2}, kAdam);
    const int call = declare_calls_++ % 4;
    const int32_t shard = call == 0 || call == 3 ? 1 : 0;
    const bool owns = BlockLayout(spec).ShardOf(0, 2) == shard;
    const Operation values{OperationKind::kAssign, spec.name,
                           base::Bytes::Own(std::vector<int64_t>(owns ? 1 : 0)),
                           base::Bytes::Own(std::vector<float>(owns ? 2 : 0, declared_.size()))};
    OnBoth([&](LoggedJob& job) -> absl::Status {
      if (call < 2) return job[shard].tensors().Upload(77, {values});
      TK_ASSIGN_OR_RETURN(const std::optional<uint64_t> winner,
                          job[shard].tensors().Declare(spec, 77));
      return winner == 77 ? absl::OkStatus() : absl::DataLossError("the values are not staged");
    });
    if (call == 3) declared_.push_back(spec);
  }

  // Seals the stream of the last push, or closes the one that is sealed.
  void EndAStream() {
    if (sealed_) return CloseSealed();
    if (mode_ == Mode::kSync || last_push_.empty()) return;
    const StreamId stream = std::get<StreamPosition>(last_push_[0].id).stream;
    if (random_() % 2 == 0) Deliver();
    last_push_.clear();
    sequences_.erase(stream);
    for (const int32_t shard : {0, 1}) {
      OnBoth([&](LoggedJob& job) { return job[shard].streams().Seal(stream).status(); });
    }
    sealed_ = stream;
  }

  void CloseSealed() {
    const StreamId stream = std::exchange(sealed_, 0);
    OnBoth([&](LoggedJob& job) {
      const StreamMark last =
          std::ranges::max(job[0].streams().Seal(stream).value(),
                           job[1].streams().Seal(stream).value(), {}, &StreamMark::sequence);
      TK_RETURN_IF_ERROR(job[0].streams().Close(stream, last));
      return job[1].streams().Close(stream, last);
    });
  }

  void Checkpoint() {
    Deliver();
    if (twin_[0].version() != twin_[1].version()) CloseSealed();
    const Version version = twin_[0].version();
    const auto outcome =
        version == newest_checkpoint_ ? Outcome::kDropped : static_cast<Outcome>(random_() % 4);
    ASSERT_OK(job_.Checkpoint(outcome));
    if (outcome != Outcome::kDropped) newest_checkpoint_ = version;
    if (outcome != Outcome::kDropped && outcome != Outcome::kTemporary) newest_base_ = version;
  }

  void ComparePreviousVersion(int32_t shard) {
    std::vector<int64_t> ids;
    for (int64_t id = 0; id < 20; ++id) {
      if (BlockLayout(kTable).ShardOf(id, 2) == shard) ids.push_back(id);
    }
    const ReadBlocks rows{kTable.name, base::Bytes::Own(ids)};
    const ReadAt at = ReadAt::Fixed(twin_[shard].version() - 1);
    ASSERT_OK_AND_ASSIGN(const PullResult got,
                         ps::Pull(job_[shard].versions(), {&rows, 1}, at, Later()));
    ASSERT_OK_AND_ASSIGN(const PullResult wanted,
                         ps::Pull(twin_[shard].versions(), {&rows, 1}, at, Later()));
    ASSERT_EQ(got.blocks[0].values.ToString(), wanted.blocks[0].values.ToString());
  }

  const Mode mode_;
  std::mt19937_64 random_;
  LoggedJob job_;
  LoggedJob twin_;

  std::vector<TensorSpec> declared_ = {kTable};
  int declare_calls_ = 0;
  std::vector<tensorkeep::Push> last_push_;
  int64_t pushes_ = 0;
  uint64_t streams_ = 0;
  std::map<StreamId, int64_t> sequences_;
  StreamId sealed_ = 0;
  Version newest_checkpoint_ = -1;
  Version newest_base_ = 0;
};

class CrashTest : public testing::TestWithParam<Mode> {};

TEST_P(CrashTest, ARecoveredShardEqualsItsTwinBitForBit) {
  const uint64_t first_seed = 3 * static_cast<uint64_t>(GTEST_FLAG_GET(random_seed));
  for (uint64_t seed = first_seed; seed < first_seed + 3 && !HasFailure(); ++seed) {
    History history(GetParam(), seed);
    for (int step = 0; step < 120 && !HasFailure(); ++step) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", step ", step));
      history.Step();
    }
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    if (!HasFailure()) history.CompareCheckpoints();
  }
}

INSTANTIATE_TEST_SUITE_P(Modes, CrashTest, testing::Values(Mode::kSync, Mode::kAsync),
                         [](const auto& mode) {
                           return mode.param == Mode::kSync ? "Sync" : "Async";
                         });

// A shard's life, as calls that are safe to repeat.
std::vector<std::function<absl::Status(LoggedJob&)>> Life(bool with_checkpoint) {
  const auto push = [](int64_t sequence) {
    return [sequence](LoggedJob& job) {
      std::mt19937_64 random(sequence);
      return job.Send(job.RandomPush(StreamPosition{1, sequence}, {kTable}, random));
    };
  };
  return {[](LoggedJob& job) { return job.Declare(kTable); },
          [](LoggedJob& job) { return job[0].streams().Open(1); },
          push(1),
          [with_checkpoint](LoggedJob& job) {
            return job.Checkpoint(with_checkpoint ? Outcome::kCommitted : Outcome::kDropped);
          },
          push(2),
          [](LoggedJob& job) { return job.Restart(0); },
          push(3),
          [](LoggedJob& job) { return job[0].streams().Seal(1).status(); },
          [](LoggedJob& job) {
            return job[0].streams().Close(1, {4, {kTable.name}});
          },
          [](LoggedJob& job) { return job[0].log().Close(); }};
}

// Fails each file operation of a life in turn, and then cuts the power.
void FailEachOperation(Fault fault, bool with_checkpoint) {
  const auto life = Life(with_checkpoint);
  LoggedJob twin(Mode::kAsync, 1, Durability::kDisk);
  ASSERT_OK(twin.Start());
  std::vector<std::string> states = {twin.State()};
  for (const auto& call : life) {
    ASSERT_OK(call(twin));
    states.push_back(twin.State());
  }

  for (int64_t operations = 0;; ++operations) {
    SCOPED_TRACE(absl::StrCat("after ", operations, " operations"));
    LoggedJob job(Mode::kAsync, 1, Durability::kDisk);
    ASSERT_OK(job.Start());
    job.fs.FailAfter(operations, fault);
    size_t acknowledged = 0;
    for (; acknowledged < life.size(); ++acknowledged) {
      const absl::Status status = life[acknowledged](job);
      ASSERT_FALSE(IsLostLog(status)) << status;
      if (!status.ok()) break;
    }
    const bool failed = job.fs.failed();
    job.CutPower(operations % 2 == 0 ? std::nullopt : std::optional<uint64_t>(operations));
    ASSERT_OK(job.Start());
    // The call that failed is undecided.
    ASSERT_THAT(job.State(), testing::AnyOf(states[acknowledged],
                                            states[std::min(acknowledged + 1, life.size())]));
    if (!failed) return;
  }
}

TEST(Durability, AtDiskNoFailedLogOperationOrPowerCutLosesAnAcknowledgedChange) {
  for (const Fault fault : {Fault::kOneError, Fault::kFullDisk, Fault::kCrash}) {
    FailEachOperation(fault, /*with_checkpoint=*/false);
  }
}

TEST(Durability, AtDiskNoCrashInACheckpointOrARecoveryLosesAnAcknowledgedChange) {
  FailEachOperation(Fault::kCrash, /*with_checkpoint=*/true);
}

}  // namespace
}  // namespace tensorkeep::ps
