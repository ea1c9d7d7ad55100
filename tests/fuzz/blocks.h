#pragma once

#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {

// A checkpoint's keys and blocks. The input's parts go into a real database, as a key and a value
// in turn, so RocksDB's checksums are right whatever they are.
Parser BlocksParser();

}  // namespace tensorkeep::fuzz
