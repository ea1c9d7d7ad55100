#include "proto/framing.h"

#include "proto/convert.h"
#include "tests/support/fragments.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::proto {
namespace {

v1::PushRequest RandomRequest(std::mt19937_64& random) {
  v1::PushRequest request;
  request.mutable_position()->set_stream(random());
  request.set_read_version(static_cast<int64_t>(random()));
  for (size_t count = random() % 4; count > 0; --count) {
    v1::Block& block = *request.add_blocks();
    block.set_tensor(std::string(random() % 200, 'n'));
    block.set_learning_rate(0.5);
    block.add_stamps(random());
    block.set_ids(std::string(random() % 3 * 64, static_cast<char>(random())));
    block.set_values(std::string(random() % 3 * 700, static_cast<char>(random())));
  }
  return request;
}

// The message as protobuf's own classes would hold it.
v1::PushRequest Joined(v1::PushRequest head, const std::vector<WireBlock>& blocks) {
  for (const WireBlock& block : blocks) {
    v1::Block& out = *head.add_blocks() = block.header;
    out.set_ids(block.ids.ToString());
    out.set_values(block.values.ToString());
  }
  return head;
}

TEST(Framing, ReadsAndWritesOrdinaryProtobuf) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random(seed);
    const std::string stock = RandomRequest(random).SerializeAsString();
    v1::PushRequest head;
    ASSERT_OK_AND_ASSIGN(const auto blocks, Unframe(Fragmented(base::Bytes(stock), random), head));
    ASSERT_EQ(Joined(head, blocks).SerializeAsString(), stock);

    v1::PushRequest parsed;
    ASSERT_TRUE(parsed.ParseFromString(Frame(head, blocks).ToString()));
    ASSERT_EQ(parsed.SerializeAsString(), stock);
  }
}

TEST(Framing, DoesNotCopyValues) {
  const WireBlock sent{.values = base::Bytes::Own(std::vector<float>(10'000))};
  v1::PullReply head;
  ASSERT_OK_AND_ASSIGN(const auto received, Unframe(Frame(head, {&sent, 1}), head));
  ASSERT_EQ(received.at(0).values.pieces().size(), 1);
  EXPECT_EQ(received[0].values.pieces()[0].data.data(), sent.values.pieces()[0].data.data());
}

TEST(Framing, DamageIsRefusedOrReadAsProtobufReadsIt) {
  int accepted = 0;
  int refused = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random(seed);
    std::string message = RandomRequest(random).SerializeAsString();
    message[random() % std::min<size_t>(message.size(), 40)] = static_cast<char>(random());
    if (seed % 4 == 0) message.resize(random() % message.size());

    v1::PushRequest head;
    const auto blocks = Unframe(Fragmented(base::Bytes(message), random, 500), head);
    ++(blocks.ok() ? accepted : refused);
    if (!blocks.ok()) continue;
    v1::PushRequest stock;
    ASSERT_TRUE(stock.ParseFromString(message));
    ASSERT_EQ(Joined(head, *blocks).SerializeAsString(), stock.SerializeAsString());
  }
  EXPECT_GT(accepted, 300);
  EXPECT_GT(refused, 300);
}

TEST(Framing, RefusesAFloodOfEmptyBlocks) {
  std::string message;
  for (int i = 0; i < 70'000; ++i) message += {'\x7a', '\0'};
  v1::PushRequest head;
  EXPECT_THAT(Unframe(base::Bytes(message), head),
              StatusIs(absl::StatusCode::kInvalidArgument, "70000 blocks"));
}

TEST(Framing, ATagsBitsAbove32HideNoBlock) {
  const std::string message("\xfa\x80\x80\x80\x10\x00", 6);
  v1::PushRequest head;
  ASSERT_TRUE(head.ParseFromString(message));
  ASSERT_EQ(head.blocks_size(), 1);
  ASSERT_OK_AND_ASSIGN(const auto blocks, Unframe(base::Bytes(message), head));
  EXPECT_EQ(blocks.size(), 1);
  EXPECT_EQ(head.blocks_size(), 0);
}

TEST(Framing, RefusesATagOrSizeOfSixBytesAsProtobufDoes) {
  for (const char* text : {"\xfa\x80\x80\x80\x80\x00\x00", "\x7a\x80\x80\x80\x80\x80\x00"}) {
    const std::string message(text, 7);
    v1::PushRequest head;
    ASSERT_FALSE(head.ParseFromString(message));
    EXPECT_THAT(Unframe(base::Bytes(message), head),
                StatusIs(absl::StatusCode::kInvalidArgument, "not a valid"));
  }
}

TEST(Convert, SpecsSurviveTheWire) {
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    for (const InitializerSpec initializer :
         {InitializerSpec::Zeros(), InitializerSpec::Constant(1), InitializerSpec::Uniform(1, 2),
          InitializerSpec::Normal(1, 2)}) {
      const TensorSpec spec = TensorSpec::Dense("d", {2, 3}, DefaultOptimizer(kind), initializer);
      ASSERT_OK_AND_ASSIGN(const TensorSpec back, FromProto(ToProto(spec)));
      EXPECT_OK(CheckSameSpec(spec, back));
    }
  }
}

}  // namespace
}  // namespace tensorkeep::proto
