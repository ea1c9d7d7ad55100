#include "spill/row_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "spill/disk.h"
#include "spill/id_filter.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::spill {
namespace {

using Contents = std::map<int64_t, std::string>;

class RowFileTest : public testing::TestWithParam<size_t> {
 protected:
  // Deletes the ids with an empty value.
  void Write(const Contents& changes) {
    std::vector<int64_t> ids;
    std::vector<const void*> values;
    for (const auto& [id, value] : changes) {
      ids.push_back(id);
      values.push_back(value.empty() ? nullptr : value.data());
      plain_[id] = value;
      if (value.empty()) plain_.erase(id);
    }
    ASSERT_OK(file_.Write(ids, values));
  }

  std::string Value() {
    std::string value = std::to_string(random_());
    value.resize(GetParam(), '.');
    return value;
  }

  Contents Scan(const RowFile::Snapshot* at, const RowFile::Mark* since = nullptr) {
    Contents all;
    for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
      EXPECT_OK(file_.Scan(Key::StartOf(partition), at, since, [&](int64_t id, const char* value) {
        EXPECT_TRUE(all.emplace(id, std::string(value, GetParam())).second);
        return true;
      }));
      if (at != nullptr) at->Release(partition);
    }
    return all;
  }

  absl::StatusOr<Contents> Get(const std::vector<int64_t>& ids) {
    Contents found;
    TK_RETURN_IF_ERROR(file_.Get(
        ids, [&](size_t i, const char* value) { found[ids[i]].assign(value, GetParam()); }));
    return found;
  }

  const ScratchDir folder_;
  Volume volume_{folder_.path()};
  RowFile file_{volume_, GetParam(), /*keeps_deletions=*/false};
  Contents plain_;
  std::mt19937_64 random_{1};
};

