// Measures the readers' CPU time a record and their peak memory, at a file size and at ten times
// it.
#include <absl/cleanup/cleanup.h>
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>
#include <absl/strings/str_format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>

#include "core/hash.h"
#include "data/batch_reader.h"
#include "data/dataset.h"

ABSL_FLAG(uint64_t, records, 200'000, "Records in the smaller files");
ABSL_FLAG(int, rounds, 3, "How often the sizes take turns. The least time counts.");

namespace tensorkeep::bench {
namespace {

constexpr uint32_t kBatchSize = 256;
constexpr uint64_t kShuffleSeed = 1;
constexpr std::streamsize kRangeBytes = sizeof(data::ByteRange);

struct Form {
  const char* name;
  bool table;
  bool gzip;
};

struct Cost {
  double ns = 1e18;  // Of CPU time, for each record.
  double peak_mib = 0;
};

struct Costs {
  Cost scan;
  Cost open;
  Cost read;
};

// A label and 14 features, as in Adult and a9a.
std::string Line(uint64_t record, bool table) {
  std::string line = absl::StrCat(record % 2);
  for (uint64_t column = 0; column < 14; ++column) {
    const uint64_t value = HashCombine(record, column) % (uint64_t{4} << column);
    if (table) {
      absl::StrAppend(&line, column % 2 == 0 ? "," : ",word", value);
    } else {
      absl::StrAppend(&line, " ", (uint64_t{4} << column) + value, ":1");
    }
  }
  return line + "\n";
}

absl::Status WriteFile(const std::string& path, const Form& form, uint64_t records) {
  gzFile file = gzopen(path.c_str(), form.gzip ? "wb1" : "wbT");
  bool written = file != nullptr;
  for (uint64_t i = 0; written && i < records; ++i)
    written = gzputs(file, Line(i, form.table).c_str()) > 0;
  return gzclose(file) == Z_OK && written ? absl::OkStatus()
                                          : absl::UnknownError("cannot write " + path);
}

double CpuNs() { return 1e9 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void Note(double began_ns, uint64_t records, Cost& cost) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  cost.ns = std::min(cost.ns, (CpuNs() - began_ns) / static_cast<double>(records));
  cost.peak_mib = std::max(cost.peak_mib, static_cast<double>(usage.ru_maxrss) / 1024);
}

// So that one measurement's peak is not the next one's.
absl::Status InChild(const std::function<absl::Status()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const absl::Status status = work();
    if (!status.ok()) std::cerr << status << "\n";
    _exit(status.ok() ? 0 : 1);
  }
  int result = 0;
  const bool ok = child > 0 && waitpid(child, &result, 0) == child && result == 0;
  return ok ? absl::OkStatus() : absl::UnknownError("a measurement failed");
}

// The master's part. It leaves the worker what it would send: two lines, then an epoch's ranges.
absl::Status Scan(const std::string& path, uint64_t records, Costs& costs) {
  const double began = CpuNs();
  const data::DataOptions options = {.label = "1"};
  TK_ASSIGN_OR_RETURN(const data::Dataset data,
                      data::Dataset::ScanTraining({path}, options, kBatchSize));
  Note(began, records, costs.scan);
  std::ofstream tasks(path + ".tasks", std::ios::binary);
  tasks << data.encoding().Serialize() << "\n" << data.SerializeSource() << "\n";
  for (uint64_t index = 0; index < data.batch_count(); ++index) {
    const std::vector<data::ByteRange> ranges = data.Batch(index, kShuffleSeed).ranges;
    tasks << ranges.size() << " ";
    tasks.write(reinterpret_cast<const char*>(ranges.data()), std::ssize(ranges) * kRangeBytes);
  }
  return tasks.flush() ? absl::OkStatus() : absl::UnknownError("cannot write the tasks");
}

// A worker's part. The master has gone, so it unpacks a gzip file as one on another machine does.
absl::Status Read(const std::string& path, uint64_t records, Costs& costs) {
  std::ifstream tasks(path + ".tasks", std::ios::binary);
  std::string line;
  std::getline(tasks, line);
  TK_ASSIGN_OR_RETURN(const data::Encoding encoding, data::Encoding::Parse(line));
  std::getline(tasks, line);
  double began = CpuNs();
  TK_ASSIGN_OR_RETURN(data::BatchReader reader, data::BatchReader::Open(line, encoding));
  Note(began, records, costs.open);
  began = CpuNs();
  uint64_t read = 0;
  std::vector<data::ByteRange> ranges;
  for (size_t count = 0; (tasks >> count).ignore();) {
    ranges.resize(count);
    tasks.read(reinterpret_cast<char*>(ranges.data()), std::ssize(ranges) * kRangeBytes);
    TK_ASSIGN_OR_RETURN(const data::Minibatch batch, reader.Read(ranges));
    read += batch.size();
  }
  Note(began, records, costs.read);
  return read == records ? absl::OkStatus() : absl::DataLossError("records are missing");
}

// `costs` has one for each size, and is shared with the children.
absl::Status Measure(const std::string& folder, const Form& form, Costs* costs) {
  const uint64_t fewer = absl::GetFlag(FLAGS_records);
  const std::array sizes = {fewer, 10 * fewer};
  const auto path = [&](size_t i) { return absl::StrCat(folder, "/", i); };
  for (size_t i = 0; i < sizes.size(); ++i) {
    TK_RETURN_IF_ERROR(InChild([&] { return WriteFile(path(i), form, sizes[i]); }));
    costs[i] = {};
  }
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      TK_RETURN_IF_ERROR(InChild([&] { return Scan(path(i), sizes[i], costs[i]); }));
      TK_RETURN_IF_ERROR(InChild([&] { return Read(path(i), sizes[i], costs[i]); }));
    }
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto& [scan, open, read] = costs[i];
    std::cout << absl::StrFormat(
                     R"({"form": "%s", "records": %d, "scan_ns": %.0f, "scan_peak_mib": %.1f, )"
                     R"("open_ns": %.0f, "read_ns": %.0f, "read_peak_mib": %.1f})",
                     form.name, sizes[i], scan.ns, scan.peak_mib, open.ns, read.ns, read.peak_mib)
              << "\n"
              << std::flush;
  }
  return absl::OkStatus();
}

absl::Status Run() {
  if (absl::GetFlag(FLAGS_rounds) < 1)
    return absl::InvalidArgumentError("there is at least 1 round");
  void* const shared =
      mmap(nullptr, 2 * sizeof(Costs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  std::string folder = std::filesystem::temp_directory_path() / "tensorkeep-bench-XXXXXX";
  if (shared == MAP_FAILED || mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "cannot set up");
  }
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  for (const Form& form : {Form{"csv", true, false}, Form{"csv.gz", true, true},
                           Form{"libsvm", false, false}, Form{"libsvm.gz", false, true}}) {
    TK_RETURN_IF_ERROR(Measure(folder, form, static_cast<Costs*>(shared)));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("measures the data readers; needs 1 GB in $TMPDIR");
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = tensorkeep::bench::Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
