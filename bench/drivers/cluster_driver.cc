// Tensorkeep as a contender: a real cluster, and the C++ client.
// Usage: cluster_driver FLAG_OF_TENSORKEEP_CLUSTER...
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <future>
#include <latch>
#include <map>

#include "bench/drivers/cluster_session.h"
#include "bench/drivers/protocol.h"
#include "bench/harness.h"
#include "bench/standard_table.h"
#include "tensorkeep/allocator.h"

namespace tensorkeep::bench {
namespace {

// Where each of the bags of `bag` ids starts. Empty for a `bag` of 0, which means no pooling.
std::vector<int64_t> BagOffsets(size_t ids, size_t bag) {
  std::vector<int64_t> offsets;
  for (size_t at = 0; bag > 0 && at < ids; at += bag) offsets.push_back(static_cast<int64_t>(at));
  return offsets;
}

struct StepOptions {
  static absl::StatusOr<StepOptions> Parse(const Json& request) {
    StepOptions options{.pull = request.value("pull", true), .bag = request.value("bag", 0U)};
    TK_ASSIGN_OR_RETURN(options.transfer, ParsePrecision(request.value("transfer", "float32")));
    return options;
  }

  bool pull = true;
  size_t bag = 0;
  Precision transfer = Precision::kFloat32;
};

// One pull and one push for all tables, each of which has an equal share of the batch.
class TableStep {
 public:
  TableStep(Session& session, std::vector<Tensor> tables, size_t batch, StepOptions options)
      : session_(session),
        tables_(std::move(tables)),
        options_(options),
        share_(batch / tables_.size()),
        offsets_(BagOffsets(share_, options.bag)),
        gradients_(GradientPattern(tables_.size() * (options.bag > 0 ? offsets_.size() : share_),
                                   tables_.front().spec().elements())),
        pulled_(gradients_.size()) {}

  absl::Status Take(std::span<const int64_t> batch) {
    Reads reads;
    Update update;
    const size_t floats = pulled_.size() / tables_.size();
    for (size_t i = 0; i < tables_.size(); ++i) {
      const auto ids = batch.subspan(i * share_, share_);
      const auto out = std::span(pulled_).subspan(i * floats, floats);
      const auto gradients = std::span(gradients_).subspan(i * floats, floats);
      if (options_.bag > 0) {
        reads.Pooled(tables_[i], {ids, offsets_}, out);
        update.PooledGradient(tables_[i], {ids, offsets_}, gradients);
      } else {
        reads.Rows(tables_[i], ids, out);
        update.Gradient(tables_[i], ids, gradients);
      }
    }
    if (options_.pull) TK_RETURN_IF_ERROR(session_.Pull(reads.Transfer(options_.transfer)));
    return session_.Push(update.Transfer(options_.transfer));
  }

 private:
  Session& session_;
  const std::vector<Tensor> tables_;
  const StepOptions options_;
  const size_t share_;
  const std::vector<int64_t> offsets_;
  const std::vector<float> gradients_;
  std::vector<float> pulled_;
};

// The highest committed version, or 0.
Version NewestCheckpoint(const std::filesystem::path& job_dir) {
  Version newest = 0;
  std::error_code ignored;  // The folder may not exist yet, and old versions are being pruned.
  for (const auto& entry : std::filesystem::directory_iterator(job_dir / "checkpoints", ignored)) {
    Version version = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &version) && version > newest &&
        std::filesystem::exists(entry.path() / "manifest", ignored)) {
      newest = version;
    }
  }
  return newest;
}

class ClusterDriver final : public Driver {
 public:
  explicit ClusterDriver(std::unique_ptr<Cluster> cluster) : cluster_(std::move(cluster)) {}

  absl::Status Create(const Json& request) override {
    TK_RETURN_IF_ERROR(ConnectAtLeast(1));
    TK_ASSIGN_OR_RETURN(const TensorSpec spec, SpecOf(request));
    Model& model = models_[spec.name];
    for (const size_t rows : request.at("rows")) {
      model.specs.push_back(spec);
      model.specs.back().name = absl::StrCat(spec.name, ".", model.specs.size());
      model.bounds.push_back(model.bounds.back() + rows);
    }
    TK_ASSIGN_OR_RETURN(model.tensors, sessions_[0]->Declare(model.specs));
    return spec.is_table() && request.at("filled").get<bool>() ? Fill(model) : absl::OkStatus();
  }

