#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensorkeep/status.h"

// What all bindings share: errors, arrays, blocking calls, and safety across fork.
namespace tensorkeep::python {

namespace nb = nanobind;

// Throws the tensorkeep.Error that stands for `status`. Needs the GIL.
[[noreturn]] void Raise(const absl::Status& status);

inline void ValueOrRaise(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <class T>
T ValueOrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

// Runs `work` without the GIL, under an rpc::Interruption. On the main thread that runs Python's
// signal handlers, and what one of them raises is thrown here once `work` has ended.
void RunWithoutGil(const std::function<void()>& work, const std::function<bool()>& abandoned = {});

// Runs `call`, which returns a Status or a StatusOr and touches no Python object, without the GIL.
// Returns its value or raises its error. Ctrl-C cancels its RPCs, and so does `abandoned`.
template <class Call>
auto Blocking(Call call, const std::function<bool()>& abandoned = {}) {
  decltype(call()) result;
  RunWithoutGil([&] { result = call(); }, abandoned);
  return ValueOrRaise(std::move(result));
}

// Call before making a channel. Raises in the child of a process that has made one, where gRPC
// lacks its threads and would hang.
void ClaimNetwork();

// Owns an object that has threads, locks or connections, none of which survive fork. In a child
// process, using it raises and dropping it does nothing. Each method needs the GIL.
template <class T>
class ProcessLocal {
 public:
  // `noun` names the object in errors, as "client".
  ProcessLocal(std::shared_ptr<T> object, const char* noun)
      : object_(std::make_unique<std::shared_ptr<T>>(std::move(object))), noun_(noun) {}
  ProcessLocal(ProcessLocal&&) noexcept = default;
  ~ProcessLocal() {
    if (inherited()) std::ignore = object_.release();
  }

  bool inherited() const { return getpid() != owner_; }

  // The result keeps the object alive during a call, even if another thread takes it.
  std::shared_ptr<T> Get() const {
    if (inherited()) {
      Raise(absl::FailedPreconditionError(absl::StrCat(
          "this ", noun_, " was made before a fork, and works only in process ", owner_,
          "; use it there, not in a DataLoader worker or another child process")));
    }
    if (!*object_) Raise(absl::FailedPreconditionError(absl::StrCat("the ", noun_, " is closed")));
    return *object_;
  }

  // Gives the object up, so that it can be closed. Null if the object was taken before, or is
  // another process's.
  std::shared_ptr<T> Take() { return inherited() ? nullptr : std::exchange(*object_, nullptr); }

 private:
  std::unique_ptr<std::shared_ptr<T>> object_;
  const char* noun_;
  pid_t owner_ = getpid();
};

// Arrays cross the boundary flattened. The Python layer converts them, and checks their shapes.
template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

// A writable NumPy array that takes the vector's memory over. Needs the GIL.
template <class T>
nb::object ToNumpy(std::vector<T> values) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  const std::span<T> view(*owned);
  const nb::capsule owner(owned.release(), [](void* vector) noexcept {
    const std::unique_ptr<std::vector<T>> released(static_cast<std::vector<T>*>(vector));
  });
  return nb::ndarray<nb::numpy, T>(view.data(), {view.size()}, owner).cast();
}

// The parts of tensorkeep._core. tensorkeep/_core.pyi describes them to type checkers.
void BindSpecs(nb::module_& module);
void BindClient(nb::module_& module);
void BindCheckpoint(nb::module_& module);
void BindScript(nb::module_& module);

}  // namespace tensorkeep::python
