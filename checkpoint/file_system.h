#pragma once

#include "base/file_system.h"

// Nearly every function here does I/O through a FileSystem, so its names are this namespace's too.
namespace tensorkeep::checkpoint {

using base::AppendableFile;
using base::DraftFile;
using base::Exists;
using base::FileInfo;
using base::FileLock;
using base::FileSystem;
using base::LocalFileSystem;
using base::MakeDirectories;
using base::ReadableFile;
using base::ReadFile;
using base::RemoveAll;
using base::Touch;
using base::WritableFile;
using base::WriteFileAtomically;

}  // namespace tensorkeep::checkpoint
