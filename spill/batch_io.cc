#include "spill/batch_io.h"

#include <absl/cleanup/cleanup.h>
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace tensorkeep::spill {

BatchIo::~BatchIo() {
  for (const uint64_t context : idle_contexts_) syscall(SYS_io_destroy, context);
}

absl::Status BatchIo::Read(int file, std::span<const Transfer> transfers) {
  return WithContext(Run(file, IOCB_CMD_PREAD, transfers), "a read has failed");
}

absl::Status BatchIo::Write(int file, std::span<const Transfer> transfers) {
  return WithContext(Run(file, IOCB_CMD_PWRITE, transfers), "a write has failed");
}

absl::StatusOr<uint64_t> BatchIo::TakeContext() {
  aio_context_t context = 0;
  const base::MutexLock lock(mutex_);
  if (!idle_contexts_.empty()) {
    context = idle_contexts_.back();
    idle_contexts_.pop_back();
  } else if (syscall(SYS_io_setup, kMostTransfers, &context) != 0) {
    return absl::ErrnoToStatus(errno, "io_setup, which fs.aio-max-nr bounds");
  }
  return context;
}

absl::Status BatchIo::Run(int file, uint16_t operation, std::span<const Transfer> transfers) {
  std::array<iocb, kMostTransfers> requests;
  std::array<iocb*, kMostTransfers> list;
  for (size_t i = 0; i < transfers.size(); ++i) {
    list[i] = &(requests[i] = {});
    requests[i].aio_data = requests[i].aio_nbytes = transfers[i].bytes.size();
    requests[i].aio_lio_opcode = operation;
    requests[i].aio_fildes = file;
    requests[i].aio_buf = reinterpret_cast<uintptr_t>(transfers[i].bytes.data());
    requests[i].aio_offset = static_cast<int64_t>(transfers[i].offset);
  }
  TK_ASSIGN_OR_RETURN(const uint64_t context, TakeContext());
  const absl::Cleanup give_back = [&] {
    const base::MutexLock lock(mutex_);
    idle_contexts_.push_back(context);
  };

  absl::Status outcome;
  int64_t started = 0;
  while (outcome.ok() && started < std::ssize(transfers)) {
    const int64_t more =
        syscall(SYS_io_submit, context, std::ssize(transfers) - started, &list[started]);
    if (more < 0) outcome = absl::ErrnoToStatus(errno, "io_submit");
    started += std::max<int64_t>(more, 0);
  }
  // Even after an error, as the kernel has the buffers.
  std::array<io_event, kMostTransfers> events;
  for (int64_t left = started; left > 0;) {
    const int64_t ended = syscall(SYS_io_getevents, context, left, left, events.data(), nullptr);
    if (ended < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "io_getevents");
    for (const io_event& event : std::span(events).first(std::max<int64_t>(ended, 0))) {
      --left;
      if (event.res < 0)
        outcome.Update(absl::ErrnoToStatus(static_cast<int>(-event.res), "the disk"));
      if (event.res != static_cast<int64_t>(event.data))
        outcome.Update(absl::DataLossError("it fell short, as when the disk is full"));
    }
  }
  return outcome;
}

}  // namespace tensorkeep::spill
