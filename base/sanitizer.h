#pragma once

#ifdef TENSORKEEP_TSAN
#include <sanitizer/tsan_interface.h>

extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);  // Reads too.
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

// The system's gRPC and TBB are not built with ThreadSanitizer, so it cannot see them hand data
// from one thread to another. These state such a hand-over, and do nothing in other builds.
namespace tensorkeep::base {

inline void AnnotateHandOff([[maybe_unused]] const void* token) {
#ifdef TENSORKEEP_TSAN
  __tsan_release(const_cast<void*>(token));
#endif
}

inline void AnnotateTakeOver([[maybe_unused]] const void* token) {
#ifdef TENSORKEEP_TSAN
  __tsan_acquire(const_cast<void*>(token));
#endif
}

// Calls the library's own inline code, which touches memory under locks that the sanitizer cannot
// see. `call` must do nothing else.
template <class Call>
void InsideLibrary(const Call& call) {
#ifdef TENSORKEEP_TSAN
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  call();
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
#else
  call();
#endif
}

}  // namespace tensorkeep::base
