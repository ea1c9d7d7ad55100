#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <csignal>
#include <future>

#include "kubernetes/yaml.h"
#include "tests/kubernetes/api/mock_server.h"
#include "tests/support/later.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::kubernetes::internal {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

using KubeconfigTest = MockClusterTest;

TEST_F(KubeconfigTest, ConnectMakesNoCallAndThenSendsTheToken) {
  ASSERT_OK_AND_ASSIGN(api_, Api::Connect({folder_.Write("config", Kubeconfig().dump())}));
  EXPECT_TRUE(server_->Requests().empty());
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer the-secret-token");
  EXPECT_EQ(LastRequest().request.path, "/api/v1/namespaces/team/pods/p");
}

TEST_F(KubeconfigTest, TheFlagComesBeforeTheVariableAndThatBeforeHome) {
  const auto write = [this](const std::string& file, const std::string& name_space) {
    Json config = Kubeconfig();
    config["contexts"][0]["context"]["namespace"] = name_space;
    return folder_.Write(file, ToYaml(config));
  };
  EXPECT_THAT(ConnectTo({}), StatusIs(StatusCode::kFailedPrecondition, "--kubeconfig"));
  write("home/.kube/config", "home");
  surroundings_.variables["HOME"] = folder_.path() / "home";
  ASSERT_OK(ConnectTo({}));
  EXPECT_EQ(api_->name_space(), "home");

  surroundings_.variables["KUBECONFIG"] = folder_.path() / "listed";
  EXPECT_THAT(ConnectTo({}), StatusIs(StatusCode::kFailedPrecondition, "listed"));
  write("listed", "listed");
  ASSERT_OK(ConnectTo({}));
  EXPECT_EQ(api_->name_space(), "listed");

  EXPECT_THAT(ConnectTo({folder_.path() / "flag"}),
              StatusIs(StatusCode::kFailedPrecondition, "flag"));
  ASSERT_OK(ConnectTo({write("flag", "")}));
  EXPECT_EQ(api_->name_space(), "default");
  ASSERT_OK(ConnectTo({.name_space = "chosen"}));
  EXPECT_EQ(api_->name_space(), "chosen");
  EXPECT_THAT(ConnectTo({.name_space = "a/b"}), StatusIs(StatusCode::kInvalidArgument, "'a/b'"));
}

TEST_F(KubeconfigTest, FilesMergeWithTheFirstWinningAndPathsStayWithTheirFile) {
  folder_.Write("a/token", "from-a\n");
  folder_.Write("b/ca.crt", server_->authority().certificate);
  cluster_ = {{"server", server_->url() + "/k8s/c1/"}, {"certificate-authority", "ca.crt"}};
  const std::string first = folder_.Write("a/config", R"(
current-context: other
contexts: [{name: other, context: {cluster: c, user: u, namespace: first}}]
users: [{name: u, user: {tokenFile: token}}]
clusters: null
)");
  surroundings_.variables["KUBECONFIG"] =
      absl::StrCat((folder_.path() / "missing").string(), "::", folder_.Write("empty", ""), ":",
                   first, ":", folder_.Write("b/config", ToYaml(Kubeconfig())));
  ASSERT_OK(ConnectTo({}));
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer from-a");
  EXPECT_EQ(LastRequest().request.path, "/k8s/c1/api/v1/namespaces/first/pods/p");

  ASSERT_OK(ConnectTo({.context = "main"}));
  EXPECT_EQ(api_->name_space(), "team");
  EXPECT_THAT(ConnectTo({.context = "mian"}),
              StatusIs(StatusCode::kInvalidArgument, "no context 'mian'; it has 'main', 'other'"));
}

