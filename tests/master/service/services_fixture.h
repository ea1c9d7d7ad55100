#pragma once

#include <absl/time/clock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "master/service/cluster_service.h"
#include "master/service/job_service.h"
#include "master/state/job_state.h"
#include "master/workload.h"
#include "proto/cluster.pb.h"
#include "proto/job_convert.h"
#include "proto/methods.h"
#include "ps/service/shard_server.h"
#include "rpc/unary.h"
#include "tensorkeep/client.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::master {

inline constexpr ClusterSettings kAsync = {.mode = Mode::kAsync, .shard_count = 2};

inline absl::Time Deadline() { return absl::Now() + absl::Minutes(1); }

// Two minibatches of training, and one of evaluation.
inline Workload SmallTraining(const ScratchDir& dir) {
  const std::string file = dir.Write("data", "1 1:1\n0 2:1\n1 1:1 3:1\n0 2:1 3:1\n");
  const data::Dataset data = data::Dataset::ScanTraining({file}, {}, 2).value();
  return {DefaultModelConfig(ModelKind::kLr),
          {.batch_size = 2, .epochs = 1},
          data,
          data::Dataset::ScanWith({file}, data.encoding(), kEvaluationBatchSize).value()};
}

// The master's Cluster and Job services, in this process.
class ServicesTest : public ::testing::Test {
 protected:
  ServicesTest() {
    std::vector<rpc::Method> methods = cluster_.Methods();
    std::ranges::copy(JobServiceMethods(training_, plan_, job_, cluster_, nullptr),
                      std::back_inserter(methods));
    server_ = rpc::Server::Start("127.0.0.1:0", methods).value();
    master_ = std::make_shared<rpc::Channel>(server_->address());
    job_.Post(event::Created{});
  }

  ~ServicesTest() override {
    job_.Post(event::Interrupted{});
    cluster_.Shutdown();
  }

  std::unique_ptr<ps::ShardServer> StartShard(int32_t shard) const {
    return ps::ShardServer::Start(
               {.shard = shard, .settings = kAsync, .master_address = server_->address()})
        .value();
  }

  void StartShards() {
    for (int32_t shard = 0; shard < kAsync.shard_count; ++shard) {
      shards_.push_back(StartShard(shard));
      job_.Post(event::ShardRegistered{{shard}});
    }
    job_.Post(event::Reconciled{});
  }

  template <class Reply, class Request = v1::Empty>
  absl::StatusOr<Reply> Call(const char* method, const Request& request = {}) {
    return rpc::CallUnary<Reply>(master_, method, request, Deadline());
  }

  absl::Status Register(int32_t shard, const std::string& address) {
    v1::RegisterShardRequest request;
    request.set_shard(shard);
    request.set_address(address);
    return Call<v1::Empty>(proto::methods::kRegisterShard, request).status();
  }

  absl::StatusOr<v1::NextTaskReply> Next(int32_t worker, const v1::TaskReport* report = nullptr) {
    v1::NextTaskRequest request;
    request.set_worker(worker);
    if (report != nullptr) *request.mutable_finished() = *report;
    return Call<v1::NextTaskReply>(proto::methods::kNextTask, request);
  }

  static v1::TaskReport Trained(const v1::Task& task, int64_t records = 2, double loss = 1) {
    v1::TaskReport report;
    *report.mutable_id() = task.id();
    report.mutable_trained()->set_records(records);
    report.mutable_trained()->set_loss_sum(loss);
    return report;
  }

  absl::Status Reopen(StreamId stream) { return cluster_.OpenStream(stream, Deadline()); }

  template <class Reply, class Request>
  absl::StatusOr<Reply> CallShard(int32_t shard, const char* method, const Request& request) {
    const auto channel = std::make_shared<rpc::Channel>(shards_[shard]->address());
    return rpc::CallUnary<Reply>(channel, method, request, Deadline());
  }

  absl::Status PushOn(StreamId stream, int64_t count) {
    TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(server_->address()));
    for (int64_t sequence = 1; sequence <= count; ++sequence) {
      TK_RETURN_IF_ERROR(client->Push(Update(), StreamPosition{stream, sequence}).status());
    }
    return absl::OkStatus();
  }

  // The shard comes back empty, as it has no log.
  void Wipe(int32_t shard) {
    shards_[shard] = nullptr;
    cluster_.ForgetShard(shard);
    shards_[shard] = StartShard(shard);
  }

  int64_t records_trained() const { return job_.Read(&JobState::progress).training.done; }

  ScratchDir dir_;
  const Workload training_ = SmallTraining(dir_);
  const TaskPlan plan_ = training_.Plan(Mode::kAsync);
  SharedJobState job_{{.shards = kAsync.shard_count, .plan = plan_, .past = {.workers = 2}}};
  ClusterService cluster_{kAsync, {.max_leased_streams = 2}};
  std::unique_ptr<rpc::Server> server_;
  std::shared_ptr<rpc::Channel> master_;
  std::vector<std::unique_ptr<ps::ShardServer>> shards_;
};

}  // namespace tensorkeep::master
