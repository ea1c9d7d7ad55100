#include "cli/flags/command_line.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "base/text.h"
#include "cli/flags/access.h"
#include "cli/flags/help_text.h"
#include "cli/flags/job.h"
#include "cli/flags/tools.h"

namespace tensorkeep::cli {
namespace {

constexpr const char* kCheckpointCommand = "checkpoint";
constexpr const char* kImageCommand = "image";

CLI::App* AddServeCommand(CLI::App& app, ServeFlags& flags) {
  CLI::App& command = *app.add_subcommand("serve", help::kServeSummary)->footer(help::kServeFooter);
  FlagGroup input(command, "Input");
  input.Text("--job-dir", "DIR", flags.job_dir, "The job to serve, or its --checkpoint-dir")
      ->required();
  CLI::Option* version =
      input.Text("--version", "V", flags.version, "A checkpoint's number or tag [the newest]");
  input.Switch("--follow", flags.follow, "Move to each new checkpoint")
      ->excludes(version)
      ->option_text(" ");
  input.Choice("--date-order", "dmy|mdy", flags.date_order,
               {DateOrder::kDayFirst, DateOrder::kMonthFirst}, DateOrderName,
               "Where a request cannot tell");
  input.Size("--memory-budget", flags.memory_budget, kLeastMemoryBudget,
             "a size such as 8GiB, from 64MiB", "A larger model stays on disk [the limit]");
  FlagGroup(command, "Output").Switch("--json", flags.json, "Print one JSON object on stdout");

  job::Endpoints& endpoints = flags.access.endpoints;
  FlagGroup access(command, kAccessGroup);
  access.Whole("--port", "P", 0, UINT16_MAX, Into(endpoints.port), "For clients [any free one]");
  access.Whole("--http-port", "P", 0, UINT16_MAX, Into(flags.http_port),
               "Score records over REST; 0 is any free one");
  access.Whole("--health-port", "P", 1, UINT16_MAX, Into(endpoints.health_port),
               "Serve gRPC health checks there");
  AddAccessFlags(command, flags.access);
  // The usual words are about a job's several nodes, and the token that it makes.
  for (const auto& [flag, help] : {std::pair("--listen-host", "Where to listen [127.0.0.1]"),
                                   {"--advertise-host", "Its name for clients [the same]"},
                                   {"--metrics-port", "Serve Prometheus there"},
                                   {"--token-file", "Callers need it [a must beyond loopback]"}}) {
    command.get_option(flag)->description(help);
  }
  return &command;
}

// Parses the commands that run a job, and `serve`. It knows the others only to list them.
class MainParser {
 public:
  MainParser() {
    app_.set_version_flag("--version", "tensorkeep " TENSORKEEP_VERSION, "Print the version");
    app_.set_help_flag("-h,--help", "Print this help");
    app_.get_formatter()->column_width(34);
    app_.require_subcommand(0, 1)->group("Commands");
    app_.footer(help::kFooter);
    using enum job::Kind;
    for (const job::Kind kind : {kTrain, kEvaluate, kPredict, kCluster})
      jobs_.emplace_back(app_, kind);
    serve_command_ = AddServeCommand(app_, serve_);
    app_.add_subcommand(kCheckpointCommand, help::kCheckpointSummary);
    for (const auto& [name, summary] : help::kControlCommands) app_.add_subcommand(name, summary);
    app_.add_subcommand(kImageCommand, help::kImageSummary);
  }

