#include "tensorkeep/client.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>

#include "base/system.h"
#include "base/text.h"
#include "client/call_queue.h"
#include "client/declare.h"
#include "client/pull/get_model.h"
#include "client/pull/look_ahead.h"
#include "client/pull/pull_calls.h"
#include "client/push/pusher.h"
#include "client/push/reroute.h"
#include "client/search.h"
#include "client/shard_admin.h"
#include "core/hash.h"
#include "core/operation.h"
#include "core/search_query.h"
#include "core/worker_environment.h"
#include "proto/cluster.pb.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "rpc/auth/credentials.h"
#include "rpc/heartbeat.h"
#include "rpc/retry.h"

namespace tensorkeep {
namespace {

// A worker command that a master launched is watched for as long as it has a client.
std::unique_ptr<rpc::Heartbeat> HeartbeatIfLaunched(const rpc::Channel& master) {
  int32_t worker = 0;
  const bool launched = base::EnvironmentVariable(kAddressVariable) == master.address() &&
                        absl::SimpleAtoi(base::EnvironmentVariable(kWorkerIdVariable), &worker);
  return launched ? rpc::Heartbeat::OfWorker(master.address(), worker, master.credentials())
                  : nullptr;
}

absl::StatusOr<Credentials> CredentialsOf(const ClientOptions& options) {
  if (!options.credentials) return rpc::CredentialFiles::FromEnvironment().Load();
  TK_RETURN_IF_ERROR(rpc::Validate(*options.credentials));
  return *options.credentials;
}

std::future<absl::StatusOr<Version>> Ready(absl::StatusOr<Version> result) {
  std::promise<absl::StatusOr<Version>> promise;
  promise.set_value(std::move(result));
  return promise.get_future();
}

absl::Status CheckIsTable(const Tensor& tensor) {
  if (tensor.spec().is_table()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(base::Quote(tensor.spec().name), " is a dense tensor, so it has no rows"));
}

}  // namespace

bool WasRefused(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || client::Precheck::HasRefused(status);
}

struct Client::State {
  State(ClientOptions client_options, std::unique_ptr<client::ShardSet> shard_set,
        std::shared_ptr<rpc::Channel> channel)
      : options(std::move(client_options)),
        master(std::move(channel)),
        shards(std::move(shard_set)),
        pusher(*shards, master) {}

  absl::Time Deadline() const { return absl::Now() + options.timeout; }

  absl::StatusOr<client::EncodedPush> Encode(const Update& update) const {
    TK_ASSIGN_OR_RETURN(client::EncodedPush push,
                        client::PushEncoder::Encode(update, id, shards->Latest().routes(),
                                                    shards->settings().mode));
    if (const Version pulled = last_pulled; !push.computed_at && pulled >= 0) {
      push.computed_at = pulled;
    }
    return push;
  }

  absl::StatusOr<std::vector<v1::DescribeReply>> Describe(const std::string& tensor,
                                                          v1::DescribeRequest::Detail detail,
                                                          ReadAt at) const {
    v1::DescribeRequest request;
    *request.mutable_at() = proto::ToProto(at);
    request.set_tensor(tensor);
    request.set_detail(detail);
    return shards->ThroughMoves([&, deadline = Deadline()](client::ShardSet& latest) {
      return latest.AskAll<v1::DescribeReply>(proto::methods::kDescribe, request, deadline);
    });
  }

  const uint64_t id = base::RandomId();
  const ClientOptions options;
  const std::shared_ptr<rpc::Channel> master;
  const std::unique_ptr<rpc::Heartbeat> heartbeat = HeartbeatIfLaunched(*master);
  const std::unique_ptr<client::ShardSet> shards;
  client::Pusher pusher;
  std::atomic<Version> last_pulled = -1;
  client::CallQueue pulls;
  client::CallQueue pushes;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const std::string& address,
                                                        const ClientOptions& options) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, CredentialsOf(options));
  auto master = std::make_shared<rpc::Channel>(address, "", std::move(credentials));
  TK_ASSIGN_OR_RETURN(
      auto shards,
      client::ShardSet::Discover(master, absl::Now() + options.connect_timeout, options.stop));
  // So that a writer that starts again sees all of its predecessor's last push, or none of it. If
  // a shard is slow to answer, the master sees to it.
  client::CompleteCommits(*shards, absl::Now() + absl::Seconds(1)).IgnoreError();
  return std::unique_ptr<Client>(
      new Client(std::make_unique<State>(options, std::move(shards), std::move(master))));
}

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}

