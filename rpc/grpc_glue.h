#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <span>
#include <utility>

#include "base/bytes.h"
#include "tensorkeep/status.h"

// What the server and the channel share. Only rpc/ includes this.
namespace tensorkeep::rpc {

// These conversions share the bytes rather than copy them.
grpc::ByteBuffer ToByteBuffer(const base::Bytes& bytes);
base::Bytes FromByteBuffer(const grpc::ByteBuffer& buffer);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

inline constexpr const char* kServerNameHeader = "tensorkeep-server";

// Call before any other use of gRPC.
void PrepareGrpc();

// Channel arguments for both ends of a connection.
std::span<const std::pair<const char*, int>> TransportSettings();

}  // namespace tensorkeep::rpc
