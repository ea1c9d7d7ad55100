#pragma once

#include <cstdint>
#include <string>

#include "cli/console.h"
#include "cli/control_flags.h"
#include "core/status.h"

namespace tensorkeep {

// Prints nodes' lines as `logs` does. Its methods give CANCELLED once stdout takes no more.
class LogLines {
 public:
  LogLines(const ControlFlags& flags, Console& console) : flags_(flags), console_(console) {}

  bool IsWanted(NodeId node) const {
    return node == NodeId{flags_.role.value_or(node.role), flags_.id.value_or(node.id)};
  }

  // `block` is whole lines, without the last one's end. `several` says that other nodes have logs.
  absl::Status Print(NodeId node, const std::string& block, bool several);
  absl::Status Finish();

 private:
  bool as_one_object() const { return flags_.json && !flags_.follow; }
  absl::Status Print(const std::string& text);

  const ControlFlags& flags_;
  Console& console_;
  int64_t lines_ = 0;
};

}  // namespace tensorkeep
