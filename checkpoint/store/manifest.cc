#include "checkpoint/store/manifest.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "core/placement.h"

namespace tensorkeep::checkpoint {
namespace {

template <class Range, class Size>
uint64_t Sum(const Range& items, Size size) {
  uint64_t total = 0;
  for (const auto& item : items) total += std::invoke(size, item);
  return total;
}

absl::Status Disagree(const ShardReport& a, const ShardReport& b, absl::string_view what) {
  return absl::AbortedError(absl::StrCat("shards ", a.shard, " and ", b.shard,
                                         " saved different states: they differ in ", what));
}

absl::StatusOr<std::vector<const ShardReport*>> ByShard(std::span<const ShardReport> reports,
                                                        int32_t shard_count) {
  std::vector<const ShardReport*> sorted;
  for (const ShardReport& report : reports) sorted.push_back(&report);
  std::ranges::sort(sorted, {}, &ShardReport::shard);
  bool complete = shard_count > 0 && std::ssize(sorted) == shard_count;
  for (int32_t shard = 0; complete && shard < shard_count; ++shard) {
    complete = sorted[shard]->shard == shard;
  }
  if (complete) return sorted;
  return absl::InvalidArgumentError(
      absl::StrCat("a checkpoint needs one report from each of ", shard_count, " shards"));
}

// A drop that has reached one shard counts.
Generations LatestGenerations(std::span<const ShardReport* const> reports) {
  Generations latest;
  for (const ShardReport* report : reports) {
    for (const auto& [name, own] : report->generations) latest[name] = std::max(latest[name], own);
  }
  return latest;
}

absl::StatusOr<std::vector<SavedTensor>> CommonTensors(std::span<const ShardReport* const> reports,
                                                       const Generations& latest) {
  std::map<std::string, std::vector<const ShardTensor*>> parts_by_name;
  for (const ShardReport* report : reports) {
    for (const ShardTensor& part : report->tensors) {
      const std::string& name = part.spec.name;
      if (GenerationIn(report->generations, name) < GenerationIn(latest, name)) continue;
      parts_by_name[name].push_back(&part);
    }
  }
  std::vector<SavedTensor> tensors;
  for (const auto& [name, parts] : parts_by_name) {
    if (parts.size() != reports.size()) continue;
    SavedTensor tensor{parts[0]->spec, parts[0]->step_count, parts[0]->state_floats};
    for (size_t shard = 0; shard < parts.size(); ++shard) {
      const ShardTensor& part = *parts[shard];
      if (part.spec != tensor.spec || part.state_floats != tensor.state_floats) {
        return Disagree(*reports[0], *reports[shard], "the spec of " + base::Quote(name));
      }
      if (part.step_count != tensor.step_count) {
        return Disagree(*reports[0], *reports[shard],
                        absl::StrCat("the step count of ", base::Quote(name), " (",
                                     tensor.step_count, " and ", part.step_count, ")"));
      }
      tensor.blocks_per_shard.push_back(part.blocks);
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

int64_t SequenceOf(const ShardReport& report, StreamId stream) {
  const auto found = report.streams.open.find(stream);
  return found == report.streams.open.end() ? 0 : found->second.sequence;
}

absl::StatusOr<SavedStreams> CommonStreams(std::span<const ShardReport* const> reports) {
  const ShardReport& first = *reports[0];
  SavedStreams streams = first.streams;
  for (const ShardReport* report : reports) {
    if (report->streams.closed != streams.closed) {
      return Disagree(first, *report, "which streams are closed");
    }
    streams.open.insert(report->streams.open.begin(), report->streams.open.end());
    for (const auto& [stream, mark] : streams.open) {
      const int64_t expected = SequenceOf(first, stream);
      const int64_t actual = SequenceOf(*report, stream);
      if (actual == expected) continue;
      return Disagree(
          first, *report,
          absl::StrCat("the mark of stream ", stream, " (", expected, " and ", actual, ")"));
    }
  }
  return streams;
}

absl::Status ValidateTensor(const SavedTensor& tensor, size_t shard_count) {
  constexpr int64_t kMaxBlocksPerShard = int64_t{1} << 48;
  constexpr size_t kMaxStatePerWeight = 16;
  TK_RETURN_IF_ERROR(Validate(tensor.spec));
  const BlockLayout layout(tensor.spec);
  const auto plausible = [](int64_t blocks) { return blocks >= 0 && blocks <= kMaxBlocksPerShard; };
  if (tensor.step_count < 0 || tensor.state_floats > kMaxStatePerWeight * layout.width() ||
      tensor.blocks_per_shard.size() != shard_count ||
      !std::ranges::all_of(tensor.blocks_per_shard, plausible)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the counts of ", base::Quote(tensor.spec.name), " are out of range"));
  }
  if (tensor.spec.is_table() || tensor.blocks() == layout.slice_count()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the shards hold ", tensor.blocks(), " of the ",
                                                 layout.slice_count(), " slices of ",
                                                 base::Quote(tensor.spec.name)));
}

absl::Status ValidateFile(const SavedFile& file) {
  const auto forbidden = [](char c) { return c == '/' || c < ' '; };
  if (file.name.empty() || file.name[0] == '.' || std::ranges::any_of(file.name, forbidden)) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(file.name), " is not a file's name"));
  }
  return absl::OkStatus();
}

}  // namespace

