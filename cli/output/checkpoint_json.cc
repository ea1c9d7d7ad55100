#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/tools/walk.h"
#include "cli/output/checkpoint_results.h"

namespace tensorkeep::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

const char* KindName(bool is_table) { return is_table ? "table" : "dense"; }

Json Summary(const checkpoint::CheckpointInfo& info) {
  Json json = {{"version", info.version}, {"tags", info.tags}, {"temporary", info.temporary}};
  if (!info.manifest.ok()) {
    json["error"] = std::string(info.manifest.status().message());
    return json;
  }
  const checkpoint::Manifest& manifest = *info.manifest;
  json["created"] = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", manifest.created, absl::UTCTimeZone());
  json["mode"] = ModeName(manifest.settings.mode);
  json["shards"] = manifest.settings.shard_count;
  json["full"] = manifest.full();
  json["bytes"] = manifest.size();
  json["written_bytes"] = manifest.written_bytes();
  json["merged_bytes"] = manifest.merged_bytes();
  return json;
}

Json TensorJson(const checkpoint::SavedTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  Json json = {{"name", spec.name}, {"kind", KindName(spec.is_table())}, {"shape", spec.shape}};
  if (spec.is_table()) json["rows"] = tensor.blocks();
  json["steps"] = tensor.step_count;
  json["bytes"] = checkpoint::BlockBytesOf(tensor);
  json["optimizer"] = ToString(spec.optimizer);
  json["initializer"] = ToString(spec.initializer);
  json["storage"] = PrecisionName(spec.storage);
  if (spec.is_table()) json["retention"] = ToString(spec.retention);
  json["blocks_per_shard"] = tensor.blocks_per_shard;
  return json;
}

// Stream ids are strings, since many JSON readers would round them.
Json StreamsJson(const checkpoint::SavedStreams& streams) {
  Json open = Json::array();
  for (const auto& [id, mark] : streams.open) {
    open.push_back({{"stream", absl::StrCat(id)}, {"sequence", mark.sequence}});
  }
  Json closed = Json::array();
  for (const auto& [first, last] : streams.closed) {
    closed.push_back({{"first", absl::StrCat(first)}, {"last", absl::StrCat(last)}});
  }
  return {{"open", open}, {"closed", closed}};
}

Json DiffJson(const checkpoint::TensorDiff& diff) {
  Json json = {{"name", diff.name},
               {"kind", KindName(diff.is_table)},
               {"added", diff.added},
               {"removed", diff.removed},
               {"changed", diff.changed},
               {"unchanged", diff.unchanged},
               {"largest_change", nullptr},
               {"optimizer_state_changed", diff.state_changed},
               {"steps_before", OrNull(diff.steps_before)},
               {"steps_after", OrNull(diff.steps_after)},
               {"spec_changes", Json::array()}};
  if (diff.largest)
    json["largest_change"] = {{"size", diff.largest->size}, {"at", diff.largest->at}};
  for (const auto& [field, before, after] : diff.spec) {
    json["spec_changes"].push_back({{"field", field}, {"before", before}, {"after", after}});
  }
  return json;
}

}  // namespace

std::string ToJson(const Listing& listing) {
  Json checkpoints = Json::array();
  for (const checkpoint::CheckpointInfo& info : listing.checkpoints)
    checkpoints.push_back(Summary(info));
  Json log = nullptr;
  if (const std::optional<ps::StepRange>& steps = listing.logged_steps) {
    log = {{"first", steps->first}, {"last", steps->last}};
  }
  return base::DumpJson({{"checkpoints", checkpoints}, {"log", log}});
}

std::string ToJson(const Inspection& inspection) {
  const checkpoint::Manifest& manifest = *inspection.info.manifest;
  Json json = Summary(inspection.info);
  json["seed"] = manifest.settings.seed;
  if (inspection.digest) json["model_digest"] = *inspection.digest;
  json["tensors"] = Json::array();
  for (const checkpoint::SavedTensor& tensor : manifest.tensors)
    json["tensors"].push_back(TensorJson(tensor));
  json["streams"] = StreamsJson(manifest.streams);
  return base::DumpJson(json);
}

std::string ToJson(const Verification& verification) {
  Json json = {{"state", verification.status.ok() ? "Succeeded" : "Failed"}};
  if (!verification.status.ok()) json["error"] = std::string(verification.status.message());
  Json& checkpoints = json["checkpoints"] = Json::array();
  for (const auto& [version, digest] : verification.verdicts) {
    checkpoints.push_back({{"version", version}, {"ok", digest.ok()}});
    checkpoints.back()[digest.ok() ? "model_digest" : "error"] =
        digest.ok() ? *digest : std::string(digest.status().message());
  }
  return base::DumpJson(json);
}

std::string ToJson(const Comparison& comparison) {
  Json tensors = Json::array();
  for (const checkpoint::TensorDiff& diff : comparison.tensors) tensors.push_back(DiffJson(diff));
  return base::DumpJson(
      {{"since", comparison.since},
       {"version", comparison.version},
       {"same", std::ranges::all_of(comparison.tensors, &checkpoint::TensorDiff::same)},
       {"tensors", tensors}});
}

std::string ToJson(const Tagging& tagging) {
  return base::DumpJson({{"state", "Succeeded"},
                         {"version", tagging.version},
                         {"tag", tagging.tag},
                         {"removed", tagging.removed}});
}

std::string ToJson(const Restoration& restoration) {
  const checkpoint::Manifest& manifest = restoration.manifest;
  return base::DumpJson({{"state", "Succeeded"},
                         {"version", manifest.version},
                         {"job_dir", restoration.job_dir},
                         {"shards", manifest.settings.shard_count},
                         {"bytes", manifest.size()}});
}

std::string ToJson(const Exportation& exportation) {
  const checkpoint::ExportResult& result = exportation.result;
  Json files = Json::array();
  for (const auto& [path, size] : result.files)
    files.push_back({{"path", path.string()}, {"bytes", size}});
  Json tensors = Json::array();
  for (const checkpoint::ExportedTensor& tensor : result.tensors) {
    tensors.push_back({{"name", tensor.name}, {"kind", KindName(tensor.is_table)}});
    if (!tensor.is_table) continue;
    tensors.back()["rows"] = tensor.rows;
    tensors.back()["deleted_rows"] = tensor.deleted_rows;
  }
  return base::DumpJson({{"state", "Succeeded"},
                         {"version", exportation.version},
                         {"since", OrNull(exportation.since)},
                         {"files", files},
                         {"index", result.index ? Json(result.index->string()) : Json()},
                         {"tensors", tensors},
                         {"dropped", result.dropped}});
}

}  // namespace tensorkeep::cli
