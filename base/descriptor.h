#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

// File descriptors. Whatever fails here leaves the cause in errno.
namespace tensorkeep::base {

// Owns a file descriptor, or -1.
class UniqueDescriptor {
 public:
  UniqueDescriptor() = default;
  explicit UniqueDescriptor(int number) : number_(number) {}
  UniqueDescriptor(UniqueDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  UniqueDescriptor& operator=(UniqueDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~UniqueDescriptor() { Close(); }

  int get() const { return number_; }

  // Closes it now. False if that reports a write that has failed, as NFS may.
  bool Close() { return number_ < 0 || close(std::exchange(number_, -1)) == 0; }

 private:
  int number_ = -1;
};

struct Pipe {
  // `flags` are those of pipe2(2).
  static std::optional<Pipe> Open(int flags) {
    std::array<int, 2> ends = {};
    if (pipe2(ends.data(), flags) != 0) return std::nullopt;
    return Pipe{UniqueDescriptor(ends[0]), UniqueDescriptor(ends[1])};
  }

  UniqueDescriptor read_end;
  UniqueDescriptor write_end;
};

[[nodiscard]] inline bool WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

inline std::string LastSystemError() { return std::generic_category().message(errno); }

}  // namespace tensorkeep::base
