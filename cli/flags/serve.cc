#include "cli/flags/serve.h"

#include "cli/flags/access.h"
#include "cli/flags/common.h"

namespace tensorkeep::cli {
namespace {

constexpr const char* kServeSummary = "Answer pulls and GetModel from a job's checkpoints";

constexpr const char* kServeFooter = R"(--job-dir is required. Defaults are in brackets.
Prints the address for clients, then serves until SIGINT or SIGTERM.
Writes nothing in the job directory, and works while training runs there.
No call mixes two versions.

Examples:
  tensorkeep serve --job-dir run --follow --port 7080
  tensorkeep serve --job-dir run --version best --json)";

}  // namespace

CLI::App* AddServeCommand(CLI::App& app, ServeFlags& flags) {
  CLI::App& command = *app.add_subcommand("serve", kServeSummary)->footer(kServeFooter);
  FlagGroup input(command, "Input");
  input.Text("--job-dir", "DIR", flags.job_dir, "The job whose model to serve")->required();
  CLI::Option* version =
      input.Text("--version", "V", flags.version, "A checkpoint's number or tag [the newest]");
  input.Switch("--follow", flags.follow, "Move to each new checkpoint")
      ->excludes(version)
      ->option_text(" ");
  FlagGroup(command, "Output").Switch("--json", flags.json, "Print one JSON object on stdout");

  Endpoints& endpoints = flags.access.master;
  FlagGroup access(command, kAccessGroup);
  access.Whole("--port", "P", 0, UINT16_MAX, Into(endpoints.port), "For clients [any free one]");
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

}  // namespace tensorkeep::cli