  absl::StatusOr<Json> Run(const Json& request) override {
    const Model& model = models_.at(request.at("model"));
    if (!model.specs[0].is_table()) return RunDense(model.tensors[0], request);
    TK_ASSIGN_OR_RETURN(const Batches batches, Batches::Load(request));
    TK_ASSIGN_OR_RETURN(const StepOptions options, StepOptions::Parse(request));
    if (request.contains("clients")) return RunClients(model, batches, options, request);
    TableStep step(*sessions_[0], model.tensors, batches.batch_size(), options);
    if (request.contains("commits")) return RunUntilCommits(step, batches, request);
    TK_ASSIGN_OR_RETURN(
        Json reply, TimeSteps(request, [&](size_t i) { return step.Take(batches.ForStep(i)); }));
    reply["longest_fill_ms"] = model.longest_fill_ms;
    reply["shard_bytes"] = cluster_->ShardBytes("VmRSS");
    return reply;
  }

  absl::StatusOr<std::vector<float>> Read(const Json& request) override {
    const Model& model = models_.at(request.at("model"));
    if (!model.specs[0].is_table()) {
      DenseCopy copy(model.tensors[0]);
      TK_RETURN_IF_ERROR(sessions_[0]->Pull(Reads().Dense(copy)));
      return ValuesToRead(request, copy.values());
    }
    TK_ASSIGN_OR_RETURN(const StepOptions options, StepOptions::Parse(request));
    const std::vector<int64_t> ids = IdsToRead(request);
    const std::vector<int64_t> offsets = BagOffsets(ids.size(), options.bag);
    const size_t width = model.specs[0].elements();
    std::vector<float> values(width * (options.bag > 0 ? offsets.size() : ids.size()));
    Reads reads;
    if (options.bag > 0) {
      reads.Pooled(model.tensors[0], {ids, offsets}, values);
    } else {
      // The rows ascend, so each table's lie together.
      const std::vector<size_t> rows = request.at("rows");
      size_t first = 0;
      for (size_t i = 0; i < model.tensors.size(); ++i) {
        const size_t end = std::ranges::lower_bound(rows, model.bounds[i + 1]) - rows.begin();
        reads.Rows(model.tensors[i], std::span(ids).subspan(first, end - first),
                   std::span(values).subspan(first * width, (end - first) * width));
        first = end;
      }
    }
    TK_RETURN_IF_ERROR(sessions_[0]->Pull(reads.Transfer(options.transfer)));
    return values;
  }

 private:
  struct Model {
    std::vector<TensorSpec> specs;
    std::vector<Tensor> tensors;       // For the first session.
    std::vector<size_t> bounds = {0};  // Table i has the rows from bounds[i] to bounds[i + 1].
    double longest_fill_ms = 0;
  };

  absl::Status ConnectAtLeast(size_t count) {
    while (sessions_.size() < count) {
      TK_ASSIGN_OR_RETURN(auto session, Session::Connect(cluster_->address()));
      sessions_.push_back(std::move(session));
    }
    return absl::OkStatus();
  }

