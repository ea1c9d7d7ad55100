// Measures --spill-dir on real shard processes: Criteo-shaped steps beside their floor and beside
// plain RocksDB, or a restart.
#include <absl/container/flat_hash_set.h>
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <array>
#include <cmath>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <numeric>

#include "bench/harness.h"
#include "bench/spill_peers.h"
#include "bench/standard_table.h"
#include "tensorkeep/allocator.h"

ABSL_FLAG(std::string, work, "steps", "steps: a table of 10 times the budget; fits; or restart");
ABSL_FLAG(size_t, most_rows, 11'000'000, "In one of the Criteo-shaped tables");
ABSL_FLAG(size_t, warm_steps, 4000, "Before the first round");
ABSL_FLAG(int, rounds, 5, "How often the contenders take turns");
ABSL_FLAG(size_t, steps, 30, "In a round");
ABSL_FLAG(size_t, restart_rows, 100'000'000, "The size of the table that restarts");

namespace tensorkeep::bench {
namespace {

// The distinct values in each categorical column of Criteo's Display Advertising Challenge.
constexpr std::array<size_t, 26> kCriteoRows = {
    1460,   583,  10'131'227, 2'202'608, 305, 24,      12'517,    633,    3,
    93'145, 5683, 8'351'593,  3194,      27,  14'992,  5'461'306, 10,     5652,
    2173,   4,    7'046'547,  18,        15,  286'181, 105,       142'572};
constexpr size_t kIdsInATable = 4096;
constexpr double kExponent = 1.05;
constexpr size_t kRowBytes = 151;  // In memory, with Adagrad state and the index.
constexpr float kGradient = 0.1F;

struct Batch {
  std::vector<std::vector<int64_t>> ids;  // By table.
  size_t distinct = 0;
  size_t misses = 0;  // Of a cache that gives the whole budget to the likeliest rows.
};

class Workload {
 public:
  Workload() {
    for (const size_t all : kCriteoRows)
      rows.push_back(std::min(all, absl::GetFlag(FLAGS_most_rows)));
    const size_t total = std::reduce(rows.begin(), rows.end());
    budget = total * kRowBytes / 10;
    const auto cached = [&](double chance) {
      size_t count = 0;
      for (const size_t size : rows) count += RanksAbove(chance, size);
      return count;
    };
    while (cached(least_cached_chance_) < total / 10) least_cached_chance_ *= 0.999;
  }

  Batch Draw() {
    Batch batch;
    for (const size_t size : rows) {
      std::vector<int64_t>& ids = batch.ids.emplace_back(kIdsInATable);
      absl::flat_hash_set<size_t> ranks;
      const size_t cached = RanksAbove(least_cached_chance_, size);
      for (int64_t& id : ids) {
        // The inverse distribution function of a power law, cut off at the table's size.
        const double share = std::generate_canonical<double, 53>(random_);
        const auto rank =
            static_cast<size_t>(std::pow(1 - (share * Mass(size)), 1 / (1 - kExponent))) - 1;
        id = IdOfRow(std::min(rank, size - 1));
        batch.misses += static_cast<size_t>(ranks.insert(rank).second && rank >= cached);
      }
      batch.distinct += ranks.size();
    }
    return batch;
  }

  std::vector<size_t> rows;
  uint64_t budget = 0;

 private:
  static double Mass(size_t size) { return 1 - std::pow(size + 1, 1 - kExponent); }
  static size_t RanksAbove(double chance, size_t size) {
    return std::min(
        size, static_cast<size_t>(std::pow(chance * Mass(size) / (kExponent - 1), -1 / kExponent)));
  }

  std::mt19937_64 random_{1};
  double least_cached_chance_ = 1;
};

// A cluster that holds the workload's tables.
struct Model {
  absl::Status Start(const Workload& workload, std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--mode", "async", "--durability", "none"});
    TK_ASSIGN_OR_RETURN(cluster, Cluster::Start(std::move(flags)));
    TK_RETURN_IF_ERROR(Connect(workload.rows.size()));
    for (size_t t = 0; t < tables.size(); ++t) {
      TK_RETURN_IF_ERROR(FillRows(*client, tables[t], 0, workload.rows[t]));
    }
    return absl::OkStatus();
  }

  absl::Status Connect(size_t count) {
    TK_ASSIGN_OR_RETURN(client, Client::Connect(cluster->address(), {.timeout = absl::Hours(1)}));
    tables.clear();
    for (TensorSpec spec = StandardTable(); tables.size() < count;) {
      spec.name = absl::StrCat("t", tables.size());
      TK_ASSIGN_OR_RETURN(Tensor table, client->Declare(spec));
      tables.push_back(std::move(table));
    }
    pulled.assign(count, gradients);
    return absl::OkStatus();
  }

