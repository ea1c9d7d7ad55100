#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <utility>

namespace tensorkeep {

// Returns `status` with "context: " before its message. OK stays OK.
inline absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace tensorkeep

#define TK_CONCAT_INNER(a, b) a##b
#define TK_CONCAT(a, b) TK_CONCAT_INNER(a, b)

#define TK_RETURN_IF_ERROR(expression) \
  TK_RETURN_IF_ERROR_INNER(TK_CONCAT(status_, __COUNTER__), expression)
#define TK_RETURN_IF_ERROR_INNER(status, expression)                     \
  do {                                                                   \
    if (absl::Status status = (expression); !status.ok()) return status; \
  } while (false)

#define TK_ASSIGN_OR_RETURN(target, expression) \
  TK_ASSIGN_OR_RETURN_INNER(TK_CONCAT(result_, __COUNTER__), target, expression)
#define TK_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
