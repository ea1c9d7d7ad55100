#pragma once

#include "ps/memory/reply_budget.h"
#include "ps/model/live_model.h"
#include "ps/read/read.h"
#include "ps/read/saved_view.h"

namespace tensorkeep::ps {

// Opens a shard's versions for reading: the live model if that has the version, or else a
// checkpoint. Thread-safe.
class ShardVersions final : public VersionSource {
 public:
  // `saved` is null if the job has no directory. Unless `versions_agree` on all shards, only a
  // checkpoint can be read at a fixed version.
  ShardVersions(const LiveModel& model, SavedVersions* saved, const ReplyBudget& replies,
                bool versions_agree)
      : model_(model), saved_(saved), replies_(replies), versions_agree_(versions_agree) {}

  int32_t shard() const override { return model_.catalog().shard(); }
  int32_t shard_count() const override { return model_.catalog().shard_count(); }

  absl::StatusOr<Opened> Open(ReadAt at, Purpose purpose, Check check,
                              const base::Deadline& deadline) override;
  checkpoint::CheckpointPin Pin(ReadAt at) override;
  void CountPull(uint64_t rows) override { model_.meter().CountPull(rows); }

  bool FetchColdRows(std::span<const ReadBlocks> wanted, ReadAt at, bool waits) override;

 private:
  bool MayBeLive(ReadAt at) const { return at.kind == ReadAt::Kind::kMinimum || versions_agree_; }
  absl::StatusOr<std::unique_ptr<ModelView>> OpenLiveOrSaved(ReadAt at, bool can_rewind,
                                                             const base::Deadline& deadline);

  const LiveModel& model_;
  SavedVersions* const saved_;
  const ReplyBudget& replies_;
  const bool versions_agree_;
};

}  // namespace tensorkeep::ps
