#include "client/declare.h"

#include <algorithm>

#include "base/text.h"
#include "proto/convert.h"
#include "proto/methods.h"

namespace tensorkeep::client {
namespace {

template <class Reply, class Request>
absl::StatusOr<Reply> AskFirst(ShardSet& shards, const char* method, const Request& request,
                               absl::Time deadline) {
  Reply reply;
  ShardCall call{0, rpc::UnaryCall(nullptr, method, request, reply)};
  TK_RETURN_IF_ERROR(shards.Run({&call, 1}, deadline));
  return reply;
}

// Shard 0 comes last, so whatever it picks is already uploaded everywhere.
absl::Status Upload(ShardSet& shards, const InitialValues& values, absl::Time deadline) {
  v1::StageRequest head;
  head.set_fingerprint(values.fingerprint);
  std::vector<ShardCall> calls;
  calls.reserve(shards.size());
  for (int32_t shard = 0; shard < shards.size(); ++shard) {
    calls.push_back({shard,
                     {.method = proto::methods::kStageValues,
                      .requests = values.assignment.shards[shard].ToMessages(head),
                      .on_reply = [](const base::Bytes& /*empty*/) { return absl::OkStatus(); }}});
  }
  TK_RETURN_IF_ERROR(shards.Run(std::span(calls).subspan(1), deadline));
  return shards.Run(std::span(calls).first(1), deadline);
}

}  // namespace

absl::StatusOr<Generation> DeclareEverywhere(ShardSet& shards, Precheck& precheck,
                                             const TensorSpec& spec,
                                             const std::optional<InitialValues>& values,
                                             absl::Time deadline) {
  v1::DeclareRequest request;
  *request.mutable_spec() = proto::ToProto(spec);
  if (values) request.set_fingerprint(values->fingerprint);
  const auto declare_on_first = [&] {
    return AskFirst<v1::DeclareReply>(shards, proto::methods::kDeclare, request, deadline);
  };
  TK_ASSIGN_OR_RETURN(v1::DeclareReply decision, declare_on_first());
  if (!decision.declared() && values) {
    // A shard that still has the dropped table would keep no upload.
    if (decision.generation() > 0) {
      v1::DropRequest drop;
      drop.set_table(spec.name);
      drop.set_generation(decision.generation());
      TK_RETURN_IF_ERROR(
          shards.AskAll<v1::DropReply>(proto::methods::kDrop, drop, deadline).status());
    }
    TK_RETURN_IF_ERROR(Upload(shards, *values, deadline));
    TK_ASSIGN_OR_RETURN(decision, declare_on_first());
  }
  if (decision.declared()) {
    request.set_fingerprint(decision.fingerprint());
    request.set_generation(decision.generation());
    precheck.NoteGeneration(spec.name, decision.generation());
    TK_ASSIGN_OR_RETURN(const auto replies, shards.AskAll<v1::DeclareReply>(
                                                proto::methods::kDeclare, request, deadline));
    for (const v1::DeclareReply& reply : replies) {
      if (reply.short_of_memory()) precheck.NoteShortOfMemory();
      precheck.NoteMemoryBudget(reply.memory_budget());
    }
    if (std::ranges::all_of(replies, &v1::DeclareReply::declared)) return decision.generation();
  }
  return absl::DataLossError(absl::StrCat("a shard has lost the initial values of ",
                                          base::Quote(spec.name), "; restart the job"));
}

absl::Status DropEverywhere(ShardSet& shards, Precheck& precheck, const std::string& table,
                            absl::Time deadline) {
  TK_RETURN_IF_ERROR(ValidateGeneration(table, 0));
  v1::DropRequest request;
  request.set_table(table);
  TK_ASSIGN_OR_RETURN(const auto found,
                      AskFirst<v1::DropReply>(shards, proto::methods::kDrop, request, deadline));
  request.set_generation(found.generation() + (found.exists() ? 1 : 0));
  if (request.generation() == 0) {
    return absl::NotFoundError(absl::StrCat("no table is named ", base::Quote(table)));
  }
  TK_RETURN_IF_ERROR(
      AskFirst<v1::DropReply>(shards, proto::methods::kDrop, request, deadline).status());
  precheck.NoteGeneration(table, request.generation());
  return shards.AskAll<v1::DropReply>(proto::methods::kDrop, request, deadline).status();
}

}  // namespace tensorkeep::client
