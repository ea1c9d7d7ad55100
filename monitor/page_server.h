#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "http/server.h"

namespace tensorkeep::monitor {

inline constexpr const char* kNothingAllowed =
    "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

struct Page {
  std::string content_type;
  std::function<std::string()> render;  // Called for each request, on several threads at once.
  // Its Content-Security-Policy.
  std::string policy = kNothingAllowed;
  // It tells nothing about the job, and has a browser's user enter the token. So it is the body of
  // its own 401 too.
  bool asks_for_token = false;
};

using Pages = std::map<std::string, Page>;  // By path.

// Answers GET requests for the pages.
absl::StatusOr<std::unique_ptr<http::Server>> ServePages(const http::Options& options,
                                                         const Pages& pages);

}  // namespace tensorkeep::monitor