// A caller who wants the status calls Close.
Client::~Client() { Close().IgnoreError(); }

absl::Status Client::Close() {
  state_->pulls.Drain();
  state_->pushes.Drain();
  // A program that is ending should not wait long for a job that has gone.
  return state_->pusher.Close(std::min(state_->Deadline(), absl::Now() + absl::Seconds(10)));
}

const ClusterSettings& Client::settings() const { return state_->shards->Latest().settings(); }

absl::StatusOr<Tensor> Client::Declare(const TensorSpec& spec,
                                       std::span<const float> initial_values) {
  TK_RETURN_IF_ERROR(Validate(spec));
  Tensor tensor(spec, state_->id);
  std::optional<client::InitialValues> values;
  if (!initial_values.empty()) {
    if (spec.is_table()) {
      return absl::InvalidArgumentError(absl::StrCat(
          base::Quote(spec.name), " is a table: declare it without values, then assign its rows"));
    }
    const uint64_t of_spec = HashText(proto::ToProto(spec).SerializeAsString());
    values =
        client::InitialValues{.fingerprint = HashBytes(std::as_bytes(initial_values), of_spec) | 1};
    TK_ASSIGN_OR_RETURN(values->assignment,
                        state_->Encode(Update().Assign(tensor, initial_values)));
  }
  const auto declare = [&, deadline = state_->Deadline()](client::ShardSet& shards) {
    if (values) client::Reroute(values->assignment, shards.size());
    return client::DeclareEverywhere(shards, state_->pusher.precheck(), spec, values, deadline);
  };
  TK_ASSIGN_OR_RETURN(tensor.generation_, state_->shards->ThroughMoves(declare));
  return tensor;
}

absl::Status Client::Drop(const std::string& table) {
  state_->pushes.Drain();
  return state_->shards->ThroughMoves([&, deadline = state_->Deadline()](client::ShardSet& shards) {
    return client::DropEverywhere(shards, state_->pusher.precheck(), table, deadline);
  });
}

absl::StatusOr<Version> Client::Pull(const Reads& reads, ReadAt at) {
  const auto pull = [&, deadline = state_->Deadline()](client::ShardSet& shards) {
    return client::PullCalls::Run(reads, at, shards, shards.routes(), deadline);
  };
  TK_ASSIGN_OR_RETURN(const client::PullCalls::Result result, state_->shards->ThroughMoves(pull));
  if (result.asked_every_shard) state_->shards->NoteReachedByAll(result.lowest_version);
  // Gradients come from live weights, whatever old versions are read in between.
  if (at.kind == ReadAt::Kind::kMinimum) state_->last_pulled = result.lowest_version;
  return result.lowest_version;
}

absl::StatusOr<bool> Client::LookAhead(std::span<const UpcomingRows> rows) {
  return state_->shards->ThroughMoves([&, deadline = state_->Deadline()](client::ShardSet& shards) {
    return client::LookAhead(rows, shards, deadline);
  });
}

absl::StatusOr<Version> Client::LowestVersion() {
  return state_->shards->AwaitVersion(0, state_->Deadline());
}

absl::StatusOr<Version> Client::Push(const Update& update, const PushId& id) {
  TK_ASSIGN_OR_RETURN(client::EncodedPush push, state_->Encode(update));
  state_->pushes.Drain();
  return state_->pusher.Send(std::move(push), {id, client::FingerprintOf(update, id)},
                             state_->Deadline());
}

absl::StatusOr<Version> Client::Push(const Update& update) {
  TK_ASSIGN_OR_RETURN(client::EncodedPush push, state_->Encode(update));
  state_->pushes.Drain();
  return state_->pusher.SendNext(std::move(push), state_->Deadline());
}

absl::StatusOr<Version> Client::Resend() {
  state_->pushes.Drain();
  return state_->pusher.Resend(state_->Deadline());
}

std::future<absl::StatusOr<Version>> Client::PullAsync(Reads reads, ReadAt at) {
  return state_->pulls.Add([this, reads = std::move(reads), at] { return Pull(reads, at); });
}

// A future keeps its call alive, so each call moves its push out to free it.
std::future<absl::StatusOr<Version>> Client::PushAsync(const Update& update, const PushId& id) {
  absl::StatusOr<client::EncodedPush> push = state_->Encode(update);
  if (!push.ok()) return Ready(push.status());
  const Receipt receipt = {id, client::FingerprintOf(update, id)};
  if (state_->pusher.precheck().MayRefuse(*push)) {
    state_->pushes.Drain();
    return Ready(state_->pusher.Send(*std::move(push), receipt, state_->Deadline()));
  }
  return state_->pushes.Add([this, push = *std::move(push), receipt]() mutable {
    return state_->pusher.Send(std::exchange(push, {}), receipt, state_->Deadline());
  });
}

