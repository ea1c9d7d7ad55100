#include "cli/commands/image.h"

#include <variant>

#include "base/json.h"
#include "cli/flags/image.h"
#include "cli/image/build.h"
#include "cli/signals.h"

namespace tensorkeep::cli {
namespace {

std::string ImageJson(const ImageFlags& flags, const BuiltImage& built) {
  nlohmann::ordered_json json = {
      {"state", "Succeeded"},    {"image", flags.tag.text},
      {"base", flags.base.text}, {"builder", ImageToolName(built.builder)},
      {"pushed", flags.push},    {"digest", nullptr}};
  if (!built.digest.empty()) json["digest"] = built.digest;
  return base::DumpJson(json);
}

ExitCode RunImageRequest(const TextToPrint& request) {
  return Console(/*json=*/false).PrintResult(request.text) ? ExitCode::kDone : ExitCode::kFailed;
}

ExitCode RunImageRequest(const UsageError& error) {
  return Console(error.json).Fail(ExitCode::kBadInput, error.message);
}

ExitCode RunImageRequest(const ImageFlags& flags) {
  const Interruption interruption;
  Console console(flags.json);
  const absl::StatusOr<BuiltImage> built = BuildImage(flags, console, interruption.token());
  if (!built.ok()) {
    const bool bad_input = absl::IsInvalidArgument(built.status());
    return console.Fail(bad_input ? ExitCode::kBadInput : ExitCode::kFailed,
                        std::string(built.status().message()));
  }
  // With the digest, a pod that is replaced gets the same code even if the tag has moved.
  const std::string name = flags.tag.text + (built->digest.empty() ? "" : "@" + built->digest);
  console.Say(absl::StrCat(
      flags.push ? "To train with it:"
                 : "To train with it, once the cluster's nodes have it (--push):",
      "\n  tensorkeep train --launcher kubernetes --image ", name, " -- python SCRIPT"));
  const bool printed = console.PrintResult(flags.json ? ImageJson(flags, *built) : name);
  return printed ? ExitCode::kDone : ExitCode::kFailed;
}

}  // namespace

ExitCode RunImageCommand(std::span<const std::string> words) {
  return std::visit([](const auto& request) { return RunImageRequest(request); },
                    ParseImageFlags(words));
}

}  // namespace tensorkeep::cli
