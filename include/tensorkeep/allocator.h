#pragma once

namespace tensorkeep::rpc {

// Tells malloc to keep message-sized blocks rather than return them to the kernel, which would make
// every large call fault its buffers in again. It affects the whole process, so it is for main().
void KeepLargeAllocations();

}  // namespace tensorkeep::rpc
