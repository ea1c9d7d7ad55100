// What nodes and clients send to each other.

#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint/store/convert.h"
#include "metrics/accumulator.h"
#include "proto/checkpoint.pb.h"
#include "proto/convert.h"
#include "proto/job_convert.h"
#include "proto/script_convert.h"
#include "proto/shard_convert.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

using checkpoint::FromProto;
using checkpoint::ToProto;
using proto::FromProto;
using proto::ToProto;

bool HasGroup(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    if (unknown.field(i).type() == google::protobuf::UnknownField::TYPE_GROUP) return true;
  }
  return false;
}

v1::Block Joined(const proto::WireBlock& block) {
  v1::Block joined = block.header;
  joined.set_ids(block.ids.ToString());
  joined.set_values(block.values.ToString());
  return joined;
}

void CheckOperation(const proto::WireBlock& block) {
  const absl::StatusOr<Operation> operation = proto::FromWire(block);
  if (!operation.ok()) {
    RequireRefusal(operation.status(), {absl::StatusCode::kInvalidArgument});
    return;
  }
  v1::Block expected = Joined(block);
  expected.DiscardUnknownFields();
  expected.clear_stamps();
  if (expected.scale() == 1) expected.clear_scale();
  Require(Joined(proto::ToWire(*operation)).SerializeAsString() == expected.SerializeAsString(),
          "an operation keeps all that its block says");
}

// The oracle is protobuf's own parser.
template <class Message>
bool CheckFraming(const base::Bytes& bytes) {
  Message stock;
  const bool valid = stock.ParseFromString(bytes.ToString());
  Message head;
  const absl::StatusOr<std::vector<proto::WireBlock>> blocks = proto::Unframe(bytes, head);
  if (!blocks.ok()) {
    RequireRefusal(blocks.status(), {absl::StatusCode::kInvalidArgument});
    Require(!valid || HasGroup(stock) || std::ranges::any_of(stock.blocks(), HasGroup),
            "of valid protobuf, only proto2's groups are refused");
    return false;
  }
  Require(valid, "protobuf accepts what Unframe accepts");
  Require(head.blocks().empty(), "no block stays in the head");
  Message joined = head;
  for (const proto::WireBlock& block : *blocks) {
    *joined.add_blocks() = Joined(block);
    CheckOperation(block);
  }
  const std::string expected = stock.SerializeAsString();
  Require(joined.SerializeAsString() == expected, "Unframe reads what protobuf reads");
  Require(stock.ParseFromString(proto::Frame(head, *blocks).ToString()) &&
              stock.SerializeAsString() == expected,
          "protobuf reads what Frame writes");
  return true;
}

bool RunFraming(Input input) {
  constexpr std::array kChecks = {CheckFraming<v1::PushRequest>, CheckFraming<v1::StageRequest>,
                                  CheckFraming<v1::PullRequest>, CheckFraming<v1::PullReply>,
                                  CheckFraming<v1::ModelChunk>};
  const auto check = kChecks[input.Choice() % kChecks.size()];
  const uint8_t cuts = input.Choice();
  return check(InPieces(input.Rest(), cuts));
}

std::vector<std::string> FramingSeeds() {
  std::vector<proto::WireBlock> blocks;
  for (const Operation& operation : SampleOperations()) blocks.push_back(proto::ToWire(operation));
  blocks[1].header.add_stamps(9);
  v1::PushRequest sync;
  proto::SetPushId(StepSlot{3, 1, 4, 256}, sync);
  v1::PushRequest async;
  proto::SetPushId(StreamPosition{5, 1}, async);
  async.set_read_version(2);
  v1::StageRequest stage;
  stage.set_fingerprint(11);
  v1::PullRequest pull;
  *pull.mutable_at() = proto::ToProto(ReadAt::Fixed(3));
  v1::PullReply reply;
  reply.set_version(3);
  v1::ModelChunk chunk;
  *chunk.mutable_spec() = proto::ToProto(SampleSpecs()[1]);
  chunk.mutable_next()->set_after_id(7);
  // Frame shares values of this size, and copies smaller ones.
  const proto::WireBlock large = {.values = base::Bytes(std::string(1024, 'v'))};
  return {Input::Of({0, 0}, {proto::Frame(sync, blocks).ToString()}),
          Input::Of({0, 2}, {proto::Frame(async, blocks).ToString()}),
          Input::Of({1, 3}, {proto::Frame(stage, blocks).ToString()}),
          Input::Of({2, 5}, {proto::Frame(pull, blocks).ToString()}),
          Input::Of({3, 20}, {proto::Frame(reply, {&large, 1}).ToString()}),
          Input::Of({4, 255}, {proto::Frame(chunk, blocks).ToString()})};
}

