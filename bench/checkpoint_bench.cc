// Saves and restores the standard table in a real shard process, in turns with a bare write.
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <map>

#include "base/time.h"
#include "bench/harness.h"
#include "bench/standard_table.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/allocator.h"

ABSL_FLAG(int, rounds, 5, "How often the bare write, the save and the restore take turns");
ABSL_FLAG(int, series, 100, "How many checkpoints the disk use is watched over");

namespace tensorkeep::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kKept = 3;
// Each row's id, weights and Adagrad state.
constexpr size_t kTableBytes = kStandardRows * (8 + (2 * kStandardDim * sizeof(float)));

template <class Work>
absl::StatusOr<double> Seconds(const Work& work) {
  const absl::Time start = absl::Now();
  TK_RETURN_IF_ERROR(work());
  return absl::ToDoubleSeconds(absl::Now() - start);
}

absl::Status BareWrite(const fs::path& path) {
  const std::vector<int64_t> block = IdsOfRows(0, 125'000);
  TK_ASSIGN_OR_RETURN(const auto file, checkpoint::LocalFileSystem().Create(path));
  for (size_t done = 0; done < kTableBytes; done += std::span(block).size_bytes()) {
    TK_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(block))));
  }
  return file->Sync();
}

// Files may come and go meanwhile.
template <class Visit>
void ForEachFile(const fs::path& folder, const Visit& visit) {
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone)) {
    entry->is_directory(gone) ? ForEachFile(entry->path(), visit) : visit(entry->path());
  }
}

size_t DiskUse(const fs::path& folder) {
  std::map<ino_t, size_t> sizes;
  ForEachFile(folder, [&](const fs::path& path) {
    if (struct stat info{}; stat(path.c_str(), &info) == 0) sizes[info.st_ino] = info.st_size;
  });
  size_t total = 0;
  for (const auto& [inode, size] : sizes) total += size;
  return total;
}

void EvictFromPageCache(const fs::path& folder) {
  ForEachFile(folder, [](const fs::path& path) {
    const int file = open(path.c_str(), O_RDONLY);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  });
}

class Bench {
 public:
  explicit Bench(Cluster& cluster) : cluster_(cluster), store_(cluster.job_dir()) {}

  absl::Status Connect() {
    TK_ASSIGN_OR_RETURN(client_, Client::Connect(cluster_.address()));
    TK_ASSIGN_OR_RETURN(table_, client_->Declare(StandardTable()));
    return absl::OkStatus();
  }

  absl::Status Round() {
    const fs::path bare = cluster_.job_dir() / "bare";
    TK_RETURN_IF_ERROR(Record("bare_write_s", Seconds([&] { return BareWrite(bare); })));
    fs::remove(bare);
    TK_RETURN_IF_ERROR(FillRows(*client_, *table_, 0, kStandardRows));
    sync();
    memory_ = static_cast<double>(cluster_.ShardBytes("VmRSS"));
    TK_RETURN_IF_ERROR(Record("full_save_s", Seconds([&] { return Save(); })));
    if (!saved_.full()) return absl::InternalError("the save was not a full one");
    full_bytes_ = static_cast<double>(saved_.size());

    TK_RETURN_IF_ERROR(FillRows(*client_, *table_, 0, kStandardRows / 100));
    TK_RETURN_IF_ERROR(Record("one_percent_save_s", Seconds([&] { return Save(); })));
    TK_RETURN_IF_ERROR(Record("one_percent_written", OfFull(saved_.written_bytes())));

    TK_RETURN_IF_ERROR(SaveUnderLoad());
    TK_RETURN_IF_ERROR(Save());
    TK_RETURN_IF_ERROR(Restore("restore_cold_s", /*cold=*/true));
    return Restore("restore_warm_s", /*cold=*/false);
  }

  // From 1% to 8% of the rows change before each.
  absl::Status Series(int count) {
    std::atomic<size_t> peak = 0;
    const std::jthread watcher = base::Periodically(
        absl::Milliseconds(20),
        [&](const auto& /*stop*/) { peak = std::max(peak.load(), DiskUse(cluster_.job_dir())); });
    size_t merged = 0;
    int rewrites = 0;
    for (int i = 0; i < count; ++i) {
      const size_t rows = kStandardRows / 100 * (1 + (i * 8 / count));
      TK_RETURN_IF_ERROR(FillRows(*client_, *table_, random_() % (kStandardRows - rows), rows));
      TK_RETURN_IF_ERROR(Save());
      merged += saved_.merged_bytes();
      rewrites += saved_.full() ? 1 : 0;
    }
    TK_RETURN_IF_ERROR(Record("series_full_rewrites", rewrites));
    TK_RETURN_IF_ERROR(Record("series_merged", OfFull(merged)));
    return Record("series_peak_disk", OfFull(peak));
  }

