#include <future>
#include <numeric>

#include "tests/ps/shard_fixture.h"

namespace tensorkeep::ps {
namespace {

// Its row for each id is the id.
class IdentityTable final : public TensorView {
 public:
  const TensorSpec& spec() const override { return spec_; }
  uint64_t StampOf(int64_t /*slice*/) const override { return kNoStamp; }
  RowSweep Sweep() const override { return nullptr; }
  absl::StatusOr<TensorSummary> Summarize(Detail /*detail*/) const override {
    return TensorSummary{spec_};
  }

  absl::StatusOr<base::Bytes> Read(std::span<const int64_t> ids) const override {
    return base::Bytes::Own(Floats(ids.begin(), ids.end()));
  }

  absl::StatusOr<ScannedRows> Scan(ScanCursor from, size_t limit) const override {
    return ScanInMemory(*this, from, limit, [](int32_t partition) {
      return partition == 2 ? Ids{30, 10, 20} : partition == 9 ? Ids{5} : Ids{};
    });
  }

 private:
  const TensorSpec spec_ = TensorSpec::Table("t", 1, kSubtract);
};

TEST(ScanInMemory, GoesByPartitionAndThenById) {
  const IdentityTable table;
  const ScannedRows first = table.Scan({}, 2).value();
  EXPECT_THAT(first.ids, ElementsAre(10, 20));
  const ScannedRows rest = table.Scan(first.next.value(), 3).value();
  EXPECT_THAT(rest.values.ToVector<float>(), ElementsAre(30, 5));
  EXPECT_FALSE(rest.next);
}

TEST_F(AsyncShardTest, AScanSeesEachLastingRowOnceWhileTheTableGrows) {
  Ids lasting(3000);
  std::iota(lasting.begin(), lasting.end(), -3000);
  ASSERT_OK(Send(1, {Assign(lasting, Floats(lasting.size(), 1))}));
  Ids seen;
  Ids fresh(50);
  for (std::optional cursor = ScanCursor{}; cursor;) {
    ASSERT_OK_AND_ASSIGN(const ScanPage page,
                         ps::Scan(shard_.versions(), "t", *cursor, 61, {}, Later()));
    ASSERT_LE(page.rows.ids.size(), 61 * sizeof(int64_t));
    for (const int64_t id : page.rows.ids.ToVector<int64_t>()) {
      if (id < 0) seen.push_back(id);
    }
    cursor = page.next;
    std::iota(fresh.begin(), fresh.end(), fresh.back() + 1);
    ASSERT_OK(Send(page.version + 1, {Assign(fresh, Floats(fresh.size()))}));
  }
  std::ranges::sort(seen);
  EXPECT_EQ(seen, lasting);
}

TEST_F(AsyncShardTest, ASearchHoldsNoPushUpAndSeesNoneOfIt) {
  Ids ids(6000);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<Ids> thirds = {{ids.begin(), ids.begin() + 2000},
                                   {ids.begin() + 2000, ids.begin() + 4000},
                                   {ids.begin() + 4000, ids.end()}};
  const Floats ones(2000, 1);
  ASSERT_OK(Send(1, {Assign(thirds[0], ones), Assign(thirds[1], ones)}));
  // A search asks now and then whether its caller has gone. This answers once a push is through.
  bool pushed = false;
  const auto push = [&] {
    if (std::exchange(pushed, true)) return false;
    const std::vector changes = {Gradient(thirds[0], ones), Delete(thirds[1]),
                                 Assign(thirds[2], ones)};
    EXPECT_OK(std::async(std::launch::async, [&] { return Send(2, changes); }).get());
    return false;
  };
  std::vector<Neighbour> before;
  before.reserve(4000);
  for (int64_t id = 0; id < 4000; ++id) before.push_back({id, 1});
  while (!pushed) {
    ASSERT_OK_AND_ASSIGN(const SearchResult result, ps::Search(shard_.versions(), "t", std::nullopt,
                                                               {{1}, 9000}, {}, {Later(), push}));
    ASSERT_EQ(result.version, 1);
    ASSERT_EQ(result.neighbours.at(0), before);
  }
  EXPECT_THAT(Read({0, 4000}), ElementsAre(0, 1));
}

TEST_F(AsyncShardTest, ASearchEndsAtItsDeadline) {
  EXPECT_THAT(ps::Search(shard_.versions(), "t", std::nullopt, {{1}}, {}, absl::InfinitePast()),
              StatusIs(StatusCode::kDeadlineExceeded, "fewer queries"));
}

TEST_F(AsyncShardTest, UnchangedSlicesAreNotSentAgain) {
  const auto pull = [&](uint64_t stamp) {
    return Pull({"d", base::Bytes::Own(Ids{0}), {stamp}}, {}).value().blocks.at(0);
  };
  const uint64_t stamp = pull(0).stamps.at(0);
  ASSERT_OK(Send(1, {Gradient({1}, {1})}));
  EXPECT_TRUE(pull(stamp).values.empty());
  ASSERT_OK(Send(2, {Gradient({0}, {1, 2}, "d")}));
  EXPECT_THAT(pull(stamp).values.ToVector<float>(), ElementsAre(-1, -2));
}

TEST_F(AsyncShardTest, ReadsSayWhatTheyAre) {
  EXPECT_THAT(Pull({"t"}, ReadAt::Fixed(0)), StatusIs(StatusCode::kNotFound, "at version 0"));
  EXPECT_THAT(Pull({"t"}, ReadAt::Minimum(1), absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "the shard is at version 0"));
  auto waiting = std::async(std::launch::async, [&] { return Read({1}, ReadAt::Minimum(1)); });
  ASSERT_OK(Send(1, {Gradient({1}, {2})}));
  EXPECT_THAT(waiting.get(), ElementsAre(-2));
}

TEST_F(AsyncShardTest, AWaitEndsWhenItsCallerHasGone) {
  EXPECT_FALSE(ps::Pull(shard_.versions(), {}, ReadAt::Minimum(1),
                        {absl::InfiniteFuture(), [] { return true; }})
                   .ok());
}

TEST_F(AsyncShardTest, ABadPullWaitsForNoVersion) {
  EXPECT_THAT(Pull({"d", base::Bytes::Own(Ids{7})}, ReadAt::Minimum(99)),
              StatusIs(StatusCode::kInvalidArgument, "has slices 0 to 0"));
}

TEST_F(AsyncShardTest, StoppingEndsWaits) {
  auto waiting = std::async(std::launch::async, [&] { return Pull({"t"}, ReadAt::Minimum(9)); });
  shard_.Stop();
  EXPECT_THAT(waiting.get(), StatusIs(StatusCode::kUnavailable, "stopping"));
}

TEST_F(SyncShardTest, TheLastStepsInputsStayReadable) {
  ASSERT_OK(Send({0}, {Assign({1, 2, 3}, {10, 20, 30}), Assign({0}, {5, 6}, "d")}));
  ASSERT_OK(Send({1}, {Gradient({1, 4}, {1, 1}), Delete({2}), Gradient({0}, {1, 1}, "d")}));
  EXPECT_THAT(Read({1, 2, 3, 4}, ReadAt::Fixed(2)), ElementsAre(9, 0, 30, -1));
  EXPECT_THAT(Read({1, 2, 3, 4}, ReadAt::Fixed(1)), ElementsAre(10, 20, 30, 0));
  EXPECT_THAT(Pull({"t"}, ReadAt::Fixed(0)), StatusIs(StatusCode::kNotFound, "versions 1 and 2"));

  // A copy of one version is never taken for the other.
  ReadBlocks held{"d", base::Bytes::Own(Ids{0}), {0}};
  for (const Version version : {2, 1, 2}) {
    const ReadBlocks reply = Pull(held, ReadAt::Fixed(version)).value().blocks.at(0);
    EXPECT_THAT(reply.values.ToVector<float>(), ElementsAre(6 - version, 7 - version));
    held.stamps = reply.stamps;
  }
}

}  // namespace
}  // namespace tensorkeep::ps
