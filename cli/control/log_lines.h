#pragma once

#include <cstdint>
#include <string>

#include "cli/flags/control.h"
#include "cli/output/console.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// Prints nodes' lines as `logs` does. Its methods give CANCELLED once stdout takes no more.
class LogLines {
 public:
  LogLines(const ControlFlags& flags, Console& console) : flags_(flags), console_(console) {}

  bool IsWanted(launcher::NodeId node) const {
    return node == launcher::NodeId{flags_.role.value_or(node.role), flags_.id.value_or(node.id)};
  }

  // `block` is whole lines, without the last one's end. `several` says that other nodes have logs.
  absl::Status Print(launcher::NodeId node, const std::string& block, bool several);
  absl::Status Finish();

 private:
  bool as_one_object() const { return flags_.json && !flags_.follow; }
  absl::Status Print(const std::string& text);

  const ControlFlags& flags_;
  Console& console_;
  int64_t lines_ = 0;
};

}  // namespace tensorkeep::cli
