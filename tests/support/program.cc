#include "tests/support/program.h"

#include "tests/support/process.h"

namespace tensorkeep {

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Program::Program(const Arguments& arguments, const std::filesystem::path& working_dir)
    : working_dir_(working_dir.empty() ? dir_.path() / "work" : working_dir) {
  std::filesystem::create_directory(working_dir_);
  std::filesystem::create_directory(temporary_dir());
  const launcher::ChildProcess::Command command = {
      .program = "/usr/bin/env",
      .arguments = Arguments{"-C", working_dir_, TENSORKEEP_PROGRAM} + arguments,
      .output = dir_.path() / "stdout",
      .errors = dir_.path() / "stderr",
      .environment = {{"TMPDIR", temporary_dir()}}};
  const auto on_exit = [this](int code, int signal) { exit_.set_value(code - signal); };
  process_ = launcher::ChildProcess::Start(command, on_exit).value();
}

int Program::Wait() { return exit_code_.get(); }

bool Program::ended() const {
  return exit_code_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::string Program::output() const { return FileContent(dir_.path() / "stdout"); }

std::string Program::errors() const { return FileContent(dir_.path() / "stderr"); }

}  // namespace tensorkeep
