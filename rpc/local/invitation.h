#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How a client and a server on one machine find each other. The client names its machine in a gRPC
// call. If that is the server's, and the server's access rule lets the call in, the reply brings an
// invitation. So shared memory is open to exactly those who may make gRPC calls.
namespace tensorkeep::rpc {

inline constexpr const char* kMachineHeader = "tensorkeep-machine";
inline constexpr const char* kInvitationHeader = "tensorkeep-invitation-bin";

// Names this boot, this network namespace, and the layout of the shared memory.
const std::string& ThisMachine();

struct Invitation {
  using Ticket = std::array<uint64_t, 2>;

  // One that nobody can guess, from this process.
  static Invitation Make();
  static std::optional<Invitation> Parse(std::string_view bytes);
  std::string Serialize() const;

  // The abstract Unix socket that the server listens on.
  std::string SocketName() const;

  uint64_t number = 0;
  Ticket ticket = {};  // What a client has to show there.
  uint64_t user = 0;   // The server's. Another user could take the socket's name once it has died.
};

}  // namespace tensorkeep::rpc