TEST_P(RowFileTest, EqualsAMapThroughMergesSplitsAndSnapshots) {
  std::vector<int64_t> ids(std::min<size_t>(20'000, (12 << 20) / GetParam()));
  for (int64_t& id : ids) id = static_cast<int64_t>(random_());
  ids[0] = INT64_MIN;
  ids[1] = INT64_MAX;
  const auto change = [&](int batches) {
    for (; batches > 0; --batches) {
      Contents changes;
      for (size_t i = 0; i < ids.size() / 50; ++i)
        changes[ids[random_() % ids.size()]] = i % 8 == 0 ? "" : Value();
      Write(changes);
    }
  };
  change(150);
  const Contents before = plain_;
  const RowFile::Snapshot snapshot = file_.TakeSnapshot();
  change(2);
  Contents written = Scan(nullptr, &snapshot.mark());
  written.insert(before.begin(), before.end());
  std::erase_if(written, [&](const auto& entry) { return !plain_.contains(entry.first); });
  EXPECT_TRUE(written == plain_);
  change(50);
  const int64_t with_snapshot = volume_.bytes;
  EXPECT_TRUE(Scan(&snapshot) == before);
  EXPECT_LT(volume_.bytes, with_snapshot);
  EXPECT_TRUE(Scan(nullptr) == plain_);
  EXPECT_TRUE(Get(ids).value() == plain_);
}

TEST_P(RowFileTest, TellsApartIdsThatShareHalfAHash) {
  std::map<uint64_t, int64_t> by_half;
  int64_t id = 0;
  while (by_half.emplace(HashId(id) >> 32, id).second) ++id;
  const int64_t twin = by_half[HashId(id) >> 32];
  Write({{twin, Value()}});
  EXPECT_TRUE(Get({id}).value().empty());
  Write({{id, Value()}});
  for (int64_t other = -1; other > -2000; --other) {
    ASSERT_THAT(Get({id, twin}).value(),
                testing::UnorderedElementsAre(*plain_.find(id), *plain_.find(twin)));
    Write({{other, Value()}});
  }
}

TEST_P(RowFileTest, GivesSpaceBackAndNoDamagedValue) {
  const auto rows = static_cast<int64_t>((8 << 20) / (GetParam() + Record::kHeadBytes));
  const auto write_all = [&](int64_t first, bool deletes) {
    for (Contents changes; first < rows; changes.clear()) {
      for (int i = 0; i < rows / 50; ++i) changes[first++] = deletes ? "" : Value();
      Write(changes);
    }
  };
  write_all(0, false);
  write_all(0, false);
  EXPECT_LT(volume_.bytes, 16 << 20);
  write_all(rows / 4, true);
  EXPECT_LT(volume_.bytes, 6 << 20);

  const std::filesystem::path path = *std::filesystem::directory_iterator(folder_.path());
  const uintmax_t size = std::filesystem::file_size(path);
  std::filesystem::resize_file(path, 0);
  EXPECT_FALSE(Get({0}).ok());
  std::filesystem::resize_file(path, size);
  EXPECT_THAT(Get({0}).status().message(), testing::HasSubstr("is damaged"));
}

TEST_P(RowFileTest, APartitionOfSeveralStripesIsScannedInPieces) {
  constexpr int32_t kPartition = 7;
  const size_t rows = std::min<size_t>(5000, (12 << 20) / GetParam());
  Contents all;
  for (int64_t id = 0; all.size() < rows; ++id) {
    if (Key::Of(id).partition == kPartition) all[id] = Value();
  }
  Write(all);
  Contents seen;
  for (Key from = Key::StartOf(kPartition); seen.size() < rows;
       from.id = seen.rbegin()->first + 1) {
    const size_t enough = seen.size() + (rows / 5);
    ASSERT_OK(file_.Scan(from, nullptr, nullptr, [&](int64_t id, const char* value) {
      EXPECT_TRUE(seen.emplace(id, std::string(value, GetParam())).second);
      return seen.size() < enough;
    }));
    ASSERT_EQ(seen.size(), std::min(enough, rows));
  }
  EXPECT_TRUE(seen == all);
}

INSTANTIATE_TEST_SUITE_P(Sizes, RowFileTest, testing::Values(40, 136, 2100, 9000));

TEST(IdFilterTest, PassesItsOwnIdsAndFewOthers) {
  std::vector<int64_t> ids(20'000);
  std::iota(ids.begin(), ids.end(), 0);
  const IdFilter filter(ids);
  EXPECT_TRUE(std::ranges::all_of(ids, [&](int64_t id) { return filter.MayHave(id); }));
  EXPECT_LT(std::ranges::count_if(ids, [&](int64_t id) { return filter.MayHave(~id); }), 2400);
}

TEST(DiskDeathTest, ADiskThatDoesNotAnswerEndsTheProcess) {
  const ScratchDir folder;
  const auto wait = [&] {
    const auto disk =
        Disk::Open({folder.path(), 64 << 20, [](const absl::Status& error) { std::cerr << error; },
                    absl::Milliseconds(10)})
            .value();
    disk->Write(0, [] {
      pause();
      return absl::OkStatus();
    });
    disk->AwaitWrites();
  };
  EXPECT_DEATH(wait(), "--spill-dir .* has not answered");
}

TEST(FolderTest, OnlyTheFoldersOfEndedProcessesAreRemoved) {
  const ScratchDir directory;
  const std::filesystem::path& root = directory.path();
  const std::filesystem::path old = root / "tensorkeep-spill-a1b2c3" / "1.tkrows";
  const std::filesystem::path users = root / "tensorkeep-spill-backup" / "notes.txt";
  for (const std::filesystem::path& file : {old, users}) {
    std::filesystem::create_directory(file.parent_path());
    std::ofstream(file) << "text";
  }
  ASSERT_OK(Folder::Make(root));
  EXPECT_FALSE(std::filesystem::exists(old.parent_path()));
  const auto live = Folder::Make(root).value();
  RemoveAbandonedFolders(root);
  EXPECT_TRUE(std::filesystem::exists(live->path()));
  EXPECT_TRUE(std::filesystem::exists(users));
}

}  // namespace
}  // namespace tensorkeep::spill
