#pragma once

#include <optional>

#include "ps/reads.h"
#include "serving/served_model.h"

namespace tensorkeep {

// One call's reads of a served model. The first chooses a checkpoint, and the others read that one,
// wherever the model moves, for as long as they ask for the same `at`.
class ServedReads final : public CallReads {
 public:
  explicit ServedReads(const ServedModel& model) : model_(model) {}

  absl::StatusOr<CheckpointId> Choose(ReadAt at, const Deadline& deadline);
  // Reads at `at` are of this checkpoint, which an earlier call chose.
  void Resume(ReadAt at, CheckpointId id);
  absl::StatusOr<OpenedVersion> Open(ReadAt at, const Deadline& deadline);

  int32_t id() const override { return 0; }
  int32_t shard_count() const override { return 1; }
  void Keep(ReadAt /*at*/) override {}  // The bookmark does.

  absl::StatusOr<PullResult> Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                  const Deadline& deadline) override;
  absl::StatusOr<ScanPage> Scan(const std::string& table, ScanCursor cursor, size_t max_rows,
                                ReadAt at, const Deadline& deadline) override;
  absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail, ReadAt at,
                                            const Deadline& deadline) override;

 private:
  const ServedModel& model_;
  ReadAt at_;
  std::optional<Bookmark> bookmark_;  // Chosen for `at_`.
};

}  // namespace tensorkeep
