#include "ps/model/live_model.h"

#include "tests/ps/shard_fixture.h"

namespace tensorkeep::ps {
namespace {

class LiveModelTest : public testing::Test {
 protected:
  LiveModelTest() {
    table_ = model_.catalog().Make(TensorSpec::Table("t", 1, kSubtract)).value();
    model_.catalog().Add(table_);
  }

  ModelUpdate Subtract(float value) const {
    return CheckOperations(model_.catalog(), std::vector{Gradient({5}, {value})}).value();
  }
  float Row() const {
    float row = 0;
    table_->Read(Ids{5}, {&row, 1});
    return row;
  }

  LiveModel model_{0, {}};
  TensorPtr table_;
};

TEST_F(LiveModelTest, KeepsTheVersionBeforeOnlyIfAsked) {
  model_.Apply({.update = Subtract(8), .rate_divisor = 4});
  EXPECT_EQ(model_.HoldStill().previous, nullptr);
  model_.Apply({.update = Subtract(1), .keeps_previous = true});

  const LiveModel::Hold hold = model_.HoldStill();
  EXPECT_EQ(hold.version, 2);
  float row = Row();
  EXPECT_EQ(row, -3);
  hold.previous->Rewind(*table_, Ids{5}, {&row, 1});
  EXPECT_EQ(row, -2);
}

TEST_F(LiveModelTest, NobodySeesAVersionBeforeTheWorkBesideItHasEnded) {
  Version seen = -1;
  model_.Apply({Subtract(1)}, [&] { seen = model_.version(); });
  EXPECT_EQ(seen, 0);
  EXPECT_OK(model_.Await(1, absl::InfinitePast()));
}

TEST_F(LiveModelTest, ADropMakesNoVersion) {
  model_.Apply({Subtract(1)});
  model_.Drop("t", 1);
  EXPECT_EQ(model_.version(), 1);
  EXPECT_EQ(model_.last_drop(), 1);
  EXPECT_THAT(model_.catalog().Find("t"), StatusIs(StatusCode::kNotFound, "dropped"));
  EXPECT_TRUE(model_.meter().Read().tensors.empty());
}

}  // namespace
}  // namespace tensorkeep::ps
