// cpp-httplib speaks HTTP here, but has no socket. Its own listener puts no bound on a request's
// size, its time or the queue, leaves clients' sockets open on exec, and is slow to stop.
#include "http/responder.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <httplib.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/address.h"
#include "rpc/auth/credentials.h"
#include "rpc/auth/peer_user.h"

namespace tensorkeep::http {
namespace {

constexpr size_t kMaxHeadBytes = 16 << 10;
constexpr size_t kMaxPathBytes = 1 << 10;  // cpp-httplib's regex recurses for each byte.
constexpr std::string_view kEndOfHead = "\r\n\r\n";

// Headers that the server adds to a request, and to its reply.
constexpr const char* kRefusalHeader = "Refuse-With";
constexpr std::string_view kClosingHeader = "\r\nConnection: close\r\n";

// Takes a request up to its body off the wire.
std::optional<std::string> ReadHead(Wire& wire) {
  std::array<char, kMaxHeadBytes> piece;
  while (true) {
    const size_t end = std::string_view(wire.unread).substr(0, kMaxHeadBytes).find(kEndOfHead);
    if (end != std::string::npos) {
      std::string head = wire.unread.substr(0, end + kEndOfHead.size());
      wire.unread.erase(0, head.size());
      return head;
    }
    const size_t read = wire.unread.size() < kMaxHeadBytes ? wire.read(piece) : 0;
    if (read == 0) return std::nullopt;
    wire.unread.append(piece.data(), read);
  }
}

// A proxy might read a header out of a line that is not "Name: value", and so find another body.
bool HasOnlyPlainHeaders(absl::string_view head) {
  head.remove_suffix(kEndOfHead.size());
  const std::vector<absl::string_view> lines = absl::StrSplit(head, "\r\n");
  if (absl::StrContains(lines.front(), '\n')) return false;
  return std::ranges::all_of(std::span(lines).subspan(1), [](absl::string_view line) {
    const size_t end = line.find_first_of(": \t");
    return end != line.npos && line[end] == ':' && !absl::StrContains(line, '\r') &&
           !absl::StrContains(line, '\n');
  });
}

// Keeps only the headers that are used, and in a form that is safe with cpp-httplib: it matches
// Range with a regex that recurses for each byte, decodes "%41" even in a token, parses forms, and
// prefers Brotli at its slowest setting.
std::string KeepKnownHeaders(const std::string& head, const Options& options) {
  const std::array<absl::string_view, 8> known = {
      "Authorization",    "Host",   "Connection",        "Content-Length",
      "Content-Encoding", "Expect", "Transfer-Encoding", options.custom_header};
  const std::vector<absl::string_view> lines = absl::StrSplit(head, '\n');
  std::string kept = absl::StrCat(lines.front(), "\n");
  for (const absl::string_view line : std::span(lines).subspan(1)) {
    const auto names_it = [name = line.substr(0, line.find(':'))](absl::string_view wanted) {
      return !wanted.empty() && absl::EqualsIgnoreCase(name, wanted);
    };
    if (std::ranges::any_of(known, names_it)) {
      absl::StrAppend(&kept, absl::StrReplaceAll(line, {{"%", "%25"}}), "\n");
    } else if (options.compresses && names_it("Accept-Encoding") &&
               absl::StrContains(line, "gzip")) {
      kept += "Accept-Encoding: gzip\r\n";
    }
  }
  return kept + "\r\n";
}

// One request and its reply, which is sent in one piece. A "100 Continue" is sent only if the body
// has to be waited for.
class Exchange final : public httplib::Stream {
 public:
  // It reads at most `allowance` bytes beyond the head.
  Exchange(Wire& wire, const std::string& head, size_t allowance)
      : wire_(wire), allowance_(head.size() + allowance) {
    wire.unread.insert(0, head);
  }

  std::string_view reply() const {
    if (!reply_.starts_with("HTTP/1.1 100 ")) return reply_;
    return std::string_view(reply_).substr(reply_.find(kEndOfHead) + kEndOfHead.size());
  }

  // The status line and the headers.
  std::string_view reply_head() const { return reply().substr(0, reply().find(kEndOfHead) + 2); }

  bool Finish() {
    wire_.unread.erase(0, position_);
    return wire_.write(reply());
  }

