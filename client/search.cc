#include "client/search.h"

#include <algorithm>
#include <numeric>

#include "core/search_query.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"

namespace tensorkeep::client {

absl::StatusOr<SearchResult> SearchShards(ShardSet& shards, const Tensor& table,
                                          const SearchQuery& query, ReadAt at,
                                          absl::Time deadline) {
  v1::SearchRequest request;
  *request.mutable_at() = proto::ToProto(at);
  request.set_table(table.spec().name);
  request.set_generation(table.generation());
  request.mutable_queries()->Add(query.vectors.begin(), query.vectors.end());
  request.set_k(query.k);
  request.set_cosine(query.similarity == Similarity::kCosine);
  request.mutable_excluded()->Add(query.excluded.begin(), query.excluded.end());
  request.mutable_excluded_counts()->Add(query.excluded_counts.begin(),
                                         query.excluded_counts.end());
  TK_ASSIGN_OR_RETURN(const auto replies,
                      shards.AskAll<v1::SearchReply>(proto::methods::kSearch, request, deadline));

  SearchResult result = {.version = replies.front().version()};
  result.neighbours.resize(query.vectors.size() / table.spec().elements());
  for (const v1::SearchReply& reply : replies) {
    const int64_t total = std::accumulate(reply.counts().begin(), reply.counts().end(), int64_t{0});
    if (reply.counts_size() != std::ssize(result.neighbours) || total != reply.ids_size() ||
        total != reply.scores_size()) {
      return absl::InternalError("a shard sent malformed neighbours");
    }
    result.version = std::min(result.version, reply.version());
    for (int i = 0, next = 0; i < reply.counts_size(); ++i) {
      for (uint32_t left = reply.counts(i); left > 0; --left, ++next) {
        result.neighbours[i].push_back({reply.ids(next), reply.scores(next)});
      }
      KeepNearest(result.neighbours[i], query.k);
    }
  }
  return result;
}

}  // namespace tensorkeep::client
