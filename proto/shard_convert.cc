#include "proto/shard_convert.h"

#include "base/text.h"
#include "proto/convert.h"

namespace tensorkeep::proto {
namespace {

template <class Message>
void WriteId(const PushId& id, Message& message) {
  if (const auto* slot = std::get_if<StepSlot>(&id)) {
    v1::StepSlot& out = *message.mutable_slot();
    out.set_step(slot->step);
    out.set_slot(slot->slot);
    out.set_slot_count(slot->slot_count);
    out.set_records(slot->records);
  } else {
    message.mutable_position()->set_stream(std::get<StreamPosition>(id).stream);
    message.mutable_position()->set_sequence(std::get<StreamPosition>(id).sequence);
  }
}

template <class Message>
absl::StatusOr<PushId> ReadId(const Message& message) {
  if (message.has_slot()) {
    const v1::StepSlot& slot = message.slot();
    return PushId(StepSlot{slot.step(), slot.slot(), slot.slot_count(), slot.records()});
  }
  if (message.has_position()) {
    return PushId(StreamPosition{message.position().stream(), message.position().sequence()});
  }
  return absl::InvalidArgumentError("a push's first message needs a slot or a stream position");
}

}  // namespace

WireBlock ToWire(Operation operation) {
  WireBlock block{.ids = std::move(operation.ids), .values = std::move(operation.values)};
  block.header.set_tensor(std::move(operation.tensor));
  block.header.set_operation(static_cast<v1::Block::Operation>(operation.kind));
  if (operation.learning_rate) block.header.set_learning_rate(*operation.learning_rate);
  block.header.set_precision(ToProto(operation.precision));
  if (operation.scale != 1) block.header.set_scale(operation.scale);
  block.header.mutable_bag_sizes()->Add(operation.bag_sizes.begin(), operation.bag_sizes.end());
  block.header.set_generation(operation.generation);
  return block;
}

absl::StatusOr<Operation> FromWire(WireBlock block) {
  const v1::Block& header = block.header;
  if (!v1::Block::Operation_IsValid(header.operation())) {
    return absl::InvalidArgumentError(absl::StrCat("unknown operation ", header.operation(), " on ",
                                                   base::Quote(header.tensor())));
  }
  Operation operation{.kind = static_cast<OperationKind>(header.operation()),
                      .tensor = header.tensor(),
                      .ids = std::move(block.ids),
                      .values = std::move(block.values),
                      .generation = header.generation()};
  if (header.has_learning_rate()) operation.learning_rate = header.learning_rate();
  TK_ASSIGN_OR_RETURN(operation.precision, FromProto(header.precision()));
  if (header.has_scale()) operation.scale = header.scale();
  operation.bag_sizes.assign(header.bag_sizes().begin(), header.bag_sizes().end());
  return operation;
}

void SetPushId(const PushId& id, v1::PushRequest& request) { WriteId(id, request); }

absl::StatusOr<PushId> GetPushId(const v1::PushRequest& request) { return ReadId(request); }

v1::Receipt ToProto(const Receipt& receipt) {
  v1::Receipt out;
  WriteId(receipt.id, out);
  out.set_fingerprint(receipt.fingerprint);
  return out;
}

absl::StatusOr<Receipt> FromProto(const v1::Receipt& receipt) {
  TK_ASSIGN_OR_RETURN(const PushId id, ReadId(receipt));
  return Receipt{id, receipt.fingerprint()};
}

v1::StreamMark ToProto(const StreamMark& mark) {
  v1::StreamMark out;
  out.set_sequence(mark.sequence);
  out.mutable_stepped()->Add(mark.stepped.begin(), mark.stepped.end());
  return out;
}

StreamMark FromProto(const v1::StreamMark& mark) {
  return {mark.sequence(), {mark.stepped().begin(), mark.stepped().end()}};
}

}  // namespace tensorkeep::proto
