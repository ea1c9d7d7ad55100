#pragma once

#include <optional>

#include "ps/read/read.h"
#include "serving/served_model.h"

namespace tensorkeep::serving {

// Opens a served model's versions for one call. The first read chooses a checkpoint, and the others
// get that one, wherever the model moves, for as long as they ask for the same `at`. Not
// thread-safe.
class ServedSource final : public ps::VersionSource {
 public:
  explicit ServedSource(const ServedModel& model) : model_(model) {}

  absl::StatusOr<CheckpointId> Choose(ReadAt at, const base::Deadline& deadline);
  // Has reads at `at` get the checkpoint that an earlier call chose.
  void Resume(ReadAt at, CheckpointId id);
  absl::StatusOr<std::unique_ptr<ps::CheckpointView>> OpenCheckpoint(
      ReadAt at, const base::Deadline& deadline);

  int32_t shard() const override { return 0; }
  int32_t shard_count() const override { return 1; }
  absl::StatusOr<Opened> Open(ReadAt at, Purpose purpose, Check check,
                              const base::Deadline& deadline) override;
  checkpoint::CheckpointPin Pin(ReadAt /*at*/) override { return nullptr; }  // The bookmark pins.
  void CountPull(uint64_t rows) override { model_.CountPull(rows); }

 private:
  const ServedModel& model_;
  ReadAt at_;
  std::optional<Bookmark> bookmark_;  // Chosen for `at_`.
};

}  // namespace tensorkeep::serving
