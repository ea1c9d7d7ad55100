#pragma once

#include <optional>

#include "ps/read/reads.h"
#include "serving/served_model.h"

namespace tensorkeep::serving {

// One call's reads of a served model. The first chooses a checkpoint, and the others read that one,
// wherever the model moves, for as long as they ask for the same `at`.
class ServedReads final : public ps::CallReads {
 public:
  explicit ServedReads(const ServedModel& model) : model_(model) {}

  absl::StatusOr<CheckpointId> Choose(ReadAt at, const base::Deadline& deadline);
  // Reads at `at` are of this checkpoint, which an earlier call chose.
  void Resume(ReadAt at, CheckpointId id);
  absl::StatusOr<OpenedVersion> Open(ReadAt at, const base::Deadline& deadline);

  int32_t id() const override { return 0; }
  int32_t shard_count() const override { return 1; }
  void Keep(ReadAt /*at*/) override {}  // The bookmark does.

  absl::StatusOr<ps::PullResult> Pull(std::span<const ps::ReadBlocks> wanted, ReadAt at,
                                      const base::Deadline& deadline) override;
  absl::StatusOr<ps::ScanPage> Scan(const std::string& table, ps::ScanCursor cursor,
                                    size_t max_rows, ReadAt at,
                                    const base::Deadline& deadline) override;
  absl::StatusOr<ps::ShardDescription> Describe(const std::string& tensor, ps::Detail detail,
                                                ReadAt at, const base::Deadline& deadline) override;

 private:
  const ServedModel& model_;
  ReadAt at_;
  std::optional<Bookmark> bookmark_;  // Chosen for `at_`.
};

}  // namespace tensorkeep::serving
