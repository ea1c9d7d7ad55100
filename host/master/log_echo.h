#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "host/console.h"

namespace tensorkeep::host {

// Shows on the console what a node adds to its log. A line that the node redraws, as a progress bar
// does, is the status line until it ends.
class LogEcho {
 public:
  explicit LogEcho(Console& console) : console_(console) {}

  // Turns to `log`, from its present end.
  void Follow(std::filesystem::path log);
  // Shows the lines that have been added.
  void ShowMore();
  // Shows all that has been added, even a last line that has no end.
  void ShowRest();

 private:
  Console& console_;
  std::filesystem::path log_;
  uint64_t offset_ = 0;
  std::string line_;
  bool redrawn_ = false;  // The line's next character starts it again.
};

}  // namespace tensorkeep::host