std::future<absl::StatusOr<Version>> Client::PushAsync(const Update& update) {
  absl::StatusOr<client::EncodedPush> push = state_->Encode(update);
  if (!push.ok()) return Ready(push.status());
  return state_->pushes.Add([this, push = *std::move(push)]() mutable {
    return state_->pusher.SendNext(std::move(push), state_->Deadline());
  });
}

absl::StatusOr<Version> Client::Checkpoint(const std::string& tag, bool move) {
  state_->pushes.Drain();
  v1::CheckpointRequest request;
  request.set_tag(tag);
  request.set_move_tag(move);
  request.set_incarnation(state_->shards->history());
  TK_ASSIGN_OR_RETURN(const auto reply, rpc::CallWithRetries<v1::CheckpointReply>(
                                            state_->master, proto::methods::kCheckpoint, request,
                                            state_->Deadline(), state_->options.stop));
  return reply.version();
}

absl::Status Client::GetModel(ReadAt at, const ModelVisitor& visit,
                              std::span<const ModelPart> parts) {
  v1::GetModelRequest request;
  *request.mutable_at() = proto::ToProto(at);
  for (const ModelPart& part : parts) {
    v1::GetModelRequest::Part& added = *request.add_parts();
    added.set_tensor(part.tensor);
    added.mutable_ids()->Add(part.ids.begin(), part.ids.end());
  }
  if (request.ByteSizeLong() > kMaxMessageBytes / 2) {
    return absl::InvalidArgumentError(absl::StrCat("GetModel takes up to ", kMaxMessageBytes / 16,
                                                   " ids; ask for them in several calls"));
  }
  return client::StreamModel(
      *state_->shards, std::move(request), state_->options.timeout,
      [&](const base::Bytes& message) { return client::VisitChunk(message, visit); });
}

absl::StatusOr<std::vector<TensorSpec>> Client::Tensors() {
  TK_ASSIGN_OR_RETURN(const auto replies,
                      state_->Describe("", v1::DescribeRequest::SPECS, ReadAt::Latest()));
  std::vector<TensorSpec> specs;
  for (const v1::DescribeReply::Tensor& tensor : replies.front().tensors()) {
    TK_ASSIGN_OR_RETURN(specs.emplace_back(), proto::FromProto(tensor.spec()));
  }
  return specs;
}

absl::StatusOr<int64_t> Client::CountRows(const Tensor& table, ReadAt at) {
  TK_RETURN_IF_ERROR(CheckIsTable(table));
  TK_ASSIGN_OR_RETURN(const auto replies,
                      state_->Describe(table.spec().name, v1::DescribeRequest::COUNTS, at));
  int64_t rows = 0;
  for (const v1::DescribeReply& reply : replies) {
    for (const v1::DescribeReply::Tensor& part : reply.tensors()) rows += part.blocks();
  }
  return rows;
}

absl::Status Client::ScanRows(const Tensor& table, const RowVisitor& visit, ReadAt at) {
  TK_RETURN_IF_ERROR(CheckIsTable(table));
  const ModelPart all_rows{table.spec().name};
  const auto visit_rows = [&](const ModelChunk& chunk) {
    return chunk.ids.empty() ? absl::OkStatus() : visit(chunk.ids, chunk.values);
  };
  return GetModel(at, visit_rows, {&all_rows, 1});
}

absl::StatusOr<SearchResult> Client::Search(const Tensor& table, const SearchQuery& query,
                                            ReadAt at) {
  TK_RETURN_IF_ERROR(Validate(query, table.spec()));
  return state_->shards->ThroughMoves([&, deadline = state_->Deadline()](client::ShardSet& shards) {
    return client::SearchShards(shards, table, query, at, deadline);
  });
}

absl::StatusOr<std::string> Client::ModelDigest(ReadAt at) {
  TK_ASSIGN_OR_RETURN(const auto replies, state_->Describe("", v1::DescribeRequest::DIGESTS, at));
  uint64_t sum = 0;
  for (const v1::DescribeReply& reply : replies) {
    for (const v1::DescribeReply::Tensor& part : reply.tensors()) {
      if (!IsInternalTensor(part.spec().name())) sum += part.digest();
    }
  }
  return FormatDigest(sum);
}

}  // namespace tensorkeep
