#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "tensorkeep/status.h"

namespace tensorkeep {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr with this code, whose message contains `text`.
MATCHER_P2(StatusIs, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "the status is " << status;
  return status.code() == code && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace tensorkeep

#define EXPECT_OK(expression) EXPECT_EQ(::tensorkeep::StatusOf(expression), absl::OkStatus())
#define ASSERT_OK(expression) ASSERT_EQ(::tensorkeep::StatusOf(expression), absl::OkStatus())
#define ASSERT_OK_AND_ASSIGN(target, expression) \
  TK_ASSERT_OK_AND_ASSIGN(TK_CONCAT(result_, __LINE__), target, expression)
#define TK_ASSERT_OK_AND_ASSIGN(result, target, expression) \
  auto result = (expression);                               \
  ASSERT_OK(result);                                        \
  target = *std::move(result)
