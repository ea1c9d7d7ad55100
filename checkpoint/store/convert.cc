#include "checkpoint/store/convert.h"

#include "base/text.h"
#include "checkpoint/store/sealed_json.h"
#include "core/push_id.h"
#include "proto/checkpoint.pb.h"
#include "proto/convert.h"

namespace tensorkeep::checkpoint {
namespace {

v1::ShardFiles ToProto(const ShardFiles& shard) {
  v1::ShardFiles out;
  for (const SavedFile& file : shard.files) {
    v1::SavedFile& added = *out.add_files();
    added.set_name(file.name);
    added.set_size(file.size);
    added.set_checksum(file.checksum);
  }
  out.set_full(shard.full);
  out.set_written_bytes(shard.written_bytes);
  out.set_merged_bytes(shard.merged_bytes);
  out.set_log_segment(shard.log_segment);
  return out;
}

ShardFiles FromProto(const v1::ShardFiles& shard) {
  ShardFiles out{.full = shard.full(),
                 .written_bytes = shard.written_bytes(),
                 .merged_bytes = shard.merged_bytes(),
                 .log_segment = shard.log_segment()};
  for (const v1::SavedFile& file : shard.files()) {
    out.files.push_back({file.name(), file.size(), file.checksum()});
  }
  return out;
}

}  // namespace

v1::SavedStreams ToProto(const SavedStreams& streams) {
  v1::SavedStreams out;
  for (const auto& [stream, mark] : streams.open) {
    v1::SavedStreams::Open& open = *out.add_open();
    open.set_stream(stream);
    open.set_sequence(mark.sequence);
    open.mutable_stepped()->Add(mark.stepped.begin(), mark.stepped.end());
  }
  for (const auto& [first, last] : streams.closed) {
    v1::SavedStreams::ClosedRun& run = *out.add_closed();
    run.set_first(first);
    run.set_last(last);
  }
  return out;
}

absl::StatusOr<SavedStreams> FromProto(const v1::SavedStreams& streams) {
  SavedStreams out;
  for (const v1::SavedStreams::Open& open : streams.open()) {
    StreamMark mark{open.sequence(), {open.stepped().begin(), open.stepped().end()}};
    if (open.sequence() < 0 || !out.open.emplace(open.stream(), std::move(mark)).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("stream ", open.stream(), " needs one mark, from 0"));
    }
  }
  for (const v1::SavedStreams::ClosedRun& run : streams.closed()) {
    const bool follows = out.closed.empty() || out.closed.rbegin()->second < run.first();
    if (!follows || run.first() > run.last()) {
      return absl::InvalidArgumentError("the runs of closed streams are not in order");
    }
    out.closed.emplace(run.first(), run.last());
  }
  return out;
}

v1::ShardReport ToProto(const ShardReport& report) {
  v1::ShardReport out;
  out.set_shard(report.shard);
  out.set_version(report.version);
  *out.mutable_files() = ToProto(report.files);
  for (const ShardTensor& tensor : report.tensors) {
    v1::ShardReport::Tensor& added = *out.add_tensors();
    *added.mutable_spec() = proto::ToProto(tensor.spec);
    added.set_step_count(tensor.step_count);
    added.set_state_floats(tensor.state_floats);
    added.set_blocks(tensor.blocks);
  }
  *out.mutable_streams() = ToProto(report.streams);
  out.mutable_generations()->insert(report.generations.begin(), report.generations.end());
  return out;
}

absl::StatusOr<ShardReport> FromProto(const v1::ShardReport& report) {
  ShardReport out{
      .shard = report.shard(), .version = report.version(), .files = FromProto(report.files())};
  for (const v1::ShardReport::Tensor& tensor : report.tensors()) {
    TK_ASSIGN_OR_RETURN(TensorSpec spec, proto::FromProto(tensor.spec()));
    out.tensors.push_back(
        {std::move(spec), tensor.step_count(), tensor.state_floats(), tensor.blocks()});
  }
  TK_ASSIGN_OR_RETURN(out.streams, FromProto(report.streams()));
  out.generations = {report.generations().begin(), report.generations().end()};
  return out;
}

v1::Manifest ToProto(const Manifest& manifest) {
  v1::Manifest out;
  out.set_version(manifest.version);
  *out.mutable_settings() = proto::ToProto(manifest.settings);
  out.set_created(absl::FormatTime(absl::RFC3339_full, manifest.created, absl::UTCTimeZone()));
  for (const SavedTensor& tensor : manifest.tensors) {
    v1::Manifest::Tensor& added = *out.add_tensors();
    *added.mutable_spec() = proto::ToProto(tensor.spec);
    added.set_step_count(tensor.step_count);
    added.set_state_floats(tensor.state_floats);
    added.mutable_blocks_per_shard()->Add(tensor.blocks_per_shard.begin(),
                                          tensor.blocks_per_shard.end());
  }
  for (const ShardFiles& shard : manifest.shards) *out.add_shards() = ToProto(shard);
  *out.mutable_streams() = ToProto(manifest.streams);
  out.set_job(manifest.job);
  out.set_keep(manifest.keep);
  out.set_incarnation(manifest.incarnation);
  out.set_job_id(manifest.job_id);
  out.set_stages(manifest.stages);
  out.set_feed(manifest.feed);
  out.mutable_generations()->insert(manifest.generations.begin(), manifest.generations.end());
  return out;
}

absl::StatusOr<Manifest> FromProto(const v1::Manifest& manifest) {
  Manifest out{.version = manifest.version(),
               .job = manifest.job(),
               .keep = manifest.keep(),
               .incarnation = manifest.incarnation(),
               .job_id = manifest.job_id(),
               .stages = manifest.stages(),
               .feed = manifest.feed(),
               .generations = {manifest.generations().begin(), manifest.generations().end()}};
  TK_ASSIGN_OR_RETURN(out.settings, proto::FromProto(manifest.settings()));
  if (!absl::ParseTime(absl::RFC3339_full, manifest.created(), &out.created, nullptr)) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(manifest.created()), " is not a time"));
  }
  for (const v1::Manifest::Tensor& tensor : manifest.tensors()) {
    TK_ASSIGN_OR_RETURN(TensorSpec spec, proto::FromProto(tensor.spec()));
    const auto& blocks = tensor.blocks_per_shard();
    out.tensors.push_back({std::move(spec), tensor.step_count(), tensor.state_floats(),
                           std::vector<int64_t>(blocks.begin(), blocks.end())});
  }
  for (const v1::ShardFiles& shard : manifest.shards()) out.shards.push_back(FromProto(shard));
  TK_ASSIGN_OR_RETURN(out.streams, FromProto(manifest.streams()));
  TK_RETURN_IF_ERROR(Validate(out));
  return out;
}

absl::StatusOr<std::string> EncodeManifest(const Manifest& manifest) {
  v1::ManifestFile file;
  *file.mutable_checkpoint() = ToProto(manifest);
  // Whatever is written can be read back.
  TK_RETURN_IF_ERROR(FromProto(file.checkpoint()).status());
  return EncodeSealed(file, kCheckpointFormat);
}

absl::StatusOr<Manifest> DecodeManifest(std::string_view text) {
  v1::ManifestFile file;
  TK_RETURN_IF_ERROR(DecodeSealed(text, "checkpoint", kCheckpointFormat, file));
  absl::StatusOr<Manifest> manifest = FromProto(file.checkpoint());
  if (manifest.ok()) return manifest;
  return absl::DataLossError(absl::StrCat("it is corrupt: ", manifest.status().message()));
}

}  // namespace tensorkeep::checkpoint