  // NOLINTBEGIN(modernize-use-override): which of these are virtual depends on the release.
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }
  ssize_t read(char* out, size_t size) {
    if (allowance_ == 0 || (position_ == wire_.unread.size() && !ReadMore())) return -1;
    const size_t copied = wire_.unread.copy(out, std::min(size, allowance_), position_);
    position_ += copied;
    allowance_ -= copied;
    return static_cast<ssize_t>(copied);
  }
  ssize_t write(const char* bytes, size_t size) {
    reply_.append(bytes, size);
    return static_cast<ssize_t>(size);
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  socket_t socket() const { return 0; }
  // NOLINTEND(modernize-use-override)

 private:
  bool ReadMore() {
    if (!reply_.empty() && !wire_.write(std::exchange(reply_, {}))) return false;
    std::array<char, 64 << 10> piece;
    wire_.unread.assign(piece.data(), wire_.read(piece));
    position_ = 0;
    return !wire_.unread.empty();
  }

  Wire& wire_;
  size_t allowance_;
  size_t position_ = 0;  // In the wire's unread bytes.
  std::string reply_;
};

class LibraryResponder final : public Responder, private httplib::Server {
 public:
  LibraryResponder(http::Options options, Service service)
      : options_(std::move(options)),
        service_(std::move(service)),
        checks_host_(options_.credentials.token.empty() && !options_.credentials.uses_tls() &&
                     rpc::IsLoopback(base::HostOf(options_.address))) {
    set_default_headers({{"Cache-Control", "no-store"},
                         {"Cross-Origin-Resource-Policy", "same-origin"},
                         {"X-Content-Type-Options", "nosniff"}});
    set_keep_alive_max_count(INT32_MAX);
    set_keep_alive_timeout(absl::ToInt64Seconds(options_.idle_timeout));
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      std::optional<Reply> reply = Check(request);
      if (!reply && TakesBody(request)) return HandlerResponse::Unhandled;
      if (!reply) reply = service_.answer(RequestOf(request));
      Send(*std::move(reply), /*is_whole=*/!HasBody(request), response);
      return HandlerResponse::Handled;
    });
    Post("[^]*",
         [this](const httplib::Request& request, httplib::Response& response,
                const httplib::ContentReader& read) { AnswerPost(request, response, read); });
    // The library itself has refused the request, so its end is unknown.
    set_error_handler([](const httplib::Request&, httplib::Response& response) {
      if (response.body.empty()) response.set_header("Connection", "close");
    });
  }

  Next Respond(Wire& wire, Caller caller) override {
    const std::optional<std::string> head = ReadHead(wire);
    if (!head) return Next::kClose;
    // Chunks' sizes take room beside the body.
    Exchange exchange(wire, KeepKnownHeaders(*head, options_), 2 * options_.max_body_bytes);
    const char* refusal = HasOnlyPlainHeaders(*head) ? nullptr : "400";
    if (caller != Caller::kWelcome) refusal = caller == Caller::kOneTooMany ? "503" : "403";
    const bool is_last = options_.idle_timeout == absl::ZeroDuration() || refusal != nullptr;
    bool client_closes = false;
    Process(*this, exchange, is_last, client_closes, [refusal](httplib::Request& request) {
      if (refusal != nullptr) request.set_header(kRefusalHeader, refusal);
    });
    const bool closes = exchange.reply_head().find(kClosingHeader) != std::string_view::npos;
    if (exchange.reply_head().empty() || !exchange.Finish()) return Next::kClose;
    if (closes && options_.max_body_bytes > 0) return Next::kDrainAndClose;
    return closes || client_closes ? Next::kClose : Next::kRequest;
  }

 private:
  // Debian 12's cpp-httplib is from before this call took the two ends' addresses.
  static void Process(auto& server, Exchange& exchange, bool close, bool& closed,
                      const auto& prepare) {
    if constexpr (requires { server.process_request(exchange, close, closed, prepare); }) {
      server.process_request(exchange, close, closed, prepare);
    } else {
      server.process_request(exchange, "", 0, "", 0, close, closed, prepare);
    }
  }

  static bool HasBody(const httplib::Request& request) {
    return request.has_header("Transfer-Encoding") ||
           (request.has_header("Content-Length") &&
            request.get_header_value("Content-Length") != "0");
  }

  bool TakesBody(const httplib::Request& request) const {
    return options_.max_body_bytes > 0 && request.method == "POST" && HasBody(request);
  }

