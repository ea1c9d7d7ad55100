// Who can reach a job, and what its submission to Kubernetes holds.

#include <absl/strings/escaping.h>

#include <csignal>

#include "proto/methods.h"
#include "rpc/auth/credentials.h"
#include "rpc/server/server.h"
#include "tensorkeep/client.h"
#include "tests/support/certificates.h"
#include "tests/support/process.h"
#include "tests/support/program.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// The first line of a `cluster`.
std::string AwaitAddress(const Program& cluster) {
  EXPECT_TRUE(Eventually([&] { return cluster.output().ends_with("\n") || cluster.ended(); }));
  return cluster.output().substr(0, cluster.output().find('\n'));
}

absl::Status TryToPull(const std::string& address, const Credentials& credentials) {
  TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(address, {.credentials = credentials}));
  return client->Pull(Reads()).status();
}

Arguments FlagsFor(const Credentials& credentials, const ScratchDir& dir) {
  return {"--token-file", dir.Write("secret", credentials.token),
          "--tls-ca",     dir.Write("ca", credentials.tls_ca),
          "--tls-cert",   dir.Write("cert", credentials.tls_cert),
          "--tls-key",    dir.Write("key", credentials.tls_key)};
}

TEST(AccessTest, BeyondLoopbackAJobMakesATokenAndDemandsIt) {
  const ScratchDir dir;
  Program cluster({"cluster", "--mode=async", "--job-dir", dir.path(), "--listen-host=0.0.0.0",
                   "--advertise-host=127.0.0.1"});
  const std::string address = AwaitAddress(cluster);
  ASSERT_TRUE(address.starts_with("127.0.0.1:")) << cluster.errors();
  const std::filesystem::path file = dir.path() / "token";
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(file).permissions(), perms::owner_read | perms::owner_write);
  ASSERT_OK_AND_ASSIGN(const Credentials credentials, rpc::CredentialFiles{.token = file}.Load());
  EXPECT_TRUE(absl::IsUnauthenticated(TryToPull(address, {})));
  EXPECT_TRUE(absl::IsUnauthenticated(TryToPull(address, {.token = "wrong"})));
  EXPECT_OK(TryToPull(address, credentials));

  EXPECT_EQ(Program({"stop", "--job-dir", dir.path(), "--token-file", dir.Write("wrong", "wrong")})
                .Wait(),
            1);
  EXPECT_EQ(Program({"stop", "--job-dir", dir.path()}).Wait(), 0);
  EXPECT_EQ(cluster.Wait(), 0);
  Program logs({"logs", "--job-dir", dir.path()});
  EXPECT_EQ(logs.Wait(), 0);
  EXPECT_THAT(logs.output() + cluster.errors(), Not(HasSubstr(credentials.token)));
}

TEST(AccessTest, TrainsTheSameModelBehindMutualTlsAndRefusesAnotherCa) {
  const ScratchDir dir;
  Credentials credentials = TestCa().Issue();
  credentials.token = "secret";
  const Arguments guarded = FlagsFor(credentials, dir) + Arguments{"--mutual-tls"};
  const Arguments train = {"train", "--json", "--ps=2", "--data",
                           dir.Write("data", "1 1:1\n0 2:1\n")};
  Program plain(train);
  Program secured(train + guarded);
  ASSERT_EQ(plain.Wait(), 0);
  ASSERT_EQ(secured.Wait(), 0) << secured.errors();
  EXPECT_EQ(secured.json().at("model_digest"), plain.json().at("model_digest"));

  const Program cluster(Arguments{"cluster", "--mode=async"} + guarded);
  const std::string address = AwaitAddress(cluster);
  EXPECT_OK(TryToPull(address, credentials));
  credentials.tls_ca = TestCa().certificate();
  EXPECT_TRUE(absl::IsUnauthenticated(TryToPull(address, credentials)));
}

TEST(OrphanTest, ShardWhoseMasterStaysAwayEnds) {
  const ScratchDir dir;
  auto master = rpc::Server::Start("127.0.0.1:0", {{proto::methods::kRegisterShard,
                                                    [](rpc::ServerCall& call) {
                                                      call.WriteLast({});
                                                      return absl::OkStatus();
                                                    }}})
                    .value();
  Program shard({"run-shard", "--id=0", "--mode=async", "--master", master->address(), "--job-dir",
                 dir.path(), "--new-log", "--orphan-seconds=1"});
  EXPECT_EQ(shard.Wait(), 128 + SIGTERM);
  EXPECT_THAT(shard.output() + shard.errors(), HasSubstr("no master has answered for 1 s"));
}

Arguments Submitting() {
  return {"train",
          "--launcher=kubernetes",
          "--image=i",
          "--volume=pvc:ml:/ml",
          "--job-dir=/ml/Run_7/",
          "--dry-run",
          "--json"};
}

TEST(SubmissionTest, MasterGetsTheJobsFlagsAndOnlyThePathOfItsToken) {
  const ScratchDir dir;
  Program program(Submitting() + Arguments{"--data", "a", "b", "--mode=async",
                                           "--staleness-modulation", "--token-file",
                                           dir.Write("token", "secret\n"), "--limits=master:cpu=2",
                                           "--limits=cpu=1,memory=1Gi"});
  ASSERT_EQ(program.Wait(), 0) << program.errors();
  const nlohmann::json items = program.json().at("items");
  EXPECT_EQ(items[0].at("data").at("token"), absl::Base64Escape("secret"));
  EXPECT_EQ(items[1].at("metadata").at("name"), "run-7");
  const nlohmann::json& master = items[1].at("/spec/template/spec/containers/0"_json_pointer);
  EXPECT_THAT(master.at("args").get<Arguments>(),
              ElementsAre("train", "--token-file=/var/run/tensorkeep/token", "--in-pod", "--data=a",
                          "--data=b", "--mode=async", "--staleness-modulation=true",
                          "--job-dir=/ml/Run_7/", "--json=true"));
  EXPECT_EQ(master.at("resources").at("limits"), (nlohmann::json{{"cpu", "2"}, {"memory", "1Gi"}}));
}

TEST(SubmissionTest, BadFlagsAreNamed) {
  for (const auto& [arguments, cause] : std::vector<std::pair<Arguments, std::string>>{
           {{"train", "--image=i"}, "--image needs --launcher kubernetes"},
           {{"train", "--launcher=kubernetes"}, "needs --image"},
           {{"train", "--launcher=kubernetes", "--image=i"}, "needs a --job-dir"},
           {Submitting() + Arguments{"--volume=nfs:a:/a"}, "--volume must be"},
           {Submitting() + Arguments{"--name=Run"}, "--name must be"},
           {Submitting() + Arguments{"--listen-host=::"}, "is for local processes"},
           {Submitting() + Arguments{"--export=/m.safetensors"}, "must be on shared storage"},
           {Submitting() + Arguments{"--pod-template=/absent"}, "--pod-template /absent"},
           {{"train", "--token-file=/absent"}, "/absent"},
           {{"status"}, "--job-dir is required"}}) {
    Program program(arguments);
    EXPECT_EQ(program.Wait(), 2) << cause;
    EXPECT_THAT(program.errors(), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tensorkeep::cli
