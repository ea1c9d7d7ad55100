#include "cli/flags/control.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "cli/commands/control.h"
#include "cli/flags/access.h"
#include "cli/flags/flag_group.h"
#include "cli/flags/kubernetes.h"
#include "master/state/job_shape.h"

namespace tensorkeep::cli {
namespace {

// By verb.
constexpr std::array kControlFooters = {
    R"(Works with no master up. Exits with 0 whatever the job's state.

Example:
  tensorkeep status --job-dir run --watch)",
    R"(With several nodes, each line starts with its node's name.

Examples:
  tensorkeep logs --job-dir run --tail 5
  tensorkeep logs ps 0 --job-dir run --follow)",
    R"(Waits until the master has gone, then prints how the job ended.
A job that is not running is no error. Its own command resumes it.
On Kubernetes it then deletes the job, with its pods and their logs.

Example:
  tensorkeep stop --job-dir run)",
    R"(Workers that are removed finish their tasks first.

Example:
  tensorkeep scale --job-dir run --workers 8)",
    R"(A shard comes back under its id, and a worker under a new one.

Example:
  tensorkeep restart ps 1 --job-dir run)"};

class ControlParser {
 public:
  explicit ControlParser(size_t verb)
      : app_(kControlCommands[verb].summary, kControlCommands[verb].name) {
    app_.set_help_flag("-h,--help", "Print this help");
    app_.get_formatter()->column_width(26);
    app_.footer(kControlFooters[verb]);
    CLI::Option* job_dir = group_.Text("--job-dir", "DIR", flags_.job_dir, "The job's directory");
    group_.Switch("--json", flags_.json, "Print the result as JSON");
    flags_.verb = static_cast<ControlFlags::Verb>(verb);
    AddOwnFlags();
    AddJobNameFlags({app_, "Instead, on Kubernetes"}, flags_.name, flags_.cluster, "The job's name")
        ->excludes(job_dir);
    if (flags_.verb > ControlFlags::Verb::kLogs) {
      AddCredentialFlags({app_, "Access, with --job-dir"}, flags_.credentials,
                         "The job's token [DIR/token]");
    }
  }

  absl::StatusOr<ControlRequest> Parse(std::span<const std::string> arguments) {
    try {
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
      return TextToPrint{std::string(absl::StripTrailingAsciiWhitespace(app_.help("tensorkeep")))};
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(Explain(error));
    }
    if (flags_.job_dir.empty() && flags_.name.empty()) {
      return absl::InvalidArgumentError("--job-dir is required, or --name for a job on Kubernetes");
    }
    return flags_;
  }

 private:
  void AddOwnFlags() {
    using enum ControlFlags::Verb;
    switch (flags_.verb) {
      case kStatus:
        group_.Switch("--watch", flags_.follow, "Print each change, until the job ends");
        return;
      case kLogs:
        AddNode({launcher::Role::kMaster, launcher::Role::kShard, launcher::Role::kWorker},
                "master, ps or worker [all]", false);
        group_.Switch("--follow", flags_.follow, "Print new lines, until the job ends");
        group_.Whole<int64_t>(
            "--tail", "N", 0, INT64_MAX, [this](int64_t lines) { flags_.tail = lines; },
            "Start with each node's last N lines [all]");
        return;
      case kStop:
        return AddTimeout(3600);
      case kScale:
        group_
            .Whole<int32_t>(
                "--workers", "M", 1, master::kMaxWorkers,
                [this](int32_t count) { flags_.workers = count; },
                "The number of workers (required)")
            ->required();
        return AddTimeout(60);
      case kRestart:
        AddNode({launcher::Role::kShard, launcher::Role::kWorker}, "ps or worker (required)", true);
        return AddTimeout(60);
    }
  }

  void AddNode(const std::vector<launcher::Role>& roles, const char* help, bool required) {
    group_.Choice<launcher::Role>("ROLE", " ", flags_.role, roles, launcher::RoleName, help)
        ->required(required);
    group_
        .Whole<int32_t>(
            "ID", " ", 0, INT32_MAX, [this](int32_t id) { flags_.id = id; },
            required ? "The node's id (required)" : "The node's id [all]")
        ->required(required);
  }

  void AddTimeout(int32_t usual_seconds) {
    flags_.timeout = absl::Seconds(usual_seconds);
    group_.Whole<int32_t>(
        "--timeout", "SECONDS", 1, INT32_MAX,
        [this](int32_t seconds) { flags_.timeout = absl::Seconds(seconds); },
        absl::StrCat("How long to wait for the master [", usual_seconds, "]"));
  }

  // A misspelt flag is a better clue than the required one that it leaves missing.
  std::string Explain(const CLI::ParseError& error) const {
    const std::vector<std::string> unexpected = app_.remaining();
    if (!unexpected.empty()) return "unexpected argument " + base::Quote(unexpected.front());
    return Reword(error);
  }

  CLI::App app_;
  FlagGroup group_{app_, "Options"};
  ControlFlags flags_;
};

}  // namespace

ControlRequest ParseControlFlags(std::span<const std::string> words) {
  const bool json = std::ranges::find(words, "--json") != words.end();
  const std::string name = words.empty() ? "" : words.front();
  const auto* command = std::ranges::find(kControlCommands, name, &CommandSummary::name);
  if (command == kControlCommands.end())
    return UsageError{"unknown command " + base::Quote(name), json};

  absl::StatusOr<ControlRequest> request =
      ControlParser(command - kControlCommands.begin()).Parse(words.subspan(1));
  if (request.ok()) return *std::move(request);
  return UsageError{
      absl::StrCat(request.status().message(), " (see `tensorkeep ", name, " --help`)"), json};
}

}  // namespace tensorkeep::cli