  // From a checkpoint, which is quicker than to push every row through the disk.
  absl::Status ResumeWithin(uint64_t budget) {
    TK_RETURN_IF_ERROR(client->Checkpoint().status());
    client.reset();
    TK_RETURN_IF_ERROR(cluster->Relaunch(
        {"--spill-dir", cluster->spill_dir(), "--memory-budget", absl::StrCat(budget)}));
    return Connect(tables.size());
  }

  absl::Status Step(const Batch& batch) {
    Reads reads;
    Update update;
    for (size_t t = 0; t < tables.size(); ++t) {
      reads.Rows(tables[t], batch.ids[t], pulled[t]);
      update.Gradient(tables[t], batch.ids[t], gradients);
    }
    TK_RETURN_IF_ERROR(client->Pull(reads).status());
    return client->Push(update).status();
  }

  int pid() const { return cluster->Running("ps").at(0); }
  // Without the program's own mapped files.
  size_t PeakBytes() const { return ProcessBytes(pid(), "VmHWM") - ProcessBytes(pid(), "RssFile"); }

  double IoBytes(const std::string& field) const {
    std::ifstream counts(absl::StrCat("/proc/", pid(), "/io"));
    double bytes = 0;
    for (std::string name; counts >> name >> bytes && name != field + ":";) {
    }
    return bytes;
  }

  double SpillBytes() const {
    double bytes = 0;
    std::error_code gone;
    for (const auto& file : std::filesystem::recursive_directory_iterator(cluster->spill_dir())) {
      const uintmax_t size = file.file_size(gone);
      bytes += gone ? 0 : static_cast<double>(size);
    }
    return bytes;
  }

