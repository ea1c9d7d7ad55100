#include "master/service/job_service.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <csignal>
#include <future>

#include "master/state/job_state.h"
#include "proto/job_convert.h"
#include "tests/master/service/services_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;

TEST_F(ServicesTest, WorkerOfAnEarlierMasterIsPutOffUntilTheJobHasStarted) {
  SharedJobState job(
      {.shards = 1, .plan = plan_, .survivors = {{{launcher::Role::kWorker, 3}, {}, true}}});
  const auto server =
      rpc::Server::Start("127.0.0.1:0", JobServiceMethods(training_, plan_, job, cluster_, nullptr))
          .value();
  master_ = std::make_shared<rpc::Channel>(server->address());
  EXPECT_THAT(Next(3), StatusIs(StatusCode::kUnavailable, "starting"));
}

TEST_F(ServicesTest, NextTaskIsSafeToRepeat) {
  StartShards();
  const v1::Task first = Next(0).value().task();
  EXPECT_EQ(Next(0).value().task().SerializeAsString(), first.SerializeAsString());

  const v1::TaskReport report = Trained(first);
  EXPECT_EQ(Next(0, &report).value().task().id().index(), 1);
  EXPECT_EQ(Next(0, &report).value().task().id().index(), 1);
  EXPECT_EQ(records_trained(), 2);
  EXPECT_EQ(Reopen(first.train_stream().stream()).code(), StatusCode::kFailedPrecondition);
}

TEST_F(ServicesTest, ImpossibleRequestsChangeNothing) {
  StartShards();
  EXPECT_THAT(Next(-1), StatusIs(StatusCode::kInvalidArgument, "no worker -1"));
  EXPECT_THAT(Next(2), StatusIs(StatusCode::kInvalidArgument, "no worker 2"));
  const v1::Task task = Next(0).value().task();
  for (const v1::TaskReport& report :
       {Trained(task, 0), Trained(task, -1), Trained(task, INT64_MAX), Trained(task, 2, NAN)}) {
    EXPECT_THAT(Next(0, &report), StatusIs(StatusCode::kInvalidArgument, "minibatch 1"));
  }
  const v1::TaskReport someone_elses = Trained(task);
  EXPECT_OK(Next(1, &someone_elses));
  EXPECT_EQ(records_trained(), 0);
}

TEST_F(ServicesTest, DamagedMetricsAreRefusedAndSoundOnesEndTheTasks) {
  StartShards();
  v1::Task task = Next(0).value().task();
  v1::TaskReport report;
  while (!task.has_evaluate()) {
    report = Trained(task);
    task = Next(0, &report).value().task();
  }
  auto waiting = std::async([this] { return Next(1); });

  *report.mutable_id() = task.id();
  report.set_metrics("damaged");
  EXPECT_THAT(Next(0, &report), StatusIs(StatusCode::kInvalidArgument, "evaluating"));
  metrics::MetricsAccumulator metrics(Objective::kBinary);
  for (int record = 0; record < 4; ++record) metrics.Add(0.5, 1);
  report.set_metrics(metrics.Serialize());
  v1::TaskReport other_version = report;
  other_version.mutable_id()->set_version(task.id().version() - 1);
  EXPECT_TRUE(Next(0, &other_version).value().task().has_evaluate());
  EXPECT_TRUE(Next(0, &report).value().has_stop());
  EXPECT_TRUE(waiting.get().value().has_stop());
}

TEST_F(ServicesTest, ErrorThatClaimsToBeOkStillCountsAgainstItsTask) {
  StartShards();
  v1::TaskReport report = Trained(Next(0).value().task());
  report.mutable_error()->set_message("out of luck");
  for (int error = 1; error <= kMaxTaskErrors; ++error) {
    EXPECT_EQ(Next(0, &report).value().has_stop(), error == kMaxTaskErrors);
  }
  EXPECT_THAT(job_.Read(&JobState::outcome).status, StatusIs(StatusCode::kUnknown, "out of luck"));
}

TEST_F(ServicesTest, ReissuedTaskWhoseStreamIsClosedCountsWithoutRunningAgain) {
  StartShards();
  const StreamId stream = Next(0).value().task().train_stream().stream();
  ASSERT_OK(PushOn(stream, 1));
  ASSERT_OK(cluster_.CloseStream(stream, Deadline()));
  job_.Post(event::NodeExited{{.node = {launcher::Role::kWorker, 0}, .signal = SIGKILL}});

  EXPECT_TRUE(Next(1).value().has_wait());
  EXPECT_EQ(records_trained(), 2);
  EXPECT_EQ(Next(1).value().task().id().index(), 1);
}

}  // namespace
}  // namespace tensorkeep::master
