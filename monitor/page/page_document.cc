#include "monitor/page/page_document.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <openssl/sha.h>

#include <string>
#include <string_view>

#include "monitor/page/page_assets.h"

namespace tensorkeep::monitor {
namespace {

// What allows exactly this inline text in a Content-Security-Policy.
std::string HashSource(std::string_view text) {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(hash.data()));
  return absl::StrCat("'sha256-", absl::Base64Escape(hash), "'");
}

std::string RenderDocument() {
  return absl::StrReplaceAll(kPageHtml, {{"<style>", absl::StrCat("<style>", kPageStyle)},
                                         {"<script>", absl::StrCat("<script>", kPageScript)}});
}

}  // namespace

Page PageDocument() {
  return {
      .content_type = "text/html; charset=utf-8",
      .render = RenderDocument,
      // The rules on trusted types make a browser refuse any text that a script gives it as markup.
      .policy = absl::StrCat(kNothingAllowed, "; style-src ", HashSource(kPageStyle),
                             "; script-src ", HashSource(kPageScript),
                             "; img-src data:; connect-src 'self'"
                             "; require-trusted-types-for 'script'; trusted-types 'none'"),
      .asks_for_token = true};
}

}  // namespace tensorkeep::monitor