TEST_F(KubeconfigTest, WhatIsNotSupportedIsRefusedByName) {
  const std::string v1 = "{apiVersion: client.authentication.k8s.io/v1, command: x";
  for (const auto& [user, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{auth-provider: {name: oidc}}", "auth-provider is not supported"},
           {"{token: hush, as: admin}", "impersonation"},
           {"{token: hush, as-groups: [admins]}", "as-groups"},
           {"{username: me, password: hush}", "basic authentication"},
           {"{token: [hush]}", "token must be a string"},
           {"{client-certificate: c}", "client-key"},
           {"{client-certificate: c, client-key-data: hush*}", "client-key-data is not base64"},
           {"{exec: {apiVersion: v1alpha1, command: x}}", "'v1alpha1' is not supported"},
           {"{exec: " + v1 + ", interactiveMode: Always}}", "interactiveMode"},
           {"{exec: " + v1 + ", args: [1]}}", "args must be strings"},
           {"{exec: " + v1 + ", env: [hush]}}", "env: it must be a mapping"},
           {"hush", "must be a mapping"}}) {
    ASSERT_OK_AND_ASSIGN(user_, ParseYaml(user));
    const absl::Status status = Connect();
    EXPECT_THAT(status, StatusIs(StatusCode::kInvalidArgument, cause));
    EXPECT_THAT(status.ToString(),
                testing::AllOf(HasSubstr("user 'u' in"), Not(HasSubstr("hush"))));
  }
  user_ = {{"token", "a\r\nX-Other: b"}};
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kUnauthenticated, "line break"));
  cluster_["insecure-skip-tls-verify"] = true;
  EXPECT_THAT(Connect(), StatusIs(StatusCode::kInvalidArgument, "remove one"));
  for (const char* server : {"", "ftp://127.0.0.1", "https://me:hush@127.0.0.1"}) {
    cluster_ = {{"server", server}};
    EXPECT_THAT(Connect(), StatusIs(StatusCode::kInvalidArgument, "URL"));
  }
  EXPECT_THAT(ConnectTo({folder_.Write("bad", "a: b\nusers: [{")}),
              StatusIs(StatusCode::kInvalidArgument, "bad: invalid YAML at line"));
  EXPECT_TRUE(server_->Requests().empty());
}

TEST_F(KubeconfigTest, AClientCertificateComesFromDataOrFromFilesThatMayChange) {
  StartServer({.asks_for_certificate = true});
  const Pem ann = MakeCertificate("ann", &server_->authority());
  user_ = {{"client-certificate-data", absl::Base64Escape(ann.certificate)},
           {"client-key-data", absl::Base64Escape(ann.key)}};
  ASSERT_OK(ConnectAndGet());
  EXPECT_EQ(LastRequest().client_name, "ann");
  EXPECT_FALSE(LastRequest().request.has_header("Authorization"));

  user_["client-key-data"] = absl::Base64Escape(server_->authority().key);
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "certificate and key"));

  user_ = {{"client-certificate", "me.crt"}, {"client-key", "me.key"}};
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kUnauthenticated, "me.crt"));
  for (const char* name : {"bob", "cyd"}) {
    const Pem pem = MakeCertificate(name, &server_->authority());
    folder_.Write("me.crt", pem.certificate);
    folder_.Write("me.key", pem.key);
    ASSERT_OK(GetPod());
    EXPECT_EQ(LastRequest().client_name, name);
  }
}

TEST_F(KubeconfigTest, AServerThatIsNotTrustedGetsNoRequest) {
  limits_.call_timeout = absl::InfiniteDuration();
  cluster_["certificate-authority-data"] = absl::Base64Escape(MakeCertificate("other").certificate);
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "certificate-authority"));
  cluster_.erase("certificate-authority-data");
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "certificate-authority"));
  EXPECT_TRUE(server_->Requests().empty());
  cluster_["insecure-skip-tls-verify"] = true;
  EXPECT_OK(ConnectAndGet());
}

TEST_F(KubeconfigTest, TheCertificateIsHeldAgainstTlsServerName) {
  StartServer({.alt_names = "DNS:api.localhost"});
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "tls-server-name"));
  cluster_["tls-server-name"] = "other.localhost";
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "tls-server-name"));
  cluster_["tls-server-name"] = "api.localhost";
  ASSERT_OK(ConnectAndGet());
  EXPECT_EQ("https://" + LastRequest().Header("Host"), server_->url());
}

TEST_F(KubeconfigTest, AnUnknownHostFailsAtOnce) {
  limits_.call_timeout = absl::InfiniteDuration();
  cluster_["server"] = "https://" + std::string(70, 'a') + ".invalid";  // Too long to be asked for.
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kFailedPrecondition, "resolve host"));
}

TEST_F(KubeconfigTest, PlainHttpCarriesNoCredentials) {
  StartServer({.tls = false});
  ASSERT_OK(ConnectAndGet());
  EXPECT_FALSE(LastRequest().request.has_header("Authorization"));
}

TEST_F(KubeconfigTest, AProxyTunnelsCallsWithoutSeeingTheToken) {
  const HeldPort proxy;
  const HeldPort refusing;
  proxy.Listen();
  auto asked = std::async(std::launch::async, [&] { return proxy.Tunnel(server_->port()); });
  cluster_["server"] = absl::StrCat("https://127.0.0.1:", refusing.number());
  cluster_["proxy-url"] = absl::StrCat("http://127.0.0.1:", proxy.number());
  EXPECT_OK(ConnectAndGet());
  api_.reset();
  EXPECT_THAT(asked.get(),
              testing::AllOf(HasSubstr(absl::StrCat("CONNECT 127.0.0.1:", refusing.number())),
                             Not(HasSubstr("secret"))));
}

