#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "launcher/child_process.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep {

using Arguments = std::vector<std::string>;

Arguments operator+(Arguments first, const Arguments& second);

// One run of the real tensorkeep binary, with a TMPDIR and a working directory of its own.
class Program {
 public:
  explicit Program(const Arguments& arguments, const std::filesystem::path& working_dir = {});

  int pid() const { return process_->pid(); }
  void Signal(int signal) { process_->Signal(signal); }

  // The exit code, or minus the signal that killed it.
  int Wait();
  bool ended() const;

  std::string output() const;
  std::string errors() const;
  // Throws unless all of the output is one JSON value.
  nlohmann::json json() const { return nlohmann::json::parse(output()); }

  std::filesystem::path temporary_dir() const { return dir_.path() / "tmp"; }
  const std::filesystem::path& working_dir() const { return working_dir_; }

 private:
  ScratchDir dir_;
  const std::filesystem::path working_dir_;
  std::promise<int> exit_;
  std::shared_future<int> exit_code_ = exit_.get_future();
  std::unique_ptr<launcher::ChildProcess> process_;
};

}  // namespace tensorkeep
