#include "checkpoint/file_system.h"

#include "checkpoint/log/incarnation.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/support/shared_storage.h"
#include "tests/checkpoint/test_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

// Another process replaces a file just before it is opened.
class ReplacedWhenOpened final : public ProxyFileSystem {
 public:
  ReplacedWhenOpened(FileSystem& base, std::string contents)
      : ProxyFileSystem(base), contents_(std::move(contents)) {}

 private:
  absl::Status Intercept(Call call, const Path& path) override {
    return call == Call::kOpen ? WriteFileAtomically(base(), path, contents_) : absl::OkStatus();
  }

  const std::string contents_;
};

TEST(ReadFile, GivesAllOfTheFileThatItOpened) {
  for (const size_t size : {0, 3, 6, 7, 100'000}) {
    FaultFileSystem disk;
    ASSERT_OK(WriteFileAtomically(disk, "/status", "before"));
    ReplacedWhenOpened fs(disk, std::string(size, 'x'));
    EXPECT_TRUE(ReadFile(fs, "/status").value() == std::string(size, 'x')) << size;
  }
}

TEST(OnNfs, AShardFindsAManifestThatWasMissingWhenItLastLooked) {
  FaultFileSystem server;
  NfsClient nfs(server);
  const auto fs = base::RevalidatingFileSystem(nfs);
  const CheckpointStore master("/job", server);
  const CheckpointStore shard("/job", *fs);
  TestJob job(shard, 1);
  for (const Version version : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(Manifest manifest, job.Save(version));
    manifest.incarnation = 7;
    ASSERT_FALSE(shard.Pin(version).ok());
    ASSERT_OK(master.Commit(manifest));
    ASSERT_FALSE(nfs.Stat(shard.ManifestPath(version)).ok());
  }
  EXPECT_OK(ReadBlocks(shard, 1));
  std::vector<Version> bases;
  EXPECT_OK(ForEachBase(shard, 7, [&](const Manifest& base) {
    bases.push_back(base.version);
    return true;
  }));
  EXPECT_THAT(bases, testing::ElementsAre(2, 1));
}

TEST(OnNfs, NoCallMissesANameThatAnotherMachineHasMade) {
  const std::vector<std::function<absl::Status(FileSystem&)>> calls = {
      [](FileSystem& fs) { return fs.Open("/a/b/file").status(); },
      [](FileSystem& fs) { return fs.Stat("/a/b/file").status(); },
      [](FileSystem& fs) { return fs.List("/a/b").status(); },
      [](FileSystem& fs) { return fs.Create("/a/b/new").status(); },
      [](FileSystem& fs) { return fs.OpenToAppend("/a/b/file").status(); },
      [](FileSystem& fs) { return fs.MakeDirectory("/a/b/new"); },
      [](FileSystem& fs) { return fs.Remove("/a/b/file"); },
      [](FileSystem& fs) { return fs.Rename("/a/b/file", "/new"); },
      [](FileSystem& fs) { return fs.Link("/old", "/a/b/new"); },
      [](FileSystem& fs) { return fs.Sync("/a/b/file"); },
      [](FileSystem& fs) {
        return fs.TryLock("/a/b/file", FileSystem::LockMode::kShared).status();
      }};
  for (size_t i = 0; i < calls.size(); ++i) {
    FaultFileSystem server;
    NfsClient nfs(server);
    const auto fs = base::RevalidatingFileSystem(nfs);
    ASSERT_OK(Touch(server, "/old"));
    EXPECT_TRUE(absl::IsNotFound(calls[i](*fs))) << i;
    ASSERT_OK(MakeDirectories(server, "/a/b"));
    ASSERT_OK(Touch(server, "/a/b/file"));
    EXPECT_TRUE(absl::IsNotFound(calls[i](nfs))) << i;
    EXPECT_OK(calls[i](*fs)) << i;
  }
}

}  // namespace
}  // namespace tensorkeep::checkpoint
