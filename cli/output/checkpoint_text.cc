#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <string_view>

#include "checkpoint/tools/walk.h"
#include "cli/output/checkpoint_results.h"
#include "cli/output/numbers.h"
#include "core/push_id.h"

namespace tensorkeep::cli {
namespace {

using Lines = std::vector<std::string>;
using Row = std::vector<std::string>;

constexpr size_t kMaxStreamsShown = 20;

// `alignment` has an 'l' or an 'r' for each column.
std::string Tabulate(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<int> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max<int>(widths[i], std::ssize(row[i]));
  }
  return absl::StrJoin(rows, "\n", [&](std::string* out, const Row& row) {
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(out, "%*s  ", alignment[i] == 'l' ? -widths[i] : widths[i], row[i]);
    }
    absl::StripTrailingAsciiWhitespace(out);
  });
}

std::string When(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

std::string Marks(const checkpoint::CheckpointInfo& info) {
  return info.temporary ? "(temporary)" : absl::StrJoin(info.tags, ", ");
}

std::string StreamName(StreamId id) {
  constexpr StreamId kFirstLeased = LeasedStream(0);
  constexpr StreamId kPerRun = TaskStream(1, 0);
  if (id >= kFirstLeased) return absl::StrCat("client ", id - kFirstLeased);
  return absl::StrCat("run ", id / kPerRun, " task ", id % kPerRun);
}

std::string DescribeStreams(const checkpoint::SavedStreams& streams) {
  uint64_t closed = 0;
  for (const auto& [first, last] : streams.closed) closed += last - first + 1;
  Lines lines = {absl::StrFormat("Streams: %d open, %d closed", streams.open.size(), closed)};
  for (const auto& [id, mark] : streams.open) {
    if (lines.size() > kMaxStreamsShown) {
      lines.emplace_back("  ... (--json lists them all)");
      break;
    }
    lines.push_back(absl::StrCat("  ", StreamName(id), ": up to push ", mark.sequence));
  }
  return absl::StrJoin(lines, "\n");
}

std::string DescribeTensors(const checkpoint::Manifest& manifest) {
  if (manifest.tensors.empty()) return "No tensors.";
  std::vector<Row> rows = {
      {"TENSOR", "KIND", "SHAPE", "ROWS", "STEPS", "SIZE", "INITIALIZER", "OPTIMIZER"}};
  for (const checkpoint::SavedTensor& tensor : manifest.tensors) {
    const TensorSpec& spec = tensor.spec;
    std::string kind = spec.is_table() ? "table" : "dense";
    if (spec.storage != Precision::kFloat32) kind = PrecisionName(spec.storage) + " " + kind;
    if (spec.retention.is_set()) kind += " (" + ToString(spec.retention) + ")";
    rows.push_back({spec.name, kind, ShapeToString(spec.shape),
                    spec.is_table() ? Grouped(tensor.blocks()) : "-", Grouped(tensor.step_count),
                    ByteSize(checkpoint::BlockBytesOf(tensor)), ToString(spec.initializer),
                    ToString(spec.optimizer)});
  }
  return Tabulate("lllrrrll", rows);
}

Row DiffRow(const checkpoint::TensorDiff& diff) {
  const auto steps = [](std::optional<int64_t> count) {
    return count ? Grouped(*count) : "absent";
  };
  const std::string largest =
      diff.largest ? absl::StrFormat("%.4g at %s %d", diff.largest->size,
                                     diff.is_table ? "id" : "index", diff.largest->at)
                   : "-";
  return {diff.name,
          diff.is_table ? "rows" : "values",
          Grouped(diff.added),
          Grouped(diff.removed),
          Grouped(diff.changed),
          Grouped(diff.unchanged),
          steps(diff.steps_before) + " -> " + steps(diff.steps_after),
          largest};
}

}  // namespace

std::string ToText(const Listing& listing) {
  std::string log;
  if (const std::optional<ps::StepRange>& steps = listing.logged_steps) {
    log = absl::StrFormat("\nThe log reaches versions %d to %d; `restore` takes any of them.",
                          steps->first, steps->last);
  }
  if (listing.checkpoints.empty()) return listing.job_dir + " has no checkpoints." + log;
  std::vector<Row> rows = {{"VERSION", "CREATED", "SHARDS", "SIZE", "WRITTEN", "TAGS"}};
  std::string damage;
  for (const checkpoint::CheckpointInfo& info : listing.checkpoints) {
    const std::string version = absl::StrCat(info.version);
    if (!info.manifest.ok()) {
      rows.push_back({version, "unusable", "-", "-", "-", Marks(info)});
      absl::StrAppend(&damage, "\nVersion ", version, ": ", info.manifest.status().message());
      continue;
    }
    const checkpoint::Manifest& manifest = *info.manifest;
    rows.push_back({version, When(manifest.created), absl::StrCat(manifest.settings.shard_count),
                    ByteSize(manifest.size()), ByteSize(manifest.written_bytes()), Marks(info)});
  }
  return Tabulate("rlrrrl", rows) + damage + log;
}

