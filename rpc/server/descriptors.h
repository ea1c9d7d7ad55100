#pragma once

#include <cstdint>

#include "rpc/server/listener.h"

// How a process shares out its file descriptors. The kernel always gives the lowest free number, so
// ranges of numbers do it, and nothing has to be counted:
//
//   | clients and files | files only | spare: for brief connections |
namespace tensorkeep::rpc {

// What a refusal for want of a descriptor starts with.
inline constexpr const char* kTooManyClients = "the server has too many clients";

// Raises the soft limit as far as the hard one allows and a node can use.
void RaiseDescriptorLimit();

enum class DescriptorRange : uint8_t {
  kClients,
  kPipes,  // The first quarter of kClients, as a client can do without shared memory.
  kSpare,
  kHalfOfSpare,  // For those who must not crowd out a job's own nodes.
};

// Another descriptor for the client, which the caller owns. -1 if the range is full.
int DuplicateInto(DescriptorRange range, const Socket& client);

// RESOURCE_EXHAUSTED, with what to do about it.
absl::Status TooManyClientsError();

}  // namespace tensorkeep::rpc
