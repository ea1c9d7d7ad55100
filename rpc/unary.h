#pragma once

#include <memory>
#include <string>
#include <utility>

#include "rpc/channel.h"
#include "rpc/server/server.h"

// Calls with one small protobuf message each way, for everything off the hot path.
namespace tensorkeep::rpc {

template <class Message>
absl::Status Parse(const base::Bytes& bytes, Message& message) {
  if (message.ParseFromString(bytes.ToString())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("not a valid ", message.GetTypeName()));
}

template <class Message>
base::Bytes Serialize(const Message& message) {
  return base::Bytes(message.SerializeAsString());
}

inline absl::StatusOr<base::Bytes> ReadRequest(ServerCall& call) {
  std::optional<base::Bytes> request = call.Read();
  if (!request) return absl::InvalidArgumentError("the call has no request");
  return *std::move(request);
}

// `handler` is (const Request&, absl::Time deadline) -> absl::StatusOr<Reply>.
template <class Request, class Handler>
Method UnaryMethod(std::string path, Handler handler) {
  return {std::move(path), [handler = std::move(handler)](ServerCall& call) -> absl::Status {
            TK_ASSIGN_OR_RETURN(const base::Bytes bytes, ReadRequest(call));
            Request request;
            TK_RETURN_IF_ERROR(Parse(bytes, request));
            TK_ASSIGN_OR_RETURN(const auto reply, handler(request, call.deadline()));
            call.WriteLast(Serialize(reply));
            return absl::OkStatus();
          }};
}

// A call for RunCalls that parses its reply into `reply`, which must outlive it.
template <class Request, class Reply>
Call UnaryCall(std::shared_ptr<Channel> channel, std::string method, const Request& request,
               Reply& reply) {
  return {std::move(channel),
          std::move(method),
          {Serialize(request)},
          [&reply](const base::Bytes& bytes) { return Parse(bytes, reply); },
          /*one_reply=*/true};
}

template <class Reply, class Request>
absl::StatusOr<Reply> CallUnary(std::shared_ptr<Channel> channel, std::string method,
                                const Request& request, absl::Time deadline,
                                const std::stop_token& stop = {}) {
  Reply reply;
  Call call = UnaryCall(std::move(channel), std::move(method), request, reply);
  RunCalls({&call, 1}, deadline, stop);
  TK_RETURN_IF_ERROR(call.status);
  return reply;
}

}  // namespace tensorkeep::rpc