std::string ToText(const Inspection& inspection) {
  const checkpoint::CheckpointInfo& info = inspection.info;
  const checkpoint::Manifest& manifest = *info.manifest;
  const ClusterSettings& settings = manifest.settings;
  std::vector<Row> facts = {
      {"Version", absl::StrCat(info.version, "  ", Marks(info))},
      {"Created", When(manifest.created)},
      {"Cluster", absl::StrCat(ModeName(settings.mode), " mode, ",
                               Counted(settings.shard_count, "shard"), ", seed ", settings.seed)},
      {"Size", manifest.full()
                   ? ByteSize(manifest.size()) + ", a full save"
                   : absl::StrCat(ByteSize(manifest.size()), ", of which this save wrote ",
                                  ByteSize(manifest.written_bytes()))}};
  if (inspection.digest) facts.push_back({"Digest", *inspection.digest});
  Lines sections = {Tabulate("ll", facts), DescribeTensors(manifest)};
  if (settings.mode == Mode::kAsync) sections.push_back(DescribeStreams(manifest.streams));
  return absl::StrJoin(sections, "\n\n");
}

std::string ToText(const Verification& verification) {
  Lines lines;
  for (const auto& [version, digest] : verification.verdicts) {
    lines.push_back(
        digest.ok() ? absl::StrCat("Version ", version, " is good; its model digest is ", *digest)
                    : absl::StrCat("Version ", version, " is unusable"));
  }
  return absl::StrJoin(lines, "\n");
}

std::string ToText(const Comparison& comparison) {
  if (std::ranges::all_of(comparison.tensors, &checkpoint::TensorDiff::same)) {
    return absl::StrFormat("Versions %d and %d have the same tensors.", comparison.since,
                           comparison.version);
  }
  std::vector<Row> rows = {
      {"TENSOR", "IN", "ADDED", "REMOVED", "CHANGED", "UNCHANGED", "STEPS", "LARGEST CHANGE"}};
  std::string notes;
  for (const checkpoint::TensorDiff& diff : comparison.tensors) {
    rows.push_back(DiffRow(diff));
    for (const auto& [field, before, after] : diff.spec) {
      absl::StrAppend(&notes, "\n", diff.name, ": the ", field, " was ", before, " and is ", after);
    }
    if (diff.state_changed && diff.changed == 0) {
      absl::StrAppend(&notes, "\n", diff.name, ": the optimizer state has changed");
    }
  }
  return absl::StrCat("From version ", comparison.since, " to ", comparison.version, ":\n",
                      Tabulate("llrrrrll", rows), notes);
}

std::string ToText(const Tagging& tagging) {
  return absl::StrFormat("Version %d is %s tagged %s.", tagging.version,
                         tagging.removed ? "no longer" : "now", tagging.tag);
}

std::string ToText(const Restoration& restoration) {
  const checkpoint::Manifest& manifest = restoration.manifest;
  return absl::StrFormat("Restored version %d to %s (%s, %s).", manifest.version,
                         restoration.job_dir, Counted(manifest.settings.shard_count, "shard"),
                         ByteSize(manifest.size()));
}

std::string ToText(const Exportation& exportation) {
  const checkpoint::ExportResult& result = exportation.result;
  Lines lines = {exportation.since ? absl::StrFormat("Exported the changes from version %d to %d:",
                                                     *exportation.since, exportation.version)
                                   : absl::StrFormat("Exported version %d:", exportation.version)};
  for (const checkpoint::ExportedTensor& tensor : result.tensors) {
    lines.push_back(absl::StrCat("  ", tensor.name, ": ",
                                 tensor.is_table ? Counted(tensor.rows, "row") : "dense"));
    if (tensor.deleted_rows > 0)
      absl::StrAppend(&lines.back(), ", ", Grouped(tensor.deleted_rows), " deleted");
  }
  for (const std::string& name : result.dropped) lines.push_back("  " + name + ": dropped");
  for (const auto& [path, size] : result.files) {
    lines.push_back(absl::StrCat("Wrote ", path.string(), " (", ByteSize(size), ")"));
  }
  if (result.index) lines.push_back("Wrote " + result.index->string());
  return absl::StrJoin(lines, "\n");
}

}  // namespace tensorkeep::cli
