#include "base/json.h"
#include "cli/commands/commands.h"
#include "cli/image/build.h"
#include "host/node/signals.h"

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

}  // namespace

ExitCode Run(const ImageFlags& flags) {
  const host::Interruption interruption;
  Terminal console(flags.json);
  const absl::StatusOr<BuiltImage> built = BuildImage(flags, console, interruption.token());
  if (!built.ok()) {
    const bool bad_input = absl::IsInvalidArgument(built.status());
    return console.Fail(bad_input ? ExitCode::kBadInput : ExitCode::kFailed, built.status());
  }
  // With the digest, a pod that is replaced gets the same code even if the tag has moved.
  const std::string name = flags.tag.text + (built->digest.empty() ? "" : "@" + built->digest);
  console.Say(absl::StrCat(
      flags.push ? "To train with it:"
                 : "To train with it, once the cluster's nodes have it (--push):",
      "\n  tensorkeep train --launcher kubernetes --image ", name, " -- python SCRIPT"));
  return console.Succeed(flags.json ? ImageJson(flags, *built) : name);
}

}  // namespace tensorkeep::cli
