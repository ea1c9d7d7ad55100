#include "ps/service/read_service.h"

#include <algorithm>

#include "base/text.h"
#include "proto/convert.h"
#include "proto/framing.h"
#include "proto/shard_convert.h"
#include "rpc/unary.h"

namespace tensorkeep::ps {
namespace {

absl::StatusOr<ReadBlocks> ToRead(proto::WireBlock block) {
  const v1::Block& header = block.header;
  ReadBlocks read{.tensor = header.tensor(),
                  .ids = std::move(block.ids),
                  .stamps = {header.stamps().begin(), header.stamps().end()},
                  .bag_sizes = {header.bag_sizes().begin(), header.bag_sizes().end()},
                  .generation = header.generation()};
  TK_ASSIGN_OR_RETURN(read.precision, proto::FromProto(header.precision()));
  return read;
}

proto::WireBlock ToWire(ReadBlocks read) {
  proto::WireBlock block{.ids = std::move(read.ids), .values = std::move(read.values)};
  block.header.set_tensor(std::move(read.tensor));
  block.header.mutable_stamps()->Add(read.stamps.begin(), read.stamps.end());
  block.header.set_precision(proto::ToProto(read.precision));
  return block;
}

absl::StatusOr<base::Bytes> AnswerPull(VersionSource& source, ReadAt at, bool looks_ahead,
                                       std::vector<proto::WireBlock> blocks, int64_t number,
                                       const base::Deadline& deadline) {
  std::vector<ReadBlocks> wanted;
  wanted.reserve(blocks.size());
  for (proto::WireBlock& block : blocks) {
    TK_ASSIGN_OR_RETURN(wanted.emplace_back(), ToRead(std::move(block)));
  }
  v1::PullReply reply;
  reply.set_request(number);
  if (looks_ahead) {
    reply.set_has_cold_rows(source.FetchColdRows(wanted, at, /*waits=*/false));
    return proto::Frame(reply, {});
  }
  TK_ASSIGN_OR_RETURN(PullResult result, Pull(source, wanted, at, deadline));
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = ToWire(std::move(result.blocks[i]));
  reply.set_version(result.version);
  return proto::Frame(reply, blocks);
}

// A client holds a chunk from every shard at once.
size_t ChunkBytes(int32_t shard_count) {
  return std::clamp<size_t>((size_t{64} << 20) / shard_count, 256 << 10, proto::kChunkBytes);
}

// Reads one part of a request.
class PartReader {
 public:
  PartReader(VersionSource& source, TensorSpec spec, const v1::GetModelRequest::Part& part)
      : source_(source), spec_(std::move(spec)), scans_(spec_.is_table() && part.ids().empty()) {
    const BlockLayout layout(spec_);
    const size_t block_bytes = sizeof(int64_t) + (layout.width() * sizeof(float));
    limit_ = std::max<size_t>(1, ChunkBytes(source.shard_count()) / block_bytes);
    ids_ = layout.SlicesOf(source.shard(), source.shard_count());
    for (const int64_t id : part.ids()) {
      if (ShardOfId(id, source.shard_count()) == source.shard()) ids_.push_back(id);
    }
  }

  // Moves `cursor` on, to the next part after this one's last chunk.
  absl::StatusOr<ScanPage> Next(v1::ModelCursor& cursor, ReadAt at,
                                const base::Deadline& deadline) const {
    TK_ASSIGN_OR_RETURN(ScanPage page,
                        scans_ ? NextRows(cursor, at, deadline) : NextChosen(cursor, at, deadline));
    if (!page.next) {
      cursor.set_part(cursor.part() + 1);
      cursor.clear_partition();
      cursor.clear_after_id();
      cursor.clear_seen();
    }
    return page;
  }

 private:
  absl::StatusOr<ScanPage> NextRows(v1::ModelCursor& cursor, ReadAt at,
                                    const base::Deadline& deadline) const {
    ScanCursor from{cursor.partition()};
    if (cursor.has_after_id()) from.after_id = cursor.after_id();
    TK_ASSIGN_OR_RETURN(ScanPage page, Scan(source_, spec_.name, from, limit_, at, deadline));
    if (page.next) {
      cursor.set_partition(page.next->partition);
      cursor.set_after_id(*page.next->after_id);
    }
    return page;
  }

  absl::StatusOr<ScanPage> NextChosen(v1::ModelCursor& cursor, ReadAt at,
                                      const base::Deadline& deadline) const {
    const auto rest = std::span(ids_).subspan(std::min<size_t>(cursor.seen(), ids_.size()));
    const auto ids = rest.first(std::min(limit_, rest.size()));
    const ReadBlocks wanted{spec_.name, base::Bytes::Own(std::vector(ids.begin(), ids.end()))};
    TK_ASSIGN_OR_RETURN(const PullResult result, Pull(source_, {&wanted, 1}, at, deadline));
    ScanPage page{result.version, {.ids = wanted.ids, .values = result.blocks.front().values}};
    if (ids.size() < rest.size()) page.next.emplace();
    cursor.set_seen(cursor.seen() + std::ssize(ids));
    return page;
  }

