#include "monitor/page_server.h"

namespace tensorkeep::monitor {
namespace {

http::Reply Rendered(const Page& page, int status) {
  return {status, page.content_type, page.render(), {{"Content-Security-Policy", page.policy}}};
}

http::Reply RefusePage(const Pages& pages, const http::Request& request, int status,
                       const std::string& why) {
  const auto page = pages.find(request.path);
  if (status == 401 && page != pages.end() && page->second.asks_for_token) {
    return Rendered(page->second, status);
  }
  return Rendered({"text/plain; charset=utf-8", [&why] { return why + "\n"; }}, status);
}

http::Reply AnswerPage(const Pages& pages, const http::Request& request) {
  const auto page = pages.find(request.path);
  if (page == pages.end()) {
    std::string why = "no such page; there is:";
    for (const auto& [path, other] : pages) absl::StrAppend(&why, " ", path);
    return RefusePage(pages, request, 404, why);
  }
  if (request.method == "GET" || request.method == "HEAD") return Rendered(page->second, 200);
  http::Reply reply = RefusePage(pages, request, 405, "use GET");
  reply.headers["Allow"] = "GET, HEAD";
  return reply;
}

}  // namespace

absl::StatusOr<std::unique_ptr<http::Server>> ServePages(const http::Options& options,
                                                         const Pages& pages) {
  return http::Server::Start(
      options, {std::bind_front(AnswerPage, pages), std::bind_front(RefusePage, pages)});
}

}  // namespace tensorkeep::monitor