  std::unique_ptr<Cluster> cluster;
  std::unique_ptr<Client> client;
  std::vector<Tensor> tables;
  const std::vector<float> gradients = std::vector<float>(kIdsInATable * kStandardDim, kGradient);
  std::vector<std::vector<float>> pulled;
};

using Contenders = std::map<std::string, std::function<absl::Status(const Batch&)>>;

// Each contender's median over the rounds of its mean step, in milliseconds. All get the same
// batches. `before_turn` is not timed.
absl::StatusOr<std::map<std::string, double>> Race(
    Workload& workload, const Contenders& contenders,
    const std::function<absl::Status()>& before_turn = absl::OkStatus) {
  std::map<std::string, std::vector<double>> means;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    std::vector<Batch> batches(absl::GetFlag(FLAGS_steps));
    for (Batch& batch : batches) batch = workload.Draw();
    for (const auto& [name, step] : contenders) {
      TK_RETURN_IF_ERROR(before_turn());
      const absl::Time start = absl::Now();
      for (const Batch& batch : batches) TK_RETURN_IF_ERROR(step(batch));
      means[name].push_back(absl::ToDoubleMilliseconds((absl::Now() - start) / batches.size()));
      std::cerr << absl::StrFormat("%s %.2f\n", name, means[name].back());
    }
  }
  std::map<std::string, double> medians;
  for (const auto& [name, all] : means) medians[name] = Median(all);
  return medians;
}

absl::Status CheckSame(Model& a, Model& b) {
  TK_ASSIGN_OR_RETURN(const std::string first, a.client->ModelDigest());
  TK_ASSIGN_OR_RETURN(const std::string second, b.client->ModelDigest());
  return first == second ? absl::OkStatus() : absl::DataLossError("the two models differ");
}

absl::Status MeasureFits() {
  Workload workload;
  Model plain;
  Model flagged;
  TK_RETURN_IF_ERROR(plain.Start(workload, {}));
  TK_RETURN_IF_ERROR(flagged.Start(workload, {"--spill-dir", plain.cluster->spill_dir()}));
  TK_ASSIGN_OR_RETURN(auto ms, Race(workload, {{"without", std::bind_front(&Model::Step, &plain)},
                                               {"with", std::bind_front(&Model::Step, &flagged)}}));
  std::cout << absl::StrFormat(R"({"without_ms": %.2f, "with_ms": %.2f, "ratio": %.3f})"
                               "\n",
                               ms["without"], ms["with"], ms["with"] / ms["without"]);
  return CheckSame(plain, flagged);
}

absl::Status MeasureSteps() {
  Workload workload;
  Model spilling;
  Model plain;
  TK_RETURN_IF_ERROR(spilling.Start(workload, {}));
  TK_RETURN_IF_ERROR(spilling.ResumeWithin(workload.budget));
  TK_RETURN_IF_ERROR(plain.Start(workload, {}));
  const std::filesystem::path scratch = plain.cluster->job_dir().parent_path();
  TK_ASSIGN_OR_RETURN(BareReads bare, BareReads::Make(scratch / "pages"));
  TK_ASSIGN_OR_RETURN(PlainRocks rocks,
                      PlainRocks::Make(scratch / "rocks", workload.rows, workload.budget));

  // Writes are counted over the second half of the warm-up, which is long enough to compact.
  const size_t warm = absl::GetFlag(FLAGS_warm_steps);
  std::array<double, 4> sums = {};
  auto& [written, read, pushed, misses] = sums;
  for (size_t step = 0; step < warm; ++step) {
    if (step == warm / 2) sums = {spilling.IoBytes("write_bytes"), spilling.IoBytes("read_bytes")};
    const Batch batch = workload.Draw();
    TK_RETURN_IF_ERROR(spilling.Step(batch));
    TK_RETURN_IF_ERROR(plain.Step(batch));
    if (warm - step <= absl::GetFlag(FLAGS_steps))
      TK_RETURN_IF_ERROR(rocks.Step(batch.ids, kGradient));
    pushed +=
        static_cast<double>(batch.distinct * (sizeof(int64_t) + (kStandardDim * sizeof(float))));
    misses += static_cast<double>(batch.misses);
  }
  const double counted = std::ceil(static_cast<double>(warm) / 2);
  written = spilling.IoBytes("write_bytes") - written;
  read = spilling.IoBytes("read_bytes") - read;
  TK_ASSIGN_OR_RETURN(
      auto ms,
      Race(workload,
           {{"spilling", std::bind_front(&Model::Step, &spilling)},
            {"memory", std::bind_front(&Model::Step, &plain)},
            {"bare_reads", [&](const Batch& batch) { return bare.Read(batch.misses); }},
            {"rocksdb", [&](const Batch& batch) { return rocks.Step(batch.ids, kGradient); }}},
           [&] { return rocks.Pause(); }));
  const double on_disk = spilling.SpillBytes();
  TK_RETURN_IF_ERROR(spilling.client->Checkpoint().status());
  TK_RETURN_IF_ERROR(CheckSame(spilling, plain));
  const auto budget = static_cast<double>(workload.budget);
  std::cout << absl::StrFormat(
      R"({"budget_mib": %.0f, "spilling_ms": %.1f, "memory_ms": %.1f, "bare_reads_ms": %.1f, )"
      R"("rocksdb_ms": %.0f, "to_floor": %.2f, "rocksdb_to_spilling": %.1f, "unavoidable_misses": %.0f, )"
      R"("pages_read": %.0f, "written_per_pushed": %.2f, "disk_to_rows": %.2f, "peak_to_budget": %.2f})"
      "\n",
      budget / (1 << 20), ms["spilling"], ms["memory"], ms["bare_reads"], ms["rocksdb"],
      ms["spilling"] / (ms["memory"] + ms["bare_reads"]), ms["rocksdb"] / ms["spilling"],
      misses / counted, read / 4096 / counted, written / pushed, on_disk / (10 * budget),
      static_cast<double>(spilling.PeakBytes()) / budget);
  return absl::OkStatus();
}

absl::Status MeasureRestart() {
  const size_t rows = absl::GetFlag(FLAGS_restart_rows);
  const uint64_t budget = rows * kRowBytes / 10;
  Model model;
  TK_ASSIGN_OR_RETURN(model.cluster, Cluster::Start({"--mode", "async", "--log-limit", "1TiB"}));
  TK_RETURN_IF_ERROR(model.Connect(1));
  TK_RETURN_IF_ERROR(FillRows(*model.client, model.tables[0], 0, rows));
  TK_RETURN_IF_ERROR(model.ResumeWithin(budget));
  std::mt19937_64 random(1);
  std::vector<double> seconds;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    std::vector<int64_t> ids = DrawBatch(random, rows);
    ids.resize(kIdsInATable);
    while (model.cluster->Running("ps").empty()) absl::SleepFor(absl::Milliseconds(10));
    absl::SleepFor(absl::Seconds(1));  // For the status to have the new process.
    const absl::Time killed = absl::Now();
    TK_RETURN_IF_ERROR(model.cluster->KillShard(0));
    TK_RETURN_IF_ERROR(
        model.client->Push(Update().Gradient(model.tables[0], ids, model.gradients)).status());
    seconds.push_back(absl::ToDoubleSeconds(absl::Now() - killed));
    std::cerr << absl::StrFormat("restart_s %.2f\n", seconds.back());
  }
  std::cout << absl::StrFormat(R"({"rows": %d, "first_s": %.2f, "median_s": %.2f})"
                               "\n",
                               rows, seconds.front(), Median(seconds));
  return absl::OkStatus();
}

absl::Status Run() {
  const std::string work = absl::GetFlag(FLAGS_work);
  if (absl::GetFlag(FLAGS_rounds) < 1 || absl::GetFlag(FLAGS_steps) < 1) {
    return absl::InvalidArgumentError("--rounds and --steps must be at least 1");
  }
  if (work == "steps") return MeasureSteps();
  if (work == "fits") return MeasureFits();
  return work == "restart" ? MeasureRestart() : absl::InvalidArgumentError("no such --work");
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("measures --spill-dir; needs 16 GB of memory, and 40 GB in $TMPDIR");
  absl::ParseCommandLine(argc, argv);
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = tensorkeep::bench::Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