  void PrintMedians() const {
    std::cout << absl::StrFormat(R"({"kept": %d, "full_bytes": %.0f)", kKept, full_bytes_);
    for (const auto& [name, values] : figures_) {
      std::cout << absl::StrFormat(R"(, "%s": %.4f)", name, Median(values));
    }
    std::cout << "}\n";
  }

 private:
  absl::Status Record(const std::string& name, const absl::StatusOr<double>& value) {
    TK_RETURN_IF_ERROR(value.status());
    std::cerr << absl::StrFormat("%s %.4f\n", name, *value);
    figures_[name].push_back(*value);
    return absl::OkStatus();
  }

  double OfFull(size_t bytes) const { return static_cast<double>(bytes) / full_bytes_; }
  double PeakMemory() const { return static_cast<double>(cluster_.ShardBytes("VmHWM")) / memory_; }

  absl::Status Save() {
    TK_ASSIGN_OR_RETURN(const Version version, client_->Checkpoint());
    TK_ASSIGN_OR_RETURN(saved_, store_.ReadManifest(version));
    return absl::OkStatus();
  }

  // A full save, beside standard steps. The freeze comes within the first few of them.
  absl::Status SaveUnderLoad() {
    TK_RETURN_IF_ERROR(FillRows(*client_, *table_, 0, kStandardRows));
    cluster_.ResetPeakMemory();
    auto saving = std::async(std::launch::async, [&] { return Seconds([&] { return Save(); }); });
    std::vector<float> rows(kStandardBatch * kStandardDim);
    const std::vector<float> gradients(rows.size(), 0.1F);
    std::vector<double> push_ms;
    while (saving.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      const std::vector<int64_t> ids = DrawBatch(random_, kStandardRows);
      TK_RETURN_IF_ERROR(client_->Pull(Reads().Rows(*table_, ids, rows)).status());
      const auto push = [&] {
        return client_->Push(Update().Gradient(*table_, ids, gradients)).status();
      };
      TK_ASSIGN_OR_RETURN(const double seconds, Seconds(push));
      push_ms.push_back(1000 * seconds);
    }
    const auto at_freeze = std::span(push_ms).first(std::min<size_t>(5, push_ms.size()));
    TK_RETURN_IF_ERROR(Record("loaded_save_s", saving.get()));
    TK_RETURN_IF_ERROR(Record("loaded_push_at_freeze_ms", std::ranges::max(at_freeze)));
    TK_RETURN_IF_ERROR(Record("loaded_push_median_ms", Median(push_ms)));
    TK_RETURN_IF_ERROR(Record("loaded_push_longest_ms", std::ranges::max(push_ms)));
    return Record("loaded_peak_memory", PeakMemory());
  }

  // From starting the command until it serves.
  absl::Status Restore(const std::string& name, bool cold) {
    TK_ASSIGN_OR_RETURN(const std::string digest, client_->ModelDigest());
    client_.reset();
    cluster_.Kill();
    if (cold) EvictFromPageCache(cluster_.job_dir());
    TK_RETURN_IF_ERROR(Record(name, Seconds([&] { return cluster_.Launch(); })));
    TK_RETURN_IF_ERROR(Record("restore_peak_memory", PeakMemory()));
    TK_RETURN_IF_ERROR(Connect());
    TK_ASSIGN_OR_RETURN(const std::string restored, client_->ModelDigest());
    return restored == digest ? absl::OkStatus() : absl::DataLossError("the model has changed");
  }

  Cluster& cluster_;
  const checkpoint::CheckpointStore store_;
  std::unique_ptr<Client> client_;
  std::optional<Tensor> table_;
  std::mt19937_64 random_{1};
  checkpoint::Manifest saved_;
  double full_bytes_ = 0;
  double memory_ = 0;  // Of the filled shard, at rest.
  std::map<std::string, std::vector<double>> figures_;
};

absl::Status Run() {
  if (absl::GetFlag(FLAGS_rounds) < 1) return absl::InvalidArgumentError("--rounds is at least 1");
  TK_ASSIGN_OR_RETURN(const auto cluster,
                      Cluster::Start({"--mode", "async", "--durability", "none",
                                      "--keep-checkpoints", absl::StrCat(kKept)}));
  Bench bench(*cluster);
  TK_RETURN_IF_ERROR(bench.Connect());
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    TK_RETURN_IF_ERROR(bench.Round());
  }
  TK_RETURN_IF_ERROR(bench.Series(absl::GetFlag(FLAGS_series)));
  bench.PrintMedians();
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("measures checkpoints of the standard table; needs 8 GB in $TMPDIR");
  absl::ParseCommandLine(argc, argv);
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = tensorkeep::bench::Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
