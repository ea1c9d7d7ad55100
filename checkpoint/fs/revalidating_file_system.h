#pragma once

#include <memory>

#include "checkpoint/fs/file_system.h"

namespace tensorkeep::checkpoint {

// Never answers NOT_FOUND from a cache. An NFS client remembers for up to a minute that a name was
// missing, though another machine has made it since; but opening the name's directory always asks
// the server whether that has changed. So a call that misses does that, and tries again.
// `base` must outlive the result.
std::unique_ptr<FileSystem> RevalidatingFileSystem(FileSystem& base);

}  // namespace tensorkeep::checkpoint