  absl::StatusOr<Command> Parse(std::span<const std::string> arguments) {
    const auto dashes = std::ranges::find(arguments, "--");
    try {
      app_.parse(std::vector(std::make_reverse_iterator(dashes), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
      return TextToPrint{std::string(absl::StripTrailingAsciiWhitespace(app_.help()))};
    } catch (const CLI::CallForVersion&) {
      return TextToPrint{app_.version()};
    } catch (const CLI::ExtrasError&) {
      return absl::InvalidArgumentError(
          absl::StrCat("unexpected argument ", base::Quote(app_.remaining(true).front())));
    } catch (const CLI::ArgumentMismatch& error) {
      return absl::InvalidArgumentError(Reword(error));
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(error.what());
    }
    for (JobParser& parser : jobs_) {
      if (parser.parsed()) return parser.Finish({dashes, arguments.end()});
    }
    if (!serve_command_->parsed()) return absl::InvalidArgumentError("name a command");
    if (dashes != arguments.end()) return absl::InvalidArgumentError(kTakesNoScript);
    return serve_;
  }

  // Empty if no command was recognized.
  std::string CommandName() const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    return chosen.empty() ? "" : chosen[0]->get_name();
  }

 private:
  CLI::App app_{help::kSummary, "tensorkeep"};
  std::deque<JobParser> jobs_;
  CLI::App* serve_command_ = nullptr;  // Owned by `app_`.
  ServeFlags serve_;
};

template <class Arguments>
Command NodeCommand(const absl::StatusOr<Arguments>& arguments) {
  if (arguments.ok()) return *arguments;
  return UsageError{std::string(arguments.status().message())};
}

}  // namespace

Command ParseCommandLine(std::span<const std::string> arguments) {
  const std::string name = arguments.empty() ? "" : arguments.front();
  const std::span<const std::string> words = arguments.subspan(arguments.empty() ? 0 : 1);
  if (name == host::kShardCommand) return NodeCommand(host::ParseShardArguments(words));
  if (name == host::kWorkerCommand) return NodeCommand(host::ParseWorkerArguments(words));
  if (name == kCheckpointCommand) return ParseCheckpointFlags(words);
  if (name == kImageCommand) return ParseImageFlags(words);
  for (size_t verb = 0; verb < help::kControlCommands.size(); ++verb) {
    if (name != help::kControlCommands[verb].name) continue;
    return ParseControlFlags(static_cast<ControlFlags::Verb>(verb), words);
  }
  MainParser parser;
  absl::StatusOr<Command> command = parser.Parse(arguments);
  return OrUsageError(std::move(command), parser.CommandName(),
                      {arguments.begin(), std::ranges::find(arguments, "--")});
}

absl::StatusOr<Command> ParseTool(CLI::App& app, std::span<const std::string> words,
                                  absl::FunctionRef<absl::StatusOr<Command>()> finish,
                                  const std::string& hint) {
  app.get_formatter()->column_width(26);
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return TextToPrint{std::string(absl::StripTrailingAsciiWhitespace(app.help("tensorkeep")))};
  } catch (const CLI::ParseError& error) {
    // A misspelt flag is a better clue than the required one that it leaves missing.
    const std::vector<std::string> unexpected = app.remaining(true);
    if (unexpected.empty()) return absl::InvalidArgumentError(Reword(error));
    return absl::InvalidArgumentError(absl::StrCat("unexpected argument ",
                                                   base::Quote(unexpected.front()),
                                                   app.get_subcommands().empty() ? hint : ""));
  }
  return finish();
}

Command OrUsageError(absl::StatusOr<Command> command, const std::string& name,
                     std::span<const std::string> words) {
  if (command.ok()) return *std::move(command);
  return UsageError{absl::StrCat(command.status().message(), " (see `tensorkeep ", name,
                                 name.empty() ? "" : " ", "--help`)"),
                    std::ranges::find(words, "--json") != words.end()};
}

std::optional<uint64_t> ParseByteSize(const std::string& text) {
  constexpr absl::string_view kPrefixes = "kmgt";
  constexpr double kLargest = 1e18;
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view rest = lower;
  absl::ConsumeSuffix(&rest, "b");
  const bool binary = absl::ConsumeSuffix(&rest, "i");
  const size_t power = rest.empty() ? 0 : kPrefixes.find(rest.back()) + 1;
  if (power > 0) rest.remove_suffix(1);
  double size = 0;
  if ((binary && power == 0) || !absl::SimpleAtod(rest, &size)) return std::nullopt;
  size = std::round(size * std::pow(binary ? 1024 : 1000, power));
  return size >= 1 && size <= kLargest ? std::optional(static_cast<uint64_t>(size)) : std::nullopt;
}

}  // namespace tensorkeep::cli
