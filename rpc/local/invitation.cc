#include "rpc/local/invitation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/system.h"

namespace tensorkeep::rpc {

const std::string& ThisMachine() {
  static const std::string kName = [] {
    // Raise it with any change to the pipe or its frames: other builds then stay with gRPC.
    constexpr int kLayout = 1;
    struct stat network = {};
    stat("/proc/self/ns/net", &network);  // Without it, connecting is what tells.
    return absl::StrCat(absl::StripAsciiWhitespace(base::BootId()), "/", network.st_ino, "/",
                        kLayout);
  }();
  return kName;
}

Invitation Invitation::Make() {
  return {base::RandomId(), {base::RandomId(), base::RandomId()}, geteuid()};
}

std::optional<Invitation> Invitation::Parse(std::string_view bytes) {
  Invitation invitation;
  if (bytes.size() != sizeof(invitation)) return std::nullopt;
  std::memcpy(&invitation, bytes.data(), sizeof(invitation));
  return invitation;
}

std::string Invitation::Serialize() const {
  return {reinterpret_cast<const char*>(this), sizeof(*this)};
}

std::string Invitation::SocketName() const {
  return absl::StrCat("tensorkeep-", absl::Hex(number));
}

}  // namespace tensorkeep::rpc
