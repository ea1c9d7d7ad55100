#pragma once

#include <set>

#include "checkpoint/mirror/mirror.h"
#include "checkpoint/mirror/view.h"
#include "checkpoint/store/verify.h"
#include "checkpoint/tools/copy.h"
#include "checkpoint/tools/digest.h"
#include "checkpoint/tools/export.h"
#include "tests/checkpoint/mirror/mirrored_job.h"
#include "tests/checkpoint/support/shared_storage.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {

using Path = std::filesystem::path;

class MirrorTest : public testing::Test, public MirroredJob {
 protected:
  std::vector<Version> InMirror() const { return Mirrored().Versions().value(); }
  std::vector<Version> InJob() const { return store.Versions().value(); }
  std::optional<Version> Repair(bool thorough = false) const {
    return mirror->Repair(store, kJobId, thorough).value();
  }
  void LoseShardOne() {
    for (const Version version : InJob()) ASSERT_OK(RemoveAll(fs, store.ShardDir(version, 1)));
  }
  Path InPool(const SavedFile& file) const { return PoolDir(kMirrorDir) / PoolName(file); }
};

}  // namespace tensorkeep::checkpoint
