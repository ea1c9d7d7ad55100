#include "rpc/auth/credentials.h"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "tests/support/certificates.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

auto IsRefused(const std::string& words) {
  return StatusIs(absl::StatusCode::kInvalidArgument, words);
}

class CredentialFilesTest : public testing::Test {
 protected:
  // Loads good files, but for the one that `content` replaces. The error has to name that one.
  absl::Status LoadWith(std::string CredentialFiles::*which, const std::string& content) const {
    CredentialFiles files = files_;
    files.*which = dir_.Write("odd", content);
    absl::Status status = files.Load().status();
    EXPECT_THAT(status, IsRefused(files.*which));
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("secret")));
    return status;
  }

  const ScratchDir dir_;
  const TestCa ca_;
  const Credentials issued_ = ca_.Issue();
  const CredentialFiles files_ = {.token = dir_.Write("token", " \tsecret\r\n"),
                                  .tls_cert = dir_.Write("cert", issued_.tls_cert + issued_.tls_ca),
                                  .tls_key = dir_.Write("key", issued_.tls_key),
                                  .tls_ca = dir_.Write("ca", issued_.tls_ca),
                                  .tls_server_name = "localhost",
                                  .mutual_tls = true};
};

TEST_F(CredentialFilesTest, TravelThroughTheEnvironment) {
  const auto through_environment = [](const CredentialFiles& files) {
    for (const auto& [name, value] : files.ToEnvironment()) setenv(name.c_str(), value.c_str(), 1);
    return CredentialFiles::FromEnvironment().Load().value();
  };
  const Credentials all = through_environment(files_);
  EXPECT_EQ(all.token, "secret");
  EXPECT_EQ(all.tls_key + "\n", issued_.tls_key);
  EXPECT_EQ(all.tls_ca + "\n", issued_.tls_ca);
  EXPECT_EQ(all.tls_server_name, "localhost");
  EXPECT_TRUE(all.mutual_tls);
  const Credentials none = through_environment({});
  EXPECT_TRUE(none.token.empty() && !none.uses_tls() && !none.mutual_tls);
}

TEST_F(CredentialFilesTest, RefuseWhatIsNoToken) {
  const auto token = &CredentialFiles::token;
  EXPECT_THAT(LoadWith(token, " \n"), IsRefused("empty"));
  EXPECT_THAT(LoadWith(token, std::string(5 << 20, 'x')), IsRefused("large"));
  for (const std::string& text : {std::string("secret\nsecret"), std::string("secret\xff"),
                                  std::string("secret\0!", 8), std::string(5000, 'x')}) {
    EXPECT_THAT(LoadWith(token, text), IsRefused("printable"));
  }
  const std::string path = dir_.path() / "pipe";
  EXPECT_THAT(CredentialFiles{.token = path}.Load(), IsRefused("No such file"));
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT(CredentialFiles{.token = path}.Load(), IsRefused("not a regular file"));
}

TEST_F(CredentialFilesTest, RefuseBadCertificatesAndKeys) {
  const std::string& ca = ca_.certificate();
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_ca, ""), IsRefused("empty"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_ca, "secret"), IsRefused("no certificate"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_ca, ca + ca.substr(0, 200)), IsRefused("damaged"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_cert, issued_.tls_key), IsRefused("no certificate"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_cert, ca_.Issue({"old"}, -absl::Hours(1)).tls_cert),
              IsRefused("expired"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_key, ca), IsRefused("no private key"));
  EXPECT_THAT(LoadWith(&CredentialFiles::tls_key, ca_.Issue().tls_key), IsRefused("not match"));
}

TEST_F(CredentialFilesTest, RefuseHalfOfASetting) {
  for (const auto& [files, missing] : std::vector<std::pair<CredentialFiles, std::string>>{
           {{.tls_key = files_.tls_key}, "TLS_CERT"},
           {{.tls_cert = files_.tls_cert}, "TLS_KEY"},
           {{.tls_cert = files_.tls_cert, .tls_key = files_.tls_key, .mutual_tls = true}, "TLS_CA"},
           {{.tls_ca = files_.tls_ca, .mutual_tls = true}, "TLS_CERT"},
           {{.tls_server_name = "job"}, "TLS_CA"}}) {
    EXPECT_THAT(files.Load(), IsRefused(missing));
  }
}

TEST(TokenFileTest, RivalsAgreeOnOnePrivateToken) {
  const ScratchDir dir;
  const std::string path = dir.path() / "token";
  std::vector<std::string> seen(4);
  {
    std::vector<std::jthread> rivals;
    rivals.reserve(seen.size());
    for (std::string& token : seen) {
      rivals.emplace_back([&] {
        EXPECT_OK(EnsureTokenFile(path));
        token = FileContent(path);
      });
    }
  }
  EXPECT_THAT(seen, testing::Each(FileContent(path)));
  EXPECT_THAT(seen.front(), testing::MatchesRegex("[0-9a-f]{64}\n"));
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms(0600));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);
  EXPECT_NE(NewToken().value(), NewToken().value());
}

TEST(TokenFileTest, OnlyABlankFileIsReplaced) {
  const ScratchDir dir;
  const std::string blank = dir.Write("blank", "\n");
  EXPECT_OK(EnsureTokenFile(blank));
  EXPECT_EQ(std::filesystem::status(blank).permissions(), std::filesystem::perms(0600));
  const std::string other = dir.Write("other", "my notes");
  EXPECT_THAT(EnsureTokenFile(other), IsRefused(other));
  EXPECT_EQ(FileContent(other), "my notes");
  EXPECT_THAT(EnsureTokenFile(dir.path() / "no/token"),
              StatusIs(absl::StatusCode::kNotFound, "cannot write a token"));
}

TEST(LoopbackTest, IsOnlyWhatCannotBeReachedFromOutside) {
  for (const char* host :
       {"localhost", "127.0.0.1", "127.9.9.9", "::1", "[::1]", "::ffff:127.0.0.1"}) {
    EXPECT_TRUE(IsLoopback(host)) << host;
  }
  for (const char* host :
       {"", "0.0.0.0", "[::]", "192.0.2.127", "127.example", "localhost.example"}) {
    EXPECT_FALSE(IsLoopback(host)) << host;
  }
}

}  // namespace
}  // namespace tensorkeep::rpc