std::string PoolName(const SavedFile& file) {
  return absl::StrFormat("%016x-%d-%s", file.checksum, file.size, file.name);
}

uint64_t ShardFiles::size() const { return Sum(files, &SavedFile::size); }

int64_t SavedTensor::blocks() const {
  return std::accumulate(blocks_per_shard.begin(), blocks_per_shard.end(), int64_t{0});
}

size_t SavedTensor::BlockSize(size_t width) const {
  return (width + (state_floats * width / BlockLayout(spec).width())) * sizeof(float);
}

std::optional<size_t> Manifest::IndexOf(std::string_view name) const {
  const auto name_of = [](const SavedTensor& t) -> std::string_view { return t.spec.name; };
  const auto found = std::ranges::lower_bound(tensors, name, {}, name_of);
  if (found != tensors.end() && found->spec.name == name) return found - tensors.begin();
  return std::nullopt;
}

absl::StatusOr<size_t> Manifest::FindTensor(std::string_view name) const {
  if (const std::optional<size_t> index = IndexOf(name)) return *index;
  const std::string names = absl::StrJoin(
      tensors, ", ",
      [](std::string* out, const SavedTensor& t) { *out += base::Quote(t.spec.name); });
  return absl::NotFoundError(absl::StrCat("version ", version, " has no tensor named ",
                                          base::Quote(name), "; it has ",
                                          tensors.empty() ? "none" : names));
}

uint64_t Manifest::size() const { return Sum(shards, &ShardFiles::size); }
uint64_t Manifest::written_bytes() const { return Sum(shards, &ShardFiles::written_bytes); }
uint64_t Manifest::merged_bytes() const { return Sum(shards, &ShardFiles::merged_bytes); }
bool Manifest::full() const { return std::ranges::all_of(shards, &ShardFiles::full); }

absl::StatusOr<Manifest> AssembleManifest(const ClusterSettings& settings,
                                          std::span<const ShardReport> reports,
                                          absl::Time created) {
  TK_ASSIGN_OR_RETURN(const auto sorted, ByShard(reports, settings.shard_count));
  Manifest manifest{.version = sorted[0]->version, .settings = settings, .created = created};
  for (const ShardReport* report : sorted) {
    if (report->version != manifest.version) {
      return Disagree(*sorted[0], *report,
                      absl::StrCat("version (", manifest.version, " and ", report->version, ")"));
    }
    manifest.shards.push_back(report->files);
  }
  manifest.generations = LatestGenerations(sorted);
  TK_ASSIGN_OR_RETURN(manifest.tensors, CommonTensors(sorted, manifest.generations));
  TK_ASSIGN_OR_RETURN(manifest.streams, CommonStreams(sorted));
  TK_RETURN_IF_ERROR(Validate(manifest));
  return manifest;
}

absl::Status Validate(const Manifest& manifest) {
  if (manifest.version < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("versions count from 0, not ", manifest.version));
  }
  if (manifest.shards.empty() || std::ssize(manifest.shards) != manifest.settings.shard_count) {
    return absl::InvalidArgumentError(absl::StrCat("it lists files for ", manifest.shards.size(),
                                                   " of ", manifest.settings.shard_count,
                                                   " shards"));
  }
  const auto disordered = [](const SavedTensor& a, const SavedTensor& b) {
    return a.spec.name >= b.spec.name;
  };
  if (std::ranges::adjacent_find(manifest.tensors, disordered) != manifest.tensors.end()) {
    return absl::InvalidArgumentError("its tensors are not in order of name");
  }
  for (const SavedTensor& tensor : manifest.tensors) {
    TK_RETURN_IF_ERROR(ValidateTensor(tensor, manifest.shards.size()));
  }
  for (const auto& [name, generation] : manifest.generations) {
    TK_RETURN_IF_ERROR(ValidateGeneration(name, generation));
  }
  for (const ShardFiles& shard : manifest.shards) {
    for (const SavedFile& file : shard.files) TK_RETURN_IF_ERROR(ValidateFile(file));
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::checkpoint
