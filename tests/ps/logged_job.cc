#include "tests/ps/logged_job.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <iostream>

namespace tensorkeep::ps {

LoggedJob::LoggedJob(Mode mode, int32_t shard_count, Durability durability)
    : options{.settings = {mode, shard_count, 5, mode == Mode::kAsync},
              .job_dir = "/job",
              .incarnation = kIncarnation,
              .durability = durability},
      shards_(shard_count) {}

void LoggedJob::Spill(const std::string& folder, uint64_t cache_bytes) {
  options.spill_dir = folder;
  options.memory_budget = 64 << 20;
  options.cache_bytes = cache_bytes;
  options.on_spill_error = [](const absl::Status& error) { std::cerr << error << "\n"; };
}

absl::Status LoggedJob::Start() {
  for (int32_t shard = 0; shard < size(); ++shard) TK_RETURN_IF_ERROR(Restart(shard));
  options.new_log = false;
  return absl::OkStatus();
}

absl::Status LoggedJob::Restart(int32_t shard) {
  shards_[shard].shard.reset();
  shards_[shard].lock.reset();
  options.shard = shard;
  std::atomic<Version> version = 0;
  TK_ASSIGN_OR_RETURN(shards_[shard], RecoverShard(options, version, {fs, boot_}));
  return (*this)[shard].log().Trim();
}

void LoggedJob::Kill() { shards_ = std::vector<RecoveredShard>(size()); }

void LoggedJob::CutPower(std::optional<uint64_t> seed) {
  Kill();
  fs.DropUnsynced(seed);
  ++boot_;
}

absl::Status LoggedJob::Declare(const TensorSpec& spec) {
  for (auto& [lock, shard, line] : shards_)
    TK_RETURN_IF_ERROR(shard->tensors().Declare(spec, 0).status());
  return absl::OkStatus();
}

absl::Status LoggedJob::Send(const std::vector<Push>& parts) {
  for (int32_t shard = 0; shard < size(); ++shard) {
    TK_RETURN_IF_ERROR((*this)[shard].pushes().Accept(parts[shard], Later()).status());
  }
  return absl::OkStatus();
}

std::vector<Push> LoggedJob::RandomPush(const PushId& id, const std::vector<TensorSpec>& tensors,
                                        std::mt19937_64& random) const {
  std::vector<Push> parts(size(), Push{id, random() % 50});
  const auto add = [&](OperationKind kind, const TensorSpec& spec,
                       const std::vector<int64_t>& all) {
    const BlockLayout layout(spec);
    for (int32_t shard = 0; shard < size(); ++shard) {
      std::vector<int64_t> ids = all;
      std::erase_if(ids, [&](int64_t block) { return layout.ShardOf(block, size()) != shard; });
      std::vector<float> values(kind == OperationKind::kDelete ? 0 : layout.TotalWidth(ids));
      for (float& value : values) value = static_cast<float>(1 + (random() % 9));
      parts[shard].operations.push_back(
          {kind, spec.name, base::Bytes::Own(ids), base::Bytes::Own(values)});
    }
  };
  const auto rows = [&](size_t count) {
    std::vector<int64_t> ids(count);
    for (int64_t& row : ids) row = static_cast<int64_t>(random() % id_range);
    return ids;
  };
  for (const TensorSpec& spec : tensors) {
    add(OperationKind::kGradient, spec,
        spec.is_table() ? rows(rows_in_a_push) : std::vector<int64_t>{0});
    if (spec.is_table() && random() % 4 == 0)
      add(OperationKind::kDelete, spec, rows(rows_in_a_push / 4));
  }
  return parts;
}

absl::Status LoggedJob::Checkpoint(Outcome outcome) {
  ++round_;
  absl::Status status = SaveAndCommit(outcome);
  const bool committed = status.ok() && outcome == Outcome::kCommitted;
  for (auto& [lock, shard, line] : shards_) {
    shard->rounds().End(round_, committed);
    if (committed) status.Update(shard->log().Trim());
  }
  return status;
}

absl::Status LoggedJob::SaveAndCommit(Outcome outcome) {
  for (auto& [lock, shard, line] : shards_) {
    TK_ASSIGN_OR_RETURN(const Cut cut, shard->rounds().Begin(round_));
    TK_RETURN_IF_ERROR(shard->rounds().Freeze(round_, cut).status());
  }
  while_frozen();
  if (outcome == Outcome::kDropped) return absl::OkStatus();
  std::vector<checkpoint::ShardReport> reports;
  for (auto& [lock, shard, line] : shards_) {
    TK_ASSIGN_OR_RETURN(reports.emplace_back(), shard->rounds().Save(round_));
  }
  TK_ASSIGN_OR_RETURN(checkpoint::Manifest manifest,
                      checkpoint::AssembleManifest(options.settings, reports, absl::Now()));
  manifest.incarnation = options.incarnation;
  manifest.keep = keep;
  TK_RETURN_IF_ERROR(store.Commit(manifest, outcome == Outcome::kTemporary));
  return store.Prune(keep).status();
}

std::string LoggedJob::State() {
  std::string state;
  for (auto& [lock, shard, line] : shards_) {
    const ShardProgress progress = shard->streams().Progress();
    absl::StrAppend(&state, "version ", progress.version, ", sealed ",
                    absl::StrJoin(progress.sealed, " "), ", closed ",
                    absl::StrJoin(progress.streams.closed, " ", absl::PairFormatter("-")), "\n");
    for (const auto& [stream, mark] : progress.streams.open) {
      absl::StrAppend(&state, stream, " at ", mark.sequence, " ", absl::StrJoin(mark.stepped, " "),
                      "\n");
    }
    const ShardDescription description =
        ps::Describe(shard->versions(), "", Detail::kDigests, {}, Later()).value();
    for (const auto& [spec, blocks, steps, digest] : description.tensors) {
      absl::StrAppend(&state, spec.name, " rate ", spec.optimizer.learning_rate, " blocks ", blocks,
                      " steps ", steps, " digest ", digest, "\n");
    }
  }
  return state;
}

uint64_t LoggedJob::Digest() {
  uint64_t sum = 0;
  for (auto& [lock, shard, line] : shards_) {
    const ShardDescription description =
        ps::Describe(shard->versions(), "", Detail::kDigests, {}, Later()).value();
    for (const TensorSummary& tensor : description.tensors) sum += tensor.digest;
  }
  return sum;
}

std::map<std::tuple<std::string, int64_t>, std::string> BlocksOf(
    const checkpoint::CheckpointStore& store, Version version) {
  const auto reader = checkpoint::CheckpointReader::Open(store, version).value();
  std::map<std::tuple<std::string, int64_t>, std::string> blocks;
  const auto keep = [&](const checkpoint::StoredBlock& block) {
    blocks[{reader->manifest().tensors[block.tensor].spec.name, block.id}] =
        base::Bytes(block.bytes, nullptr).ToString();
    return absl::OkStatus();
  };
  std::ignore = reader->Visit(checkpoint::PartitionRange::All(), keep).value();
  return blocks;
}

}  // namespace tensorkeep::ps
