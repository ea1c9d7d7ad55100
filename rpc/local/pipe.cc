#include "rpc/local/pipe.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <vector>

#include "base/sanitizer.h"

namespace tensorkeep::rpc {
namespace {

constexpr size_t kRingBytes = PipeMemory::kRingBytes;
// The other end may start on a run while this one copies the next.
constexpr size_t kRunBytes = 64 << 10;
// ThreadSanitizer does not know that two mappings in one process are the same memory.
constexpr char kAllPipes = 0;

// Waking a thread takes about as long as a small call does, so an end looks again for a moment
// before it sleeps. It stops as soon as another thread has wanted the core.
template <class Ready>
bool SpinUntil(const Ready& ready) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kLongestSpin(100);
  constexpr std::chrono::microseconds kLongestIdleYield(10);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point before = start; !ready();) {
    sched_yield();
    const Clock::time_point now = Clock::now();
    if (now - start > kLongestSpin || now - before > kLongestIdleYield) return ready();
    before = now;
  }
  return true;
}

}  // namespace

absl::StatusOr<base::UniqueDescriptor> SharedPipe::CreateMemory() {
  rlimit file_size = {};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < sizeof(PipeMemory)) {
    return absl::ResourceExhaustedError("shared memory past `ulimit -f` would raise a signal");
  }
  base::UniqueDescriptor memory(memfd_create("tensorkeep", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (memory.get() < 0 || ftruncate(memory.get(), sizeof(PipeMemory)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make shared memory");
  }
  return memory;
}

absl::StatusOr<std::unique_ptr<SharedPipe>> SharedPipe::Open(End end, base::UniqueDescriptor socket,
                                                             const base::UniqueDescriptor& memory) {
  // A page past a file's end raises SIGBUS, and so may a huge page that the kernel cannot find.
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat file = {};
  struct statfs system = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &file) != 0 ||
      file.st_size != sizeof(PipeMemory) || fstatfs(memory.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError("the memory is not a pipe's, or is not sealed");
  }
  void* const mapped =
      mmap(nullptr, sizeof(PipeMemory), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (mapped == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  return std::unique_ptr<SharedPipe>(
      new SharedPipe(end, std::move(socket), *static_cast<PipeMemory*>(mapped)));
}

SharedPipe::SharedPipe(End end, base::UniqueDescriptor socket, PipeMemory& memory)
    : socket_(std::move(socket)),
      memory_(memory),
      ours_(memory.signals[end == End::kClient ? 0 : 1]),
      theirs_(memory.signals[end == End::kClient ? 1 : 0]),
      outgoing_(memory.rings[end == End::kClient ? 0 : 1]),
      incoming_(memory.rings[end == End::kClient ? 1 : 0]) {}

SharedPipe::~SharedPipe() {
  shutdown(socket_.get(), SHUT_RDWR);  // A forked child may have the socket open too.
  munmap(&memory_, sizeof(PipeMemory));
}

size_t SharedPipe::Data() {
  const uint64_t unread = theirs_.written - read_;
  closed_ |= unread > kRingBytes;
  return unread > kRingBytes ? 0 : unread;
}

size_t SharedPipe::Room() {
  const uint64_t unread = written_ - theirs_.read;
  closed_ |= unread > kRingBytes;
  return unread > kRingBytes ? 0 : kRingBytes - unread;
}

size_t SharedPipe::Write(std::span<const std::byte> bytes) {
  size_t done = 0;
  while (true) {
    const size_t at = written_ % kRingBytes;
    const size_t count = std::min({bytes.size() - done, Room(), kRingBytes - at, kRunBytes});
    if (count == 0) return done;
    std::memcpy(&outgoing_[at], &bytes[done], count);
    done += count;
    base::AnnotateHandOff(&kAllPipes);
    ours_.written = written_ += count;
    WakeOtherEnd(kData);
  }
}

size_t SharedPipe::Read(std::span<std::byte> out) {
  size_t done = 0;
  while (true) {
    const size_t at = read_ % kRingBytes;
    const size_t count = std::min({out.size() - done, Data(), kRingBytes - at, kRunBytes});
    if (count == 0) return done;
    base::AnnotateTakeOver(&kAllPipes);
    std::memcpy(&out[done], &incoming_[at], count);
    done += count;
    ours_.read = read_ += count;
    WakeOtherEnd(kRoom);
  }
}

// An end sets its wishes and then looks at the counts. The other sets a count and then looks at the
// wishes. All four accesses are sequentially consistent, so one end sees the other's.
void SharedPipe::WakeOtherEnd(Wish granted) {
  if ((theirs_.sleeps_for & granted) == 0 || theirs_.sleeps_for.exchange(0) == 0) return;
  const char bell = 0;
  send(socket_.get(), &bell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);  // A full socket has rung already.
}

bool SharedPipe::Grants(uint8_t wishes) {
  return ((wishes & kData) != 0 && Data() > 0) || ((wishes & kRoom) != 0 && Room() > 0) || closed_;
}

void SharedPipe::Await(std::span<const Wait> waits, absl::Time until) {
  const auto ready = [waits] {
    return std::ranges::any_of(waits, [](Wait wait) { return wait.pipe->Grants(wait.wishes); });
  };
  if (SpinUntil(ready)) return;

  std::vector<pollfd> sockets;
  for (const auto& [pipe, wishes] : waits) {
    pipe->ours_.sleeps_for = wishes;
    sockets.push_back({pipe->socket_.get(), POLLIN});
  }
  if (!ready()) {
    const timespec timeout =
        absl::ToTimespec(std::clamp(until - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
    ppoll(sockets.data(), sockets.size(), &timeout, nullptr);
  }
  for (size_t i = 0; i < waits.size(); ++i) {
    waits[i].pipe->ours_.sleeps_for = 0;
    if (sockets[i].revents != 0) waits[i].pipe->CheckClosed();
  }
}

bool SharedPipe::CheckClosed() {
  std::array<char, 256> bells;
  const ssize_t count = recv(socket_.get(), bells.data(), bells.size(), MSG_DONTWAIT);
  closed_ |= count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  return closed_;
}

void SharedPipe::Interrupt() const { shutdown(socket_.get(), SHUT_RD); }

}  // namespace tensorkeep::rpc
