#include "cli/flags/flag_group.h"
#include "cli/flags/help_text.h"
#include "cli/flags/tools.h"
#include "core/placement.h"

namespace tensorkeep::cli {
namespace {

using Tool = CheckpointToolFlags::Tool;

constexpr const char* kCheckpointFooter =
    R"(These work with no cluster up, and also while a job runs.
`tensorkeep checkpoint COMMAND --help` lists a command's flags.
Exit codes: 0 done, 1 failed or found damage, 2 bad usage or input.)";

constexpr const char* kListFooter =
    R"(Checks that each file is there and has its size; `verify` reads them.

Example:
  tensorkeep checkpoint list --job-dir run)";

constexpr const char* kInspectFooter = R"(Example:
  tensorkeep checkpoint inspect --job-dir run --version 200 --digest)";

constexpr const char* kVerifyFooter =
    R"(Prints each good version's model digest. Exits with 1 if any is damaged.

Example:
  tensorkeep checkpoint verify --job-dir run --all)";

constexpr const char* kDiffFooter = R"(Exits with 0 whether or not the versions differ.

Example:
  tensorkeep checkpoint diff --job-dir run --since 100 --version 200)";

constexpr const char* kTagFooter =
    R"(A tag is a letter, then up to 63 letters, digits, '.', '_' or '-'.
It stands for its version wherever one is asked for.

Examples:
  tensorkeep checkpoint tag best --job-dir run --version 200
  tensorkeep checkpoint tag best --job-dir run --remove)";

constexpr const char* kRestoreFooter =
    R"(The copy shares no file with the original, which is left as it is.
In sync mode --version may be any step that the log reaches: see `list`.
To go on training from it, run `tensorkeep train --job-dir NEW_DIR`.

Example:
  tensorkeep checkpoint restore --job-dir run --version 200 --to rerun --ps 4)";

constexpr const char* kExportFooter =
    R"(A dense tensor goes under its name, and a table as NAME/ids and NAME/weight.
With --since, a table also has NAME/deleted_ids.
Parts are named FILE-00001-of-00003.safetensors and listed in
FILE.safetensors.index.json. A dense tensor is never cut: one that is larger
than --max-file-size gets a part to itself.

Examples:
  tensorkeep checkpoint export --job-dir run --output model.safetensors
  tensorkeep checkpoint export --job-dir run --since shipped \
      --max-file-size 2GB --output update.safetensors)";

class CheckpointParser {
 public:
  CheckpointParser() {
    app_.set_help_flag("-h,--help", "Print this help");
    app_.require_subcommand(0, 1)->group("Commands");
    app_.footer(kCheckpointFooter);
    Add(Tool::kList, "list", "List a job's checkpoints", kListFooter);
    Add(Tool::kInspect, "inspect", "Show a version's tensors, sizes and streams", kInspectFooter)
        .Switch("--digest", flags_.digest, "Also read every block, for the model digest");
    Add(Tool::kVerify, "verify", "Check every file and block of a version", kVerifyFooter)
        .Switch("--all", flags_.all, "Check every version")
        ->option_text(" ")
        ->excludes("--version");
    Add(Tool::kDiff, "diff", "Compare two versions, tensor by tensor", kDiffFooter)
        .Text("--since", "V", flags_.since, "The number or tag to compare it with (required)")
        ->required();
    AddTag();
    AddRestore();
    AddExport();
  }

  Command Parse(std::span<const std::string> words) {
    absl::StatusOr<Command> command = ParseTool(
        app_, words, [this] { return Finish(); }, absl::StrCat("; ", kNameACommand));
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    return OrUsageError(std::move(command),
                        chosen.empty() ? "checkpoint" : "checkpoint " + chosen[0]->get_name(),
                        words);
  }

 private:
  static constexpr const char* kNameACommand =
      "name a command: list, inspect, verify, diff, tag, restore or export";

  absl::StatusOr<Command> Finish() {
    if (app_.get_subcommands().empty()) return absl::InvalidArgumentError(kNameACommand);
    if (flags_.job_dir.empty() && flags_.checkpoint_dir.empty()) {
      return absl::InvalidArgumentError("--job-dir is required, unless --checkpoint-dir is given");
    }
    if (!max_file_size_.empty()) {
      flags_.max_file_size = ParseByteSize(max_file_size_);
      if (!flags_.max_file_size) {
        return absl::InvalidArgumentError(
            "--max-file-size must be a size such as 4096, 500MB or 2GiB, not " +
            base::Quote(max_file_size_));
      }
    }
    return flags_;
  }

  // Adds a tool, with the flags that all of them share.
  FlagGroup Add(Tool tool, const char* name, const char* summary, const char* footer) {
    CLI::App& command = *app_.add_subcommand(name, summary)->footer(footer);
    command.callback([this, tool] { flags_.tool = tool; });
    FlagGroup group(command, "Options");
    group.Text("--job-dir", "DIR", flags_.job_dir, "The job's directory");
    group.Text("--checkpoint-dir", "DIR", flags_.checkpoint_dir,
               "The job's mirror: alone, or for what --job-dir lacks");
    group.Switch("--json", flags_.json, "Print the result as one JSON object");
    if (tool != Tool::kList) {
      group.Text("--version", "V", flags_.version,
                 "A number or a tag [the newest permanent version]");
    }
    return group;
  }

  void AddTag() {
    FlagGroup group =
        Add(Tool::kTag, "tag", "Name a version, which also keeps it from pruning", kTagFooter);
    group.Text("NAME", " ", flags_.tag, "The tag (required)")->required();
    group.Switch("--remove", flags_.remove_tag, "Take the tag off its version")
        ->option_text(" ")
        ->excludes("--version");
    group.Switch("--move", flags_.move_tag, "Take the tag from the version that has it")
        ->option_text(" ")
        ->excludes("--remove");
  }

  void AddRestore() {
    FlagGroup group =
        Add(Tool::kRestore, "restore", "Copy a version into a new job directory", kRestoreFooter);
    group.Text("--to", "NEW_DIR", flags_.to, "A new or empty directory (required)")->required();
    group.Whole<int32_t>(
        "--ps", "N", 1, kPartitionCount, [this](int32_t count) { flags_.shard_count = count; },
        "The copy's number of shards [the version's]");
  }

  void AddExport() {
    FlagGroup group =
        Add(Tool::kExport, "export", "Write a version's weights as safetensors", kExportFooter);
    group.Text("--output", "FILE", flags_.output, "The file to write or replace (required)")
        ->required();
    group.List("--tensors", "NAME...", flags_.tensors,
               "The tables and dense tensors to export [all]");
    group.Text("--since", "V", flags_.since, "Export only what differs from this version");
    group.Text("--max-file-size", "SIZE", max_file_size_,
               "Split into parts of at most this size, such as 2GB");
  }

  CLI::App app_{help::kCheckpointSummary, "checkpoint"};
  CheckpointToolFlags flags_;
  std::string max_file_size_;
};

}  // namespace

Command ParseCheckpointFlags(std::span<const std::string> words) {
  return CheckpointParser().Parse(words);
}

}  // namespace tensorkeep::cli