TEST_F(KubeconfigTest, ProxyVariablesSpareLoopbackAndNoProxy) {
  surroundings_.variables = {{"https_proxy", "http://proxy.invalid"}, {"NO_PROXY", "x, b.invalid"}};
  const auto proxy_for = [this](const char* server) {
    cluster_["server"] = server;
    return FindAccess({folder_.Write("config", Kubeconfig().dump())}, surroundings_)
        ->endpoint.proxy;
  };
  EXPECT_EQ(proxy_for("https://a.invalid"), "http://proxy.invalid");
  EXPECT_EQ(proxy_for("https://b.invalid"), "");
  EXPECT_EQ(proxy_for("https://127.0.0.1"), "");
}

class InClusterTest : public MockClusterTest {
 protected:
  InClusterTest() {
    surroundings_ = {.variables = {{"KUBERNETES_SERVICE_HOST", "127.0.0.1"},
                                   {"KUBERNETES_SERVICE_PORT", absl::StrCat(server_->port())}},
                     .service_account = folder_.path()};
    folder_.Write("token", "first");
    folder_.Write("ca.crt", server_->authority().certificate);
    folder_.Write("namespace", "pods\n");
  }
};

TEST_F(InClusterTest, TheTokenIsReadAgainWhenItRotates) {
  ASSERT_OK(ConnectTo({}));
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().request.path, "/api/v1/namespaces/pods/pods/p");
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer first");

  folder_.Write("token", "second");
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer second");

  std::filesystem::remove(folder_.path() / "token");
  server_->Script(
      {{.code = 401}, {.code = 401, .before = [this] { folder_.Write("token", "third"); }}, {}});
  ASSERT_OK(GetPod());
  EXPECT_EQ(server_->Requests()[2].Header("Authorization"), "Bearer second");
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer third");
}

TEST_F(InClusterTest, ATokenThatStaysRefusedIsUnauthenticated) {
  limits_.rotation = absl::Milliseconds(20);
  ASSERT_OK(ConnectTo({}));
  server_->Script({Refusal(401, "Unauthorized", "Unauthorized")});
  EXPECT_THAT(GetPod(), StatusIs(StatusCode::kUnauthenticated, "refused the credentials"));
  EXPECT_GE(server_->Requests().size(), 2);
}

TEST_F(InClusterTest, TakesIpv6AndNamesWhatIsMissing) {
  surroundings_.variables = {{"KUBERNETES_SERVICE_HOST", "::1"},
                             {"KUBERNETES_SERVICE_PORT", "443"}};
  ASSERT_OK_AND_ASSIGN(const Access found, InClusterAccess(surroundings_));
  EXPECT_EQ(found.endpoint.Url(), "https://[::1]:443");
  EXPECT_THAT(ConnectTo({.context = "x"}), StatusIs(StatusCode::kFailedPrecondition, "kubeconfig"));
  std::filesystem::remove(folder_.path() / "token");
  EXPECT_THAT(InClusterAccess(surroundings_),
              StatusIs(StatusCode::kFailedPrecondition, "automountServiceAccountToken"));
  EXPECT_THAT(InClusterAccess({}),
              StatusIs(StatusCode::kFailedPrecondition, "not a Kubernetes pod"));
}

class ExecPluginTest : public MockClusterTest {
 protected:
  // The script runs in the test's folder, where `runs` gets a byte for each run.
  void UsePlugin(const std::string& script) {
    const std::string path = folder_.Write(
        "bin/plugin", "#!/bin/sh\ncd \"$(dirname \"$0\")/..\"\nprintf x >>runs\n" + script);
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    user_ = {{"exec", {{"apiVersion", version_}, {"command", "./bin/plugin"}}}};
  }

  // A command that answers with `status`, in which the shell expands variables.
  std::string Answer(const Json& status) const {
    const Json answer = {{"apiVersion", version_}, {"kind", "ExecCredential"}, {"status", status}};
    return "cat <<END\n" + answer.dump() + "\nEND\n";
  }

  std::string Written(const char* name) const {
    return ReadAccessFile(folder_.path() / name).value_or("");
  }

  std::string version_ = "client.authentication.k8s.io/v1";
};

