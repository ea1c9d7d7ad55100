#include "rpc/server/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>

namespace tensorkeep::rpc {
namespace {

// The kernel's table grows to the highest number in use, and a limit may be a billion.
constexpr rlim_t kMostDescriptors = 1 << 16;

struct DescriptorRanges {
  int limit;
  int clients;  // Where the clients' range ends.
  int spare;    // How many descriptors are spare, just below the limit.
};

// Asked anew each time, as prlimit(1) can change the limit of a process that runs.
DescriptorRanges CurrentRanges() {
  rlimit allowed = {};
  getrlimit(RLIMIT_NOFILE, &allowed);
  const auto limit = static_cast<int>(std::min(allowed.rlim_cur, kMostDescriptors));
  const int kept = std::min(limit / 2, 256 + (limit / 16));
  return {.limit = limit, .clients = limit - kept, .spare = kept / 4};
}

}  // namespace

void RaiseDescriptorLimit() {
  rlimit allowed = {};
  if (getrlimit(RLIMIT_NOFILE, &allowed) != 0 || allowed.rlim_cur >= kMostDescriptors) return;
  allowed.rlim_cur = std::min(allowed.rlim_max, kMostDescriptors);
  setrlimit(RLIMIT_NOFILE, &allowed);  // If it fails, fewer clients fit.
}

int DuplicateInto(DescriptorRange range, const Socket& client) {
  const DescriptorRanges ranges = CurrentRanges();
  const bool stays = range == DescriptorRange::kClients || range == DescriptorRange::kPipes;
  const int clients = range == DescriptorRange::kPipes ? ranges.clients / 4 : ranges.clients;
  const int spare = range == DescriptorRange::kSpare ? ranges.spare : ranges.spare / 2;
  const int copy = fcntl(client.get(), F_DUPFD_CLOEXEC, stays ? 0 : ranges.limit - spare);
  if (copy < (stays ? clients : ranges.limit)) return copy;
  close(copy);
  return -1;
}

absl::Status TooManyClientsError() {
  return absl::ResourceExhaustedError(
      absl::StrCat(kTooManyClients, " for its ", CurrentRanges().limit,
                   " file descriptors; close some, share one client among threads, or start the "
                   "job under a higher `ulimit -Hn`"));
}

}  // namespace tensorkeep::rpc
