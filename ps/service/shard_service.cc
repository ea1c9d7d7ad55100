#include "ps/service/shard_service.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <iterator>

#include "checkpoint/store/convert.h"
#include "core/bags.h"
#include "core/hash.h"
#include "core/push_id.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "proto/shard_convert.h"
#include "ps/memory/push_queue.h"
#include "ps/service/read_service.h"
#include "rpc/unary.h"

namespace tensorkeep::ps {
namespace {

// Reads all messages of a push or an upload. `first` gets the first one's other fields, and
// `await_turn` is called then.
template <class Request>
absl::StatusOr<std::vector<Operation>> ReadOperations(
    rpc::ServerCall& call, Shard& shard, PushQueue::Place& place, Request& first,
    absl::FunctionRef<absl::Status()> await_turn) {
  std::vector<Operation> operations;
  size_t bytes = 0;
  Request later;
  for (Request* head = &first;; head = &later) {
    TK_RETURN_IF_ERROR(place.AwaitRoom(DeadlineOf(call)));
    TK_ASSIGN_OR_RETURN(std::vector<proto::WireBlock> blocks, ReadFramed(call, *head));
    if (head == &first) TK_RETURN_IF_ERROR(await_turn());
    for (proto::WireBlock& block : blocks) {
      TK_ASSIGN_OR_RETURN(operations.emplace_back(), proto::FromWire(std::move(block)));
    }
    const size_t added = HeldBytes(std::span(operations).last(blocks.size()));
    place.Add(added);
    shard.memory().budget.NoteGrowth(added);
    bytes += added;
    TK_RETURN_IF_ERROR(CheckPushSize(bytes));
    if (!head->more()) return operations;
    TK_RETURN_IF_ERROR(shard.pushes().MakeRoom(proto::kChunkBytes));
  }
}

// Bags take far more once they are spread over their ids than they did on the wire.
absl::Status AwaitRoomToSpread(Shard& shard, PushQueue::Place& place, const Push& push,
                               const base::Deadline& deadline) {
  const auto is_plain = [](const Operation& operation) { return operation.bag_sizes.empty(); };
  if (std::ranges::all_of(push.operations, is_plain)) return absl::OkStatus();
  TK_RETURN_IF_ERROR(place.AwaitRoom(deadline));
  place.Add(0);
  return shard.pushes().MakeRoom(std::min(HeldBytes(push.operations), kMaxSpreadBytes));
}

absl::StatusOr<v1::DeclareReply> Declare(Shard& shard, const v1::DeclareRequest& request,
                                         absl::Time /*deadline*/) {
  TK_ASSIGN_OR_RETURN(const TensorSpec spec, proto::FromProto(request.spec()));
  const Generation generation = request.has_generation()
                                    ? request.generation()
                                    : shard.model().catalog().GenerationOf(spec.name);
  TK_ASSIGN_OR_RETURN(const auto winner,
                      shard.tensors().Declare(spec, request.fingerprint(), generation));
  v1::DeclareReply reply;
  reply.set_declared(winner.has_value());
  reply.set_fingerprint(winner.value_or(0));
  reply.set_generation(generation);
  reply.set_short_of_memory(shard.memory().budget.is_short());
  reply.set_memory_budget(static_cast<int64_t>(shard.memory().budget.bytes()));
  return reply;
}

absl::StatusOr<v1::DropReply> Drop(Shard& shard, const v1::DropRequest& request,
                                   absl::Time /*deadline*/) {
  TK_ASSIGN_OR_RETURN(const Tensors::NameState name,
                      shard.tensors().Drop(request.table(), request.generation()));
  v1::DropReply reply;
  reply.set_generation(name.generation);
  reply.set_exists(name.has_table);
  return reply;
}

absl::StatusOr<v1::Empty> CheckMemory(Shard& shard, const v1::Empty& /*request*/,
                                      absl::Time /*deadline*/) {
  TK_RETURN_IF_ERROR(shard.pushes().CheckMemory());
  return v1::Empty();
}

absl::Status UploadValues(Shard& shard, rpc::ServerCall& call) {
  PushQueue::Place place(shard.memory().pushes);
  v1::StageRequest request;
  TK_ASSIGN_OR_RETURN(std::vector<Operation> values,
                      ReadOperations(call, shard, place, request, [] { return absl::OkStatus(); }));
  TK_RETURN_IF_ERROR(shard.tensors().Upload(request.fingerprint(), std::move(values)));
  call.WriteLast({});
  return absl::OkStatus();
}

struct IncomingPush {
  Push push;
  bool has_fingerprint = false;  // From its first message, or else once all of it has been read.
  bool decided = false;
};

// Fills `incoming` as far as it comes.
absl::Status ReadPush(rpc::ServerCall& call, Shard& shard, PushQueue::Place& place,
                      IncomingPush& incoming, absl::FunctionRef<absl::Status()> await_turn) {
  Push& push = incoming.push;
  v1::PushRequest request;
  const auto read_head = [&]() -> absl::Status {
    TK_ASSIGN_OR_RETURN(push.id, proto::GetPushId(request));
    const auto* position = std::get_if<StreamPosition>(&push.id);
    const bool of_task = position != nullptr && !IsLeased(position->stream);
    push.fingerprint = of_task ? kNoFingerprint : request.fingerprint();
    incoming.has_fingerprint = of_task || request.has_fingerprint();
    incoming.decided = request.decided();
    return await_turn();
  };
  TK_ASSIGN_OR_RETURN(push.operations, ReadOperations(call, shard, place, request, read_head));
  if (!std::exchange(incoming.has_fingerprint, true)) {
    push.fingerprint = HashPieces(checkpoint::EncodePush(push)) | 1;
  }
  if (request.has_read_version()) push.read_version = request.read_version();
  return AwaitRoomToSpread(shard, place, push, DeadlineOf(call));
}

v1::PushReply ReplyAt(Shard& shard, Version version) {
  v1::PushReply reply;
  reply.set_version(version);
  reply.set_short_of_memory(shard.memory().budget.is_short());
  return reply;
}

absl::Status ServePush(Shard& shard, rpc::ServerCall& call) {
  PushQueue::Place place(shard.memory().pushes);
  IncomingPush incoming;
  const Push& push = incoming.push;
  // An early push must not fill the queue, in front of those that it waits for.
  absl::Status read = ReadPush(call, shard, place, incoming,
                               [&] { return shard.pushes().AwaitTurn(push.id, DeadlineOf(call)); });
  Version version = 0;
  if (read.ok()) {
    TK_ASSIGN_OR_RETURN(version, shard.pushes().Accept(push, DeadlineOf(call), incoming.decided));
  } else if (absl::IsResourceExhausted(read) && incoming.has_fingerprint &&
             shard.pushes().HasAccepted(push.receipt())) {
    version = shard.version();  // A repeat needs no room.
  } else {
    return read;
  }
  v1::PushReply reply = ReplyAt(shard, version);
  const Generations dropped = shard.model().catalog().DroppedAmong(push.operations);
  reply.mutable_dropped()->insert(dropped.begin(), dropped.end());
  call.WriteLast(rpc::Serialize(reply));
  return absl::OkStatus();
}

absl::Status Prepare(Shard& shard, rpc::ServerCall& call) {
  PushQueue::Place place(shard.memory().pushes);
  IncomingPush incoming;
  const Push& push = incoming.push;
  absl::Status read = ReadPush(call, shard, place, incoming, [] { return absl::OkStatus(); });
  v1::PrepareReply reply;
  if (read.ok()) {
    TK_ASSIGN_OR_RETURN(const bool added, shard.pushes().Prepare(push));
    reply.set_added(added);
  } else if (!absl::IsResourceExhausted(read) || !incoming.has_fingerprint ||
             shard.pushes().NeedsPreparing(push.receipt())) {
    return read;
  }
  reply.set_taken_step(shard.pushes().TakenStep(push.id));
  const Generations dropped = shard.model().catalog().DroppedAmong(push.operations);
  reply.mutable_dropped()->insert(dropped.begin(), dropped.end());
  call.WriteLast(rpc::Serialize(reply));
  return absl::OkStatus();
}

absl::StatusOr<v1::PushReply> CommitPrepared(Shard& shard, const v1::Receipt& request,
                                             absl::Time deadline) {
  TK_ASSIGN_OR_RETURN(const Receipt receipt, proto::FromProto(request));
  TK_ASSIGN_OR_RETURN(const Version version, shard.pushes().Commit(receipt, deadline));
  return ReplyAt(shard, version);
}

absl::StatusOr<v1::Empty> Discard(Shard& shard, const v1::Receipt& request,
                                  absl::Time /*deadline*/) {
  TK_ASSIGN_OR_RETURN(const Receipt receipt, proto::FromProto(request));
  TK_RETURN_IF_ERROR(shard.pushes().Discard(receipt));
  return v1::Empty();
}

absl::StatusOr<v1::Receipts> GetReceipts(Shard& shard, const v1::Empty& /*request*/,
                                         absl::Time /*deadline*/) {
  v1::Receipts reply;
  const auto [winners, prepared] = shard.pushes().ListReceipts();
  for (const Receipt& receipt : winners) *reply.add_receipts() = proto::ToProto(receipt);
  for (const Receipt& receipt : prepared) *reply.add_prepared() = proto::ToProto(receipt);
  return reply;
}

absl::StatusOr<v1::Empty> Complete(Shard& shard, const v1::Receipts& request, absl::Time deadline) {
  for (const v1::Receipt& receipt : request.receipts()) {
    const absl::Status committed = CommitPrepared(shard, receipt, deadline).status();
    // A push that was sent in one phase is prepared nowhere, and has a fingerprint for each shard.
    if (!absl::IsNotFound(committed) && !absl::IsAlreadyExists(committed)) {
      TK_RETURN_IF_ERROR(committed);
    }
  }
  return v1::Empty();
}

absl::StatusOr<v1::Empty> OpenStream(Shard& shard, const v1::StreamRequest& request,
                                     absl::Time /*deadline*/) {
  TK_RETURN_IF_ERROR(shard.streams().Open(request.stream()));
  return v1::Empty();
}

absl::StatusOr<v1::StreamMark> SealStream(Shard& shard, const v1::StreamRequest& request,
                                          absl::Time /*deadline*/) {
  TK_ASSIGN_OR_RETURN(const StreamMark mark, shard.streams().Seal(request.stream()));
  return proto::ToProto(mark);
}

absl::StatusOr<v1::Empty> CloseStream(Shard& shard, const v1::CloseStreamRequest& request,
                                      absl::Time /*deadline*/) {
  TK_RETURN_IF_ERROR(shard.streams().Close(request.stream(), proto::FromProto(request.mark())));
  return v1::Empty();
}

absl::StatusOr<v1::ShardProgress> GetProgress(Shard& shard, const v1::Empty& /*request*/,
                                              absl::Time /*deadline*/) {
  const ShardProgress progress = shard.streams().Progress();
  v1::ShardProgress reply;
  reply.set_version(progress.version);
  *reply.mutable_streams() = checkpoint::ToProto(progress.streams);
  reply.mutable_sealed()->Add(progress.sealed.begin(), progress.sealed.end());
  return reply;
}

absl::StatusOr<v1::Cut> BeginRound(Shard& shard, const v1::Round& round, absl::Time /*deadline*/) {
  TK_ASSIGN_OR_RETURN(const Cut reached, shard.rounds().Begin(round.number(), round.last()));
  v1::Cut reply;
  reply.set_version(reached.version);
  reply.set_pending_slots(reached.pending_slots);
  reply.mutable_sequences()->insert(reached.sequences.begin(), reached.sequences.end());
  return reply;
}

absl::StatusOr<v1::Cut> Freeze(Shard& shard, const v1::FreezeRequest& request,
                               absl::Time /*deadline*/) {
  const v1::Cut& cut = request.cut();
  TK_ASSIGN_OR_RETURN(
      const Cut frozen,
      shard.rounds().Freeze(request.round().number(),
                            {cut.version(), {cut.sequences().begin(), cut.sequences().end()}}));
  v1::Cut reply;
  reply.set_version(frozen.version);
  reply.set_pending_slots(frozen.pending_slots);
  return reply;
}

absl::Status Save(Shard& shard, rpc::ServerCall& call) {
  v1::Round round;
  TK_ASSIGN_OR_RETURN(const base::Bytes message, rpc::ReadRequest(call));
  TK_RETURN_IF_ERROR(rpc::Parse(message, round));
  auto saving = std::async(std::launch::async, [&] { return shard.rounds().Save(round.number()); });
  // The next master clears unfinished saves away, so none may go on without its own.
  while (saving.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (call.abandoned()) shard.rounds().End(round.number());
  }
  TK_ASSIGN_OR_RETURN(const checkpoint::ShardReport report, saving.get());
  call.WriteLast(rpc::Serialize(checkpoint::ToProto(report)));
  return absl::OkStatus();
}

absl::StatusOr<v1::Empty> Reopen(Shard& shard, const v1::Empty& /*request*/,
                                 absl::Time /*deadline*/) {
  shard.rounds().Reopen();
  return v1::Empty();
}

absl::StatusOr<v1::Empty> EndRound(Shard& shard, const v1::Round& round, absl::Time /*deadline*/) {
  shard.rounds().End(round.number(), round.committed());
  if (round.committed()) TK_RETURN_IF_ERROR(shard.log().Trim());
  return v1::Empty();
}

}  // namespace

std::vector<rpc::Method> ShardMethods(Shard& shard) {
  const auto on_shard = [&shard](auto handler) {
    return std::bind_front(handler, std::ref(shard));
  };
  return {
      rpc::UnaryMethod<v1::DeclareRequest>(proto::methods::kDeclare, on_shard(Declare)),
      rpc::UnaryMethod<v1::DropRequest>(proto::methods::kDrop, on_shard(Drop)),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kCheckMemory, on_shard(CheckMemory)),
      {proto::methods::kStageValues, on_shard(UploadValues)},
      {proto::methods::kPush, on_shard(ServePush)},
      {proto::methods::kPrepare, on_shard(Prepare)},
      rpc::UnaryMethod<v1::Receipt>(proto::methods::kCommit, on_shard(CommitPrepared)),
      rpc::UnaryMethod<v1::Receipt>(proto::methods::kDiscard, on_shard(Discard)),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kGetReceipts, on_shard(GetReceipts)),
      rpc::UnaryMethod<v1::Receipts>(proto::methods::kComplete, on_shard(Complete)),
      {proto::methods::kPull, std::bind_front(ServePull, std::ref(shard.versions()))},
      {proto::methods::kSearch, std::bind_front(ServeSearch, std::ref(shard.versions()))},
      {proto::methods::kGetModel, std::bind_front(ServeGetModel, std::ref(shard.versions()))},
      rpc::UnaryMethod<v1::DescribeRequest>(
          proto::methods::kDescribe, std::bind_front(ServeDescribe, std::ref(shard.versions()))),
      rpc::UnaryMethod<v1::StreamRequest>(proto::methods::kOpenStream, on_shard(OpenStream)),
      rpc::UnaryMethod<v1::StreamRequest>(proto::methods::kSealStream, on_shard(SealStream)),
      rpc::UnaryMethod<v1::CloseStreamRequest>(proto::methods::kCloseStream, on_shard(CloseStream)),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kGetProgress, on_shard(GetProgress)),
      rpc::UnaryMethod<v1::Round>(proto::methods::kBeginRound, on_shard(BeginRound)),
      rpc::UnaryMethod<v1::FreezeRequest>(proto::methods::kFreeze, on_shard(Freeze)),
      {proto::methods::kSave, on_shard(Save)},
      rpc::UnaryMethod<v1::Round>(proto::methods::kEndRound, on_shard(EndRound)),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kReopen, on_shard(Reopen)),
  };
}

}  // namespace tensorkeep::ps