TEST_F(ExecPluginTest, GetsItsArgumentsVariablesAndClusterInfo) {
  version_ = "client.authentication.k8s.io/v1beta1";
  UsePlugin("printf %s \"$KUBERNETES_EXEC_INFO\" >info\n" + Answer({{"token", "$2+$WHO"}}));
  user_["exec"]["args"] = {"get", "a b"};
  user_["exec"]["env"] = {{{"name", "WHO"}, {"value", "me"}}};
  ASSERT_OK(ConnectAndGet());
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer a b+me");
  Json expected = {
      {"apiVersion", version_}, {"kind", "ExecCredential"}, {"spec", {{"interactive", false}}}};
  EXPECT_EQ(Json::parse(Written("info")), expected);

  expected["spec"]["cluster"] = cluster_;
  expected["spec"]["cluster"]["config"] = 7;
  cluster_["extensions"] = {{{"name", "client.authentication.k8s.io/exec"}, {"extension", 7}}};
  user_["exec"]["provideClusterInfo"] = true;
  ASSERT_OK(ConnectAndGet());
  EXPECT_EQ(Json::parse(Written("info")), expected);
}

TEST_F(ExecPluginTest, RunsOnceForAllThreadsAndAgainAfterARefusal) {
  UsePlugin(Answer({{"token", "$(cat runs)"}, {"expirationTimestamp", "2999-01-01T00:00:00Z"}}));
  ASSERT_OK(Connect());
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) caller = std::jthread([this] { EXPECT_OK(GetPod()); });
  callers.clear();
  EXPECT_EQ(Written("runs"), "x");

  server_->Script({{.code = 401}, {}});
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().Header("Authorization"), "Bearer xx");
  server_->Script({{.code = 401}});
  EXPECT_THAT(GetPod(), StatusIs(StatusCode::kUnauthenticated, "refused the credentials"));
  EXPECT_EQ(Written("runs"), "xxx");
}

TEST_F(ExecPluginTest, MayGiveACertificateAndRunsAgainWhenThatExpires) {
  StartServer({.asks_for_certificate = true});
  for (const char* name : {"x", "xx"}) {
    const Pem pem = MakeCertificate(name, &server_->authority());
    folder_.Write(name, Answer({{"clientCertificateData", pem.certificate},
                                {"clientKeyData", pem.key},
                                {"expirationTimestamp", "2001-01-01T00:00:00Z"}}));
  }
  UsePlugin(". ./$(cat runs)");
  ASSERT_OK(ConnectAndGet());
  EXPECT_EQ(LastRequest().client_name, "x");
  ASSERT_OK(GetPod());
  EXPECT_EQ(LastRequest().client_name, "xx");
}

TEST_F(ExecPluginTest, FailuresNameTheirCauseAndShowNoOutput) {
  for (const auto& [script, cause] : std::vector<std::pair<std::string, std::string>>{
           {"echo hush; echo log in first >&2; exit 3", "exited with code 3: log in first"},
           {"echo hush", "other than an ExecCredential"},
           {R"(echo '{"kind": "ExecCredential", "apiVersion": "hush"}')", "another apiVersion"},
           {Answer({{"clientKeyData", "hush"}}), "neither a token"},
           {Answer({{"token", 5}}), "neither a token"},
           {Answer({{"token", "hush"}, {"expirationTimestamp", "soon"}}), "RFC 3339"},
           {"yes hush", "more than 1 MiB"}}) {
    UsePlugin(script);
    const absl::Status status = ConnectAndGet();
    EXPECT_THAT(status, StatusIs(StatusCode::kUnauthenticated, cause));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
  user_["exec"]["command"] = "./absent";
  user_["exec"]["installHint"] = "Install it\nfirst.";
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kUnauthenticated, "Install it first."));
  EXPECT_TRUE(server_->Requests().empty());
}

TEST_F(ExecPluginTest, DoesNotInheritBlockedSignals) {
  UsePlugin("kill -TERM $$\n" + Answer({{"token", "t"}}));
  std::jthread([this] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kUnauthenticated, "signal 15"));
  }).join();
}

TEST_F(ExecPluginTest, OneThatHangsIsEndedByAStopOrByItsLimit) {
  UsePlugin("exec sleep 1000");
  limits_.plugin = absl::InfiniteDuration();
  ASSERT_OK(Connect());
  auto call = std::async(std::launch::async, [this] { return GetPod(); });
  for (const absl::Time end = Later(); Written("runs").empty() && absl::Now() < end;) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  stop_.request_stop();
  EXPECT_THAT(call.get(), StatusIs(StatusCode::kCancelled, ""));

  stop_ = std::stop_source();
  limits_.plugin = absl::Milliseconds(20);
  EXPECT_THAT(ConnectAndGet(), StatusIs(StatusCode::kUnauthenticated, "no answer in 20ms"));
}

}  // namespace
}  // namespace tensorkeep::kubernetes::internal
