#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file_system.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::base {
namespace {

TEST(LocalFileTest, ReservedSpaceIsNoPartOfTheFileAndIsGivenBack) {
  const ScratchDir folder;
  const std::filesystem::path path = folder.path() / "log";
  const auto bytes_on_disk = [&] {
    struct stat info = {};
    EXPECT_EQ(stat(path.c_str(), &info), 0);
    return info.st_blocks * 512;
  };
  ASSERT_OK_AND_ASSIGN(auto file, LocalFileSystem().OpenToAppend(path));
  if (!file->Reserve(1 << 20)) GTEST_SKIP() << "this file system cannot set space aside";
  EXPECT_GE(bytes_on_disk(), 1 << 20);
  ASSERT_OK(file->Append(Bytes("abc")));

  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit low = {100, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
  const bool reserved_past_limit = file->Reserve(98);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_FALSE(reserved_past_limit);

  file.reset();
  EXPECT_EQ(ReadFile(LocalFileSystem(), path).value(), "abc");
  EXPECT_LT(bytes_on_disk(), 1 << 20);
}

TEST(DraftFileTest, TakesItsNameWholeOrLeavesNothing) {
  const ScratchDir folder;
  FileSystem& fs = LocalFileSystem();
  const std::filesystem::path path = folder.path() / "file";
  const auto draft_of = [&](std::string_view text) {
    std::unique_ptr<DraftFile> file = DraftFile::Create(fs, folder.path() / "draft", path).value();
    EXPECT_OK(file->Append(text));
    return file;
  };
  draft_of("dropped").reset();
  EXPECT_THAT(fs.List(folder.path()).value(), testing::IsEmpty());

  ASSERT_OK(draft_of("first")->PublishIfAbsent());
  ASSERT_OK(draft_of("second")->PublishIfAbsent());
  EXPECT_EQ(ReadFile(fs, path).value(), "first");
  EXPECT_THAT(fs.List(folder.path()).value(), testing::ElementsAre("file"));

  ASSERT_OK(draft_of("third")->Publish());
  EXPECT_EQ(ReadFile(fs, path).value(), "third");
}

}  // namespace
}  // namespace tensorkeep::base