enum class Conversion : uint8_t { kExact, kNormalizes };

template <class Message, Conversion conversion = Conversion::kExact>
bool RunConversion(Input input) {
  Message sent;
  if (!sent.ParseFromString(std::string(input.Rest()))) return false;
  const auto value = FromProto(sent);
  if (!value.ok()) {
    RequireRefusal(value.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const Message resent = ToProto(*value);
  Require(conversion == Conversion::kNormalizes || Equivalent(sent, resent),
          "a conversion loses nothing");
  Require(Equivalent(resent, ToProto(Must(FromProto(resent)))), "what is written reads back");
  return true;
}

template <class Value>
std::vector<std::string> Serialized(const std::vector<Value>& values) {
  std::vector<std::string> seeds;
  seeds.reserve(values.size());
  for (const Value& value : values) seeds.push_back(ToProto(value).SerializeAsString());
  return seeds;
}

StageCall SampleCall() { return {.worker = 1, .run = "monday", .stage = 2, .spec = SampleStage()}; }

std::vector<std::string> NextRequestSeeds() {
  const StageReport report = {.task = 4, .mean_loss = 0.5, .sums = SampleSums(), .version = 12};
  return Serialized<StageRequest>(
      {{.call = SampleCall(), .finished = report, .held = 1, .more = true, .first_held = 5}});
}

std::vector<std::string> NextReplySeeds() {
  const StageTask task = {
      .index = 5, .batch_count = 1, .version = 11, .slot_count = 4, .stream = 9};
  return Serialized<StageReply>({{.tasks = {task}, .first_version = 10, .sums = SampleSums()}});
}

bool RunAccumulator(Input input) {
  const absl::StatusOr<metrics::MetricsAccumulator> parsed =
      metrics::MetricsAccumulator::Parse(input.Rest());
  if (!parsed.ok()) {
    RequireRefusal(parsed.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const metrics::Metrics metrics = parsed->Result();
  for (const double share : {metrics.auc.value_or(0), metrics.accuracy.value_or(0)}) {
    Require(share >= 0 && share <= 1, "AUC and accuracy are between 0 and 1");
  }
  Require(std::isfinite(metrics.logloss.value_or(0) + metrics.rmse.value_or(0)), "loss is finite");
  Require(Must(metrics::MetricsAccumulator::Parse(parsed->Serialize())).Result() == metrics,
          "an accumulator reads back");

  metrics::MetricsAccumulator total(parsed->objective());
  total.Add(0.25, 1);
  if (!total.Merge(*parsed).ok()) {
    Require(parsed->records() == INT64_MAX, "only too many records keep a merge from happening");
    return true;
  }
  Require(Must(metrics::MetricsAccumulator::Parse(total.Serialize())).records() ==
              parsed->records() + 1,
          "a merge counts every record");
  return true;
}

std::vector<std::string> AccumulatorSeeds() {
  std::vector<std::string> seeds;
  for (const Objective objective : {Objective::kBinary, Objective::kRegression}) {
    metrics::MetricsAccumulator accumulator(objective);
    seeds.push_back(accumulator.Serialize());
    for (int i = 0; i < 9; ++i) accumulator.Add(i / 8.0, i % 2);
    seeds.push_back(accumulator.Serialize());
  }
  return seeds;
}

}  // namespace

Target WireTarget() {
  return {
      "wire",
      {{"framing", RunFraming, FramingSeeds},
       {"spec", RunConversion<v1::TensorSpec, Conversion::kNormalizes>,
        [] { return Serialized(SampleSpecs()); }},
       {"settings", RunConversion<v1::ClusterSettings>,
        [] {
          return Serialized<ClusterSettings>({{Mode::kAsync, 3, 7, true}});
        }},
       {"read-at", RunConversion<v1::ReadAt>,
        [] { return Serialized<ReadAt>({ReadAt::Fixed(300)}); }},
       {"model", RunConversion<v1::ModelConfig, Conversion::kNormalizes>,
        [] { return Serialized<ModelConfig>({DefaultModelConfig(ModelKind::kDeepFm)}); }},
       {"report", RunConversion<v1::ShardReport, Conversion::kNormalizes>,
        [] { return Serialized<checkpoint::ShardReport>({SampleReport(1)}); }},
       {"next-request", RunConversion<v1::NextRequest, Conversion::kNormalizes>, NextRequestSeeds},
       {"next-reply", RunConversion<v1::NextReply>, NextReplySeeds},
       {"group", RunConversion<v1::GroupRequest>,
        [] {
          return Serialized<GroupRequest>({{SampleCall(), 1, "localhost:1", 10}});
        }},
       {"accumulator", RunAccumulator, AccumulatorSeeds}}};
}

}  // namespace tensorkeep::fuzz
