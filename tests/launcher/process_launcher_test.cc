#include "launcher/process_launcher.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::launcher {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::StartsWith;

constexpr NodeId kNode = {Role::kWorker, 3};

class ProcessLauncherTest : public ::testing::Test {
 protected:
  struct Shell {
    int pid;
    std::future<NodeExit> exit;
  };

  Shell Run(const std::string& script) { return Start({.arguments = {"-c", script}}); }

  Shell Start(const NodeCommand& command, NodeId node = kNode) {
    auto exit = std::make_shared<std::promise<NodeExit>>();
    const NodeInfo info =
        *launcher_->Start(node, command, [exit](const NodeExit& end) { exit->set_value(end); });
    return {info.pid.value_or(0), exit->get_future()};
  }

  bool AwaitOutput() {
    return Eventually([this] { return !launcher_->LogTail(kNode).empty(); });
  }

  ScratchDir logs_;
  std::unique_ptr<Launcher> launcher_ = std::make_unique<ProcessLauncher>("/bin/sh", logs_.path());
};

TEST_F(ProcessLauncherTest, ReportsExitCodesAndSignals) {
  EXPECT_TRUE(Run("true").exit.get().clean());
  EXPECT_EQ(ToString(Run("exit 7").exit.get()), "worker-3 exited with code 7");
  EXPECT_EQ(ToString(Run("kill -KILL $$").exit.get()), "worker-3 was killed by SIGKILL");
}

TEST_F(ProcessLauncherTest, LogKeepsEveryRunAndItsTailShowsOnlyTheLatest) {
  Run("echo first").exit.wait();
  Run("echo out; echo err >&2").exit.wait();
  EXPECT_EQ(FileContent(logs_.path() / "worker-3.log"), "first\nout\nerr\n");
  EXPECT_EQ(launcher_->LogTail(kNode), "out\nerr");
}

TEST_F(ProcessLauncherTest, LogTailIsShort) {
  Run("seq 100000").exit.wait();
  EXPECT_THAT(launcher_->LogTail(kNode), AllOf(StartsWith("99981\n"), EndsWith("\n100000")));
}

TEST_F(ProcessLauncherTest, MissingProgramIsAnErrorAndNotAnExit) {
  ProcessLauncher launcher(logs_.path() / "absent", logs_.path());
  EXPECT_THAT(launcher.Start(kNode, {}, [](const NodeExit&) { ADD_FAILURE(); }),
              StatusIs(absl::StatusCode::kFailedPrecondition, "absent: No such file"));
}

TEST_F(ProcessLauncherTest, FindsAProgramInTheNodesPath) {
  namespace fs = std::filesystem;
  logs_.Write("plain/greet", "not executable");
  fs::permissions(logs_.Write("bin/greet", "#!/bin/sh\necho hello $1"), fs::perms::owner_all);
  const std::string path = absl::StrCat("/absent:", (logs_.path() / "plain").string(), ":",
                                        (logs_.path() / "bin").string());
  Start({"greet", {"you"}, {{"PATH", path}}}).exit.wait();
  EXPECT_EQ(launcher_->LogTail(kNode), "hello you");
  EXPECT_THAT(launcher_->Start(kNode, {.program = "greet"}, nullptr),
              StatusIs(absl::StatusCode::kFailedPrecondition, "greet: it is in no folder of PATH"));
}

TEST_F(ProcessLauncherTest, EnvironmentAddsToTheLaunchersAndOverridesIt) {
  setenv("TENSORKEEP_KEPT", "old", 1);
  setenv("TENSORKEEP_REPLACED", "old", 1);
  Start({"printenv",
         {"TENSORKEEP_KEPT", "TENSORKEEP_REPLACED", "TENSORKEEP_ADDED"},
         {{"TENSORKEEP_REPLACED", "new"}, {"TENSORKEEP_ADDED", "a=b"}}})
      .exit.wait();
  EXPECT_EQ(launcher_->LogTail(kNode), "old\nnew\na=b");
}

TEST_F(ProcessLauncherTest, WrapperGetsTheProgramAndItsArguments) {
  launcher_ = std::make_unique<ProcessLauncher>("/own", logs_.path(), "echo");
  Start({.arguments = {"a", "b"}}).exit.wait();
  Start({"other", {"c"}}).exit.wait();
  EXPECT_EQ(FileContent(logs_.path() / "worker-3.log"), "/own a b\nother c\n");
}

TEST_F(ProcessLauncherTest, TerminateAndKillReachAStoppedNode) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    Shell shell = Run("kill -STOP $$; exec sleep 600");
    ASSERT_TRUE(Eventually([&] { return ProcessIsStopped(shell.pid); }));
    signal == SIGTERM ? launcher_->Terminate(kNode) : launcher_->Kill(kNode);
    EXPECT_EQ(shell.exit.get().signal, signal);
  }
}

TEST_F(ProcessLauncherTest, TerminateAndKillPassOverNodesThatAreNotRunning) {
  constexpr NodeId kEnded = {Role::kWorker, 0};
  Start({.program = "true"}, kEnded).exit.wait();
  Shell shell = Run("exec sleep 600");
  for (const NodeId node : {kEnded, NodeId{Role::kShard, kNode.id}}) launcher_->Kill(node);
  launcher_->Terminate(kNode);
  EXPECT_EQ(shell.exit.get().signal, SIGTERM);
}

