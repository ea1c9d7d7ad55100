#include "client/pull/look_ahead.h"

#include <vector>

#include "client/routing/outbox.h"
#include "core/placement.h"
#include "proto/convert.h"
#include "proto/framing.h"
#include "proto/methods.h"

namespace tensorkeep::client {

absl::StatusOr<bool> LookAhead(std::span<const UpcomingRows> rows, ShardSet& shards,
                               absl::Time deadline) {
  std::vector<Outbox> outboxes(shards.size());
  for (const UpcomingRows& upcoming : rows) {
    std::vector<std::vector<int64_t>> by_shard(shards.size());
    for (const int64_t id : upcoming.ids) by_shard[ShardOfId(id, shards.size())].push_back(id);
    for (int32_t shard = 0; shard < shards.size(); ++shard) {
      if (by_shard[shard].empty()) continue;
      outboxes[shard].Add(by_shard[shard].size(), sizeof(int64_t), [&](size_t first, size_t count) {
        const auto ids = std::span(by_shard[shard]).subspan(first, count);
        proto::WireBlock block{.ids = base::Bytes::Own(std::vector(ids.begin(), ids.end()))};
        block.header.set_tensor(upcoming.table.spec().name);
        return block;
      });
    }
  }
  v1::PullRequest head;
  *head.mutable_at() = proto::ToProto(ReadAt::Latest());
  head.set_looks_ahead(true);
  bool has_cold_rows = false;
  const auto on_reply = [&](const base::Bytes& message) {
    v1::PullReply reply;
    TK_RETURN_IF_ERROR(proto::Unframe(message, reply).status());
    has_cold_rows |= reply.has_cold_rows();
    return absl::OkStatus();
  };
  std::vector<ShardCall> calls;
  for (int32_t shard = 0; shard < shards.size(); ++shard) {
    if (outboxes[shard].empty()) continue;
    const bool one_reply = outboxes[shard].current_message() == 0;
    calls.push_back({shard,
                     {.method = proto::methods::kPull,
                      .requests = outboxes[shard].ToMessages(head),
                      .on_reply = on_reply,
                      .one_reply = one_reply}});
  }
  TK_RETURN_IF_ERROR(shards.Run(calls, deadline));
  return has_cold_rows;
}

}  // namespace tensorkeep::client