  Request RequestOf(const httplib::Request& request) const {
    return {request.method, request.path, request.get_header_value(options_.custom_header)};
  }

  // A web site can point its own name at 127.0.0.1, and a browser then lets it read what is there.
  // The Host header gives that away. Only other clients send none.
  bool IsOwnHost(const std::string& header) const {
    const std::string host = header.ends_with(']') ? header : base::HostOf(header);
    return header.empty() || rpc::IsLoopback(host) ||
           (!host.empty() && absl::EqualsIgnoreCase(host, options_.advertised_host));
  }

  Reply Refuse(const httplib::Request& request, int status, const std::string& why) const {
    Reply reply = service_.refuse(RequestOf(request), status, why);
    if (status == 401) reply.headers["WWW-Authenticate"] = "Bearer";
    return reply;
  }

  Reply TooLarge(const httplib::Request& request) const {
    return Refuse(request, 413,
                  absl::StrCat("a body may have ", options_.max_body_bytes >> 20,
                               " MiB; split it into several requests"));
  }

  // The refusal that the head calls for, if any.
  std::optional<Reply> Check(const httplib::Request& request) const {
    const std::string refusal = request.get_header_value(kRefusalHeader);
    if (refusal == "400")
      return Refuse(request, 400, "write each header as 'Name: value' and CRLF");
    if (refusal == "403") return Refuse(request, 403, rpc::kOwnerOnly);
    if (refusal == "503") {
      return Refuse(request, 503,
                    absl::StrCat("the server has its ", options_.max_connections,
                                 " connections; reuse one, or run more servers"));
    }
    if (checks_host_ && !IsOwnHost(request.get_header_value("Host"))) {
      return Refuse(request, 403,
                    "call this server localhost or 127.0.0.1; for another name, give the job "
                    "a --token-file, or that name as --advertise-host");
    }
    const std::string& token = options_.credentials.token;
    if (!token.empty() && !rpc::CarriesToken(request.get_header_value("Authorization"), token)) {
      return Refuse(request, 401, "send the job's token, as 'Authorization: Bearer TOKEN'");
    }
    if (request.path.size() > kMaxPathBytes) return Refuse(request, 414, "the path is too long");
    return TakesBody(request) ? CheckFraming(request) : std::nullopt;
  }

  // A proxy must not be able to find another end of the body than this server does.
  std::optional<Reply> CheckFraming(const httplib::Request& request) const {
    const size_t lengths = request.get_header_value_count("Content-Length") +
                           request.get_header_value_count("Transfer-Encoding");
    uint64_t length = 0;
    if (lengths != 1 ||
        !(absl::EqualsIgnoreCase(request.get_header_value("Transfer-Encoding"), "chunked") ||
          absl::SimpleAtoi(request.get_header_value("Content-Length"), &length))) {
      return Refuse(request, 400, "give one Content-Length, or else Transfer-Encoding: chunked");
    }
    if (length > options_.max_body_bytes) return TooLarge(request);
    const std::string packing = request.get_header_value("Content-Encoding");
    if (packing.empty() || packing == "gzip" || packing == "deflate") return std::nullopt;
    return Refuse(request, 415, "a body may be plain, gzip or deflate");
  }

  void AnswerPost(const httplib::Request& request, httplib::Response& response,
                  const httplib::ContentReader& read) const {
    Request whole = RequestOf(request);
    bool fits = true;
    const bool is_whole = read([&](const char* bytes, size_t size) {
      fits = size <= options_.max_body_bytes - whole.body.size();
      if (fits) whole.body.append(bytes, size);
      return fits;
    });
    if (is_whole) return Send(service_.answer(whole), is_whole, response);
    Send(fits ? Refuse(request, 400, "the body is cut short, damaged or late") : TooLarge(request),
         is_whole, response);
  }

  // Unless the request has been read `is_whole`, no other can follow it.
  static void Send(Reply reply, bool is_whole, httplib::Response& response) {
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    if (!is_whole) response.set_header("Connection", "close");
    response.set_header("Content-Type", reply.content_type);
    response.body = std::move(reply.body);
  }

  const http::Options options_;
  const Service service_;
  const bool checks_host_;  // A token or a certificate would keep such a site out.
};

}  // namespace

std::unique_ptr<Responder> Responder::Make(const Options& options, Service service) {
  return std::make_unique<LibraryResponder>(options, std::move(service));
}

}  // namespace tensorkeep::http