  VersionSource& source_;
  const TensorSpec spec_;
  const bool scans_;
  size_t limit_;              // Blocks in a chunk.
  std::vector<int64_t> ids_;  // Unless it scans: this shard's slices, or its share of the ids.
};

}  // namespace

base::Deadline DeadlineOf(const rpc::ServerCall& call) {
  return {call.deadline(), [&call] { return call.abandoned(); }};
}

absl::StatusOr<std::vector<proto::WireBlock>> ReadFramed(rpc::ServerCall& call,
                                                         google::protobuf::MessageLite& head) {
  const std::optional<base::Bytes> message = call.Read();
  if (!message) return absl::InvalidArgumentError("the call ended before its last message");
  return proto::Unframe(*message, head);
}

absl::Status ServePull(VersionSource& source, rpc::ServerCall& call) {
  v1::PullRequest request;
  checkpoint::CheckpointPin pin;
  for (int64_t number = 0;; ++number) {
    TK_ASSIGN_OR_RETURN(std::vector<proto::WireBlock> blocks, ReadFramed(call, request));
    TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
    if (request.more() && !pin) pin = source.Pin(at);
    TK_ASSIGN_OR_RETURN(
        const base::Bytes reply,
        AnswerPull(source, at, request.looks_ahead(), std::move(blocks), number, DeadlineOf(call)));
    if (!request.more()) {
      call.WriteLast(reply);
      return absl::OkStatus();
    }
    if (!call.Write(reply)) return absl::CancelledError("the caller has gone");
  }
}

absl::Status ServeSearch(VersionSource& source, rpc::ServerCall& call) {
  v1::SearchRequest request;
  TK_ASSIGN_OR_RETURN(const base::Bytes message, rpc::ReadRequest(call));
  TK_RETURN_IF_ERROR(rpc::Parse(message, request));
  TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
  const SearchQuery query = {{request.queries().begin(), request.queries().end()},
                             request.k(),
                             request.cosine() ? Similarity::kCosine : Similarity::kInnerProduct,
                             {request.excluded().begin(), request.excluded().end()},
                             {request.excluded_counts().begin(), request.excluded_counts().end()}};
  std::optional<Generation> generation;
  if (request.has_generation()) generation = request.generation();
  TK_ASSIGN_OR_RETURN(const SearchResult result,
                      Search(source, request.table(), generation, query, at, DeadlineOf(call)));
  v1::SearchReply reply;
  reply.set_version(result.version);
  for (const std::vector<Neighbour>& neighbours : result.neighbours) {
    reply.add_counts(static_cast<uint32_t>(neighbours.size()));
    for (const auto& [id, score] : neighbours) {
      reply.add_ids(id);
      reply.add_scores(score);
    }
  }
  call.WriteLast(rpc::Serialize(reply));
  return absl::OkStatus();
}

absl::Status ServeGetModel(VersionSource& source, rpc::ServerCall& call) {
  v1::GetModelRequest request;
  TK_ASSIGN_OR_RETURN(const base::Bytes message, rpc::ReadRequest(call));
  TK_RETURN_IF_ERROR(rpc::Parse(message, request));
  return SendModel(source, request, call);
}

absl::StatusOr<v1::DescribeReply> ServeDescribe(VersionSource& source,
                                                const v1::DescribeRequest& request,
                                                absl::Time deadline) {
  TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
  if (!v1::DescribeRequest::Detail_IsValid(request.detail())) {
    return absl::InvalidArgumentError(absl::StrCat("unknown detail ", request.detail()));
  }
  TK_ASSIGN_OR_RETURN(
      const ShardDescription description,
      Describe(source, request.tensor(), static_cast<Detail>(request.detail()), at, deadline));
  v1::DescribeReply reply;
  reply.set_version(description.version);
  reply.mutable_generations()->insert(description.generations.begin(),
                                      description.generations.end());
  for (const TensorSummary& tensor : description.tensors) {
    v1::DescribeReply::Tensor& out = *reply.add_tensors();
    *out.mutable_spec() = proto::ToProto(tensor.spec);
    out.set_blocks(static_cast<int64_t>(tensor.blocks));
    out.set_steps(tensor.steps);
    out.set_digest(tensor.digest);
  }
  return reply;
}

absl::Status SendModel(VersionSource& source, const v1::GetModelRequest& request,
                       rpc::ServerCall& call) {
  const base::Deadline deadline = DeadlineOf(call);
  TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
  v1::ModelCursor cursor = request.resume();
  if (cursor.part() < 0 || cursor.part() >= request.parts_size()) {
    return absl::InvalidArgumentError("the request names no tensor to start with");
  }
  checkpoint::CheckpointPin pin = source.Pin(at);
  for (int32_t index = cursor.part(); index < request.parts_size(); ++index) {
    const v1::GetModelRequest::Part& part = request.parts(index);
    if (part.tensor().empty()) return absl::InvalidArgumentError("a part names no tensor");
    TK_ASSIGN_OR_RETURN(const ShardDescription found,
                        Describe(source, part.tensor(), Detail::kSpecs, at, deadline));
    const TensorSpec& spec = found.tensors.front().spec;
    if (!spec.is_table() && !part.ids().empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(base::Quote(spec.name), " is a dense tensor, so it has no rows to choose"));
    }
    const PartReader reader(source, spec, part);
    v1::ModelChunk chunk;
    *chunk.mutable_spec() = proto::ToProto(spec);
    while (cursor.part() == index) {
      TK_ASSIGN_OR_RETURN(const ScanPage page, reader.Next(cursor, at, deadline));
      if (!pin) pin = source.Pin(at);  // A version that was live may have become a checkpoint.
      chunk.set_version(page.version);
      *chunk.mutable_next() = cursor;
      if (cursor.part() == request.parts_size()) chunk.clear_next();
      proto::WireBlock block{.ids = page.rows.ids, .values = page.rows.values};
      block.header.set_tensor(spec.name);
      if (!call.Write(proto::Frame(chunk, {&block, 1}))) {
        return absl::CancelledError("the caller has gone");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
