#pragma once

#include <absl/strings/match.h>

#include "tensorkeep/status.h"

// The errors that another process acts on. Only a code and a message cross the wire, so each is
// known by the call that returns it.
namespace tensorkeep {

// From a save, a task or the check of a trained model: weights or scores are not finite.
inline absl::Status DivergedError(absl::string_view message) {
  return absl::OutOfRangeError(message);
}
inline bool IsDiverged(const absl::Status& status) { return absl::IsOutOfRange(status); }

// From a push: the shard cannot take it as it was sent, and the sender can mend that. In sync mode
// it goes to shard 0 first, and in async mode onto a new lease.
inline constexpr absl::StatusCode kRedirected = absl::StatusCode::kOutOfRange;
inline absl::Status RedirectedError(absl::string_view message) { return {kRedirected, message}; }
inline bool IsRedirected(const absl::Status& status) { return status.code() == kRedirected; }

// From a push: its identity is used, and the shard no longer has the receipt that says by whom.
inline constexpr const char* kReceiptForgotten =
    " is so far back that the shard cannot tell whether this push took it";
inline absl::Status ReceiptForgottenError(absl::string_view identity) {
  return absl::FailedPreconditionError(absl::StrCat(identity, kReceiptForgotten));
}
inline bool IsReceiptForgotten(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) && absl::EndsWith(status.message(), kReceiptForgotten);
}

}  // namespace tensorkeep
