#include <sys/resource.h>
#include <sys/stat.h>

#include "checkpoint/fs/file_system.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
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
  ASSERT_OK(file->Append(base::Bytes("abc")));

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

}  // namespace
}  // namespace tensorkeep::checkpoint
