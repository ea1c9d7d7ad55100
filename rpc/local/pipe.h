#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/descriptor.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// What two processes share: a ring of bytes for each direction.
struct PipeMemory {
  // Small enough to stay in the cache while one core fills a ring and another empties it.
  static constexpr size_t kRingBytes = 512 << 10;

  // What one end tells the other. The counts are of all bytes so far.
  struct Signals {
    alignas(64) std::atomic<uint64_t> written;
    alignas(64) std::atomic<uint64_t> read;
    alignas(64) std::atomic<uint8_t> sleeps_for;  // SharedPipe::Wish bits.
  };

  Signals signals[2];  // The client's, then the server's.
  alignas(4096) std::byte rings[2][kRingBytes];
};

// One end of a stream of bytes in both directions, through shared memory. A Unix socket beside it
// wakes an end that sleeps, and tells when the other has gone.
//
// The other end may write anything to the memory at any time. So this one keeps its own counts,
// checks the other's before each use, and hands bytes out only as copies. Not thread-safe, except
// for Interrupt.
class SharedPipe {
 public:
  enum class End : uint8_t { kClient, kServer };
  enum Wish : uint8_t { kData = 1, kRoom = 2 };

  struct Wait {
    SharedPipe* pipe;
    uint8_t wishes;
  };

  // Memory for a new pipe. It is no file in /dev/shm, so no mount's size limits it, and it goes
  // with the last process that has it.
  static absl::StatusOr<base::UniqueDescriptor> CreateMemory();

  // Refuses `memory` if touching it could ever raise a signal.
  static absl::StatusOr<std::unique_ptr<SharedPipe>> Open(End end, base::UniqueDescriptor socket,
                                                          const base::UniqueDescriptor& memory);
  SharedPipe(const SharedPipe&) = delete;
  SharedPipe& operator=(const SharedPipe&) = delete;
  ~SharedPipe();

  // Each moves as many bytes as it can without waiting, and returns their number.
  size_t Write(std::span<const std::byte> bytes);
  size_t Read(std::span<std::byte> out);

  // Returns once one of the pipes can grant a wish or is closed, or at `until`.
  static void Await(std::span<const Wait> waits, absl::Time until);

  // Whether the other end was found to have gone, or to break the rules. What it had written before
  // it went can still be read.
  bool closed() const { return closed_; }
  // Asks the kernel, and then says closed().
  bool CheckClosed();

  // Makes this end find the pipe closed. It can still write.
  void Interrupt() const;

  uint64_t written() const { return written_; }
  uint64_t read_by_other_end() const { return theirs_.read; }

 private:
  SharedPipe(End end, base::UniqueDescriptor socket, PipeMemory& memory);

  size_t Data();
  size_t Room();
  bool Grants(uint8_t wishes);
  void WakeOtherEnd(Wish granted);

  const base::UniqueDescriptor socket_;
  PipeMemory& memory_;  // Mapped for as long as this lives.
  PipeMemory::Signals& ours_;
  PipeMemory::Signals& theirs_;
  const std::span<std::byte> outgoing_;
  const std::span<const std::byte> incoming_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
  bool closed_ = false;
};

}  // namespace tensorkeep::rpc