  absl::Status Fill(Model& model) {
    const size_t width = model.specs[0].elements();
    const std::vector<float> zeros(kStandardBatch * width);
    for (size_t i = 0; i < model.tensors.size(); ++i) {
      for (size_t row = model.bounds[i]; row < model.bounds[i + 1]; row += kStandardBatch) {
        const auto ids = IdsOfRows(row, std::min(kStandardBatch, model.bounds[i + 1] - row));
        const auto values = std::span(zeros).first(ids.size() * width);
        const Stopwatch push;
        TK_RETURN_IF_ERROR(sessions_[0]->Push(Update().Assign(model.tensors[i], ids, values)));
        model.longest_fill_ms = std::max(model.longest_fill_ms, push.ms());
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> RunDense(const Tensor& tensor, const Json& request) {
    DenseCopy copy(tensor);
    const std::vector<float> gradient = GradientPattern(tensor.spec().elements(), 1);
    return TimeSteps(request, [&](size_t /*step*/) {
      TK_RETURN_IF_ERROR(sessions_[0]->Pull(Reads().Dense(copy)));
      return sessions_[0]->Push(Update().Gradient(tensor, gradient));
    });
  }

  // Client c, on a thread of its own, takes steps c, c + clients and so on. All steps are taken.
  absl::StatusOr<Json> RunClients(const Model& model, const Batches& batches, StepOptions options,
                                  const Json& request) {
    const size_t clients = request.at("clients");
    TK_RETURN_IF_ERROR(ConnectAtLeast(clients));
    std::vector<TableStep> steps;
    steps.reserve(clients);
    for (size_t client = 0; client < clients; ++client) {
      TK_ASSIGN_OR_RETURN(auto tables, sessions_[client]->Declare(model.specs));
      steps.emplace_back(*sessions_[client], std::move(tables), batches.batch_size(), options);
    }
    std::vector<double> ms(request.at("steps").get<size_t>());
    std::latch start(1);
    const auto work = [&](size_t client) {
      start.wait();
      for (size_t i = client; i < ms.size(); i += clients) {
        const Stopwatch one;
        TK_RETURN_IF_ERROR(steps[client].Take(batches.ForStep(i)));
        ms[i] = one.ms();
      }
      return absl::OkStatus();
    };
    std::vector<std::future<absl::Status>> threads(clients);
    for (size_t i = 0; i < clients; ++i) threads[i] = std::async(std::launch::async, work, i);
    const double cpu_before = cluster_->CpuSeconds();
    const Stopwatch all;
    start.count_down();
    for (auto& thread : threads) TK_RETURN_IF_ERROR(thread.get());
    return Json{{"wall_ms", all.ms()},
                {"ms", ms},
                {"cpu_ms", 1000 * (cluster_->CpuSeconds() - cpu_before)}};
  }

  // Steps until so many checkpoints have been committed, and notes how many steps came before each.
  // They are left to the log's bound, unless the request has a "checkpoint_every".
  absl::StatusOr<Json> RunUntilCommits(TableStep& step, const Batches& batches,
                                       const Json& request) {
    const size_t wanted = request.at("commits");
    const size_t every = request.value("checkpoint_every", 0U);
    const double limit_ms = 1000 * request.at("seconds").get<double>();
    std::vector<double> ms;
    std::vector<size_t> commits;
    std::future<absl::StatusOr<Version>> saving;
    size_t next_save = 0;
    Version newest = NewestCheckpoint(cluster_->job_dir());
    const Stopwatch all;
    while (commits.size() < wanted) {
      if (all.ms() > limit_ms) return absl::DeadlineExceededError("too few checkpoints in time");
      const Stopwatch one;
      TK_RETURN_IF_ERROR(step.Take(batches.ForStep(ms.size())));
      ms.push_back(one.ms());
      const Version seen = NewestCheckpoint(cluster_->job_dir());
      if (seen > newest) {
        newest = seen;
        commits.push_back(ms.size());
      }
      if (saving.valid() && saving.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
        TK_RETURN_IF_ERROR(saving.get().status());
      }
      if (every > 0 && !saving.valid() && ms.size() >= next_save && commits.size() < wanted) {
        next_save = ms.size() + every;
        saving =
            std::async(std::launch::async, [&] { return sessions_[0]->client().Checkpoint(); });
      }
    }
    return Json{{"wall_ms", all.ms()}, {"ms", ms}, {"commits", commits}};
  }

  std::unique_ptr<Cluster> cluster_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::map<std::string, Model> models_;
};

absl::Status ServeCluster(std::vector<std::string> flags) {
  TK_ASSIGN_OR_RETURN(auto cluster, Cluster::Start(std::move(flags)));
  ClusterDriver driver(std::move(cluster));
  return Serve(driver);
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  tensorkeep::rpc::KeepLargeAllocations();
  return tensorkeep::bench::ExitCode(tensorkeep::bench::ServeCluster({argv + 1, argv + argc}));
}