TEST_F(ProcessLauncherTest, NodesThatHaveEndedKeepTheirTailsButNotTheirStacks) {
  const auto mappings = [] { return std::ranges::count(FileContent("/proc/self/maps"), '\n'); };
  constexpr int32_t kNodes = 50;
  const auto run_nodes = [&](Role role) {
    for (int32_t id = 0; id < kNodes; ++id)
      Start({"echo", {absl::StrCat(id)}}, {role, id}).exit.wait();
  };
  run_nodes(Role::kShard);  // Fills the caches of stacks and arenas.
  const auto before = mappings();
  run_nodes(Role::kWorker);
  EXPECT_LT(mappings(), before + kNodes);
  EXPECT_EQ(launcher_->LogTail({Role::kShard, 7}), "7");
}

TEST(RoleTest, NamesParseBack) {
  for (const Role role : {Role::kMaster, Role::kShard, Role::kWorker}) {
    EXPECT_EQ(ParseRole(RoleName(role)), role);
  }
  EXPECT_EQ(ParseRole("shard"), std::nullopt);
}

TEST_F(ProcessLauncherTest, RefusesASecondNodeUnderOneId) {
  Run("exec sleep 600");
  EXPECT_THAT(launcher_->Start(kNode, {}, nullptr),
              StatusIs(absl::StatusCode::kAlreadyExists, "worker-3"));
}

TEST_F(ProcessLauncherTest, EndAsksEvenAStoppedNodeFirst) {
  Shell shell = Run("kill -STOP $$; exec sleep 600");
  ASSERT_TRUE(Eventually([&] { return ProcessIsStopped(shell.pid); }));
  launcher_->End({&kNode, 1}, absl::Minutes(5));
  EXPECT_EQ(shell.exit.get().signal, SIGTERM);
}

TEST_F(ProcessLauncherTest, EndKillsANodeThatWillNotGo) {
  Shell shell = Run("trap '' TERM; echo ready; exec sleep 600");
  ASSERT_TRUE(AwaitOutput());
  launcher_->End({&kNode, 1}, absl::Milliseconds(10));
  EXPECT_EQ(shell.exit.get().signal, SIGKILL);
}

TEST_F(ProcessLauncherTest, DestructionKillsNodesAndTheirChildren) {
  const Shell shell = Run("sleep 600 & echo $!; wait");
  ASSERT_TRUE(AwaitOutput());
  const int grandchild = std::stoi(launcher_->LogTail(kNode));
  launcher_.reset();
  EXPECT_TRUE(ProcessIsGone(shell.pid));
  EXPECT_TRUE(Eventually([&] { return ProcessIsGone(grandchild); }));
}

TEST_F(ProcessLauncherTest, ChildrenOfAUsersCommandDieWithAKilledLauncherEvenAfterSigterm) {
  const std::string script = "trap '' TERM; sleep 600 & echo $!; wait";
  for (const bool wrapped : {false, true}) {
    const ScratchDir logs;
    const auto run_and_die = [&] {
      launcher_ = std::make_unique<ProcessLauncher>("/bin/sh", logs.path(), wrapped ? "env" : "");
      Start({wrapped ? "" : "sh", {"-c", script}});
      if (!AwaitOutput()) return;
      launcher_->Terminate(kNode);
      kill(getpid(), SIGKILL);
    };
    ASSERT_EXIT(run_and_die(), ::testing::KilledBySignal(SIGKILL), "");
    const int grandchild = std::stoi(FileContent(ProcessLauncher::LogPath(logs.path(), kNode)));
    EXPECT_TRUE(Eventually([&] { return ProcessIsGone(grandchild); })) << wrapped;
  }
}

TEST_F(ProcessLauncherTest, GuardIsTheLaunchersChildAndIsReaped) {
  const auto has_child = [](idtype_t kind, int id) {
    siginfo_t ignored = {};
    return waitid(kind, id, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
  };
  Shell shell = Start({"sleep", {"600"}});
  EXPECT_EQ(FileContent(absl::StrCat("/proc/", shell.pid, "/task/", shell.pid, "/children")), "");
  launcher_->Terminate(kNode);
  EXPECT_EQ(shell.exit.get().signal, SIGTERM);
  EXPECT_FALSE(has_child(P_PGID, shell.pid));

  EXPECT_FALSE(launcher_->Start(kNode, {.program = logs_.path() / "absent"}, nullptr).ok());
  EXPECT_FALSE(has_child(P_ALL, 0));
}

TEST_F(ProcessLauncherTest, NodeOutlivesTheThreadThatStartedIt) {
  Shell shell;
  std::jthread([&] { shell = Run("echo ready; exec sleep 600"); }).join();
  ASSERT_TRUE(AwaitOutput());
  launcher_->End({&kNode, 1}, absl::Minutes(5));
  EXPECT_EQ(shell.exit.get().signal, SIGTERM);
}

TEST_F(ProcessLauncherTest, NodeInheritsNoDescriptors) {
  const int leaky = fcntl(STDERR_FILENO, F_DUPFD, 50);
  const absl::Cleanup close_leaky = [leaky] { close(leaky); };
  EXPECT_EQ(Run(absl::StrCat("test -e /proc/$$/fd/", leaky)).exit.get().code, 1);
}

TEST_F(ProcessLauncherTest, NodeInheritsNoBlockedOrIgnoredSignals) {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  const auto handler = std::signal(SIGUSR2, SIG_IGN);
  EXPECT_EQ(Run("kill -USR1 $$").exit.get().signal, SIGUSR1);
  EXPECT_EQ(Run("kill -USR2 $$").exit.get().signal, SIGUSR2);
  std::signal(SIGUSR2, handler);
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

TEST_F(ProcessLauncherTest, ExitCodesSurviveAnIgnoredSigchld) {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(Run("exit 7").exit.get().code, 7);
}

}  // namespace
}  // namespace tensorkeep::launcher
