#include "ps/service/model_stream.h"

#include <algorithm>

#include "base/text.h"
#include "proto/convert.h"
#include "proto/framing.h"

namespace tensorkeep::ps {
namespace {

// A client holds a chunk from every shard at once.
size_t ChunkBytes(int32_t shard_count) {
  return std::clamp<size_t>((size_t{64} << 20) / shard_count, 256 << 10, proto::kChunkBytes);
}

// Reads one part of a request.
class PartReader {
 public:
  PartReader(CallReads& shard, TensorSpec spec, const v1::GetModelRequest::Part& part)
      : shard_(shard), spec_(std::move(spec)), scans_(spec_.is_table() && part.ids().empty()) {
    const BlockLayout layout(spec_);
    const size_t block_bytes = sizeof(int64_t) + (layout.width() * sizeof(float));
    limit_ = std::max<size_t>(1, ChunkBytes(shard.shard_count()) / block_bytes);
    ids_ = layout.SlicesOf(shard.id(), shard.shard_count());
    for (const int64_t id : part.ids()) {
      if (ShardOfId(id, shard.shard_count()) == shard.id()) ids_.push_back(id);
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
    TK_ASSIGN_OR_RETURN(ScanPage page, shard_.Scan(spec_.name, from, limit_, at, deadline));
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
    TK_ASSIGN_OR_RETURN(const PullResult result, shard_.Pull({&wanted, 1}, at, deadline));
    ScanPage page{result.version, {.ids = wanted.ids, .values = result.blocks.front().values}};
    if (ids.size() < rest.size()) page.next.emplace();
    cursor.set_seen(cursor.seen() + std::ssize(ids));
    return page;
  }

  CallReads& shard_;
  const TensorSpec spec_;
  const bool scans_;
  size_t limit_;              // Blocks in a chunk.
  std::vector<int64_t> ids_;  // Unless it scans: this shard's slices, or its share of the ids.
};

}  // namespace

absl::Status SendModel(CallReads& shard, const v1::GetModelRequest& request,
                       const base::Deadline& deadline,
                       absl::FunctionRef<bool(const base::Bytes&)> send) {
  TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
  v1::ModelCursor cursor = request.resume();
  if (cursor.part() < 0 || cursor.part() >= request.parts_size()) {
    return absl::InvalidArgumentError("the request names no tensor to start with");
  }
  shard.Keep(at);
  for (int32_t index = cursor.part(); index < request.parts_size(); ++index) {
    const v1::GetModelRequest::Part& part = request.parts(index);
    if (part.tensor().empty()) return absl::InvalidArgumentError("a part names no tensor");
    TK_ASSIGN_OR_RETURN(const ShardDescription found,
                        shard.Describe(part.tensor(), Detail::kSpecs, at, deadline));
    const TensorSpec& spec = found.tensors.front().spec;
    if (!spec.is_table() && !part.ids().empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(base::Quote(spec.name), " is a dense tensor, so it has no rows to choose"));
    }
    const PartReader reader(shard, spec, part);
    v1::ModelChunk chunk;
    *chunk.mutable_spec() = proto::ToProto(spec);
    while (cursor.part() == index) {
      TK_ASSIGN_OR_RETURN(const ScanPage page, reader.Next(cursor, at, deadline));
      shard.Keep(at);  // A version that was live may have become a checkpoint.
      chunk.set_version(page.version);
      *chunk.mutable_next() = cursor;
      if (cursor.part() == request.parts_size()) chunk.clear_next();
      proto::WireBlock block{.ids = page.rows.ids, .values = page.rows.values};
      block.header.set_tensor(spec.name);
      if (!send(proto::Frame(chunk, {&block, 1})))
        return absl::CancelledError("the caller has gone");
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
