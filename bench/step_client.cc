// The C++ side of standard_step.py. Usage: step_client ADDRESS
//
// For each line on stdin, which names a file of int64 ids, it runs the standard step on each batch
// in that file and prints the median in milliseconds.
#include <absl/time/clock.h>

#include <fstream>
#include <iostream>

#include "bench/harness.h"
#include "bench/standard_table.h"
#include "client/client.h"
#include "rpc/allocator.h"

namespace tensorkeep::bench {
namespace {

absl::StatusOr<std::vector<int64_t>> ReadBatches(const std::string& path) {
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(path, error);
  if (!error && bytes > 0 && bytes % (kStandardBatch * sizeof(int64_t)) == 0) {
    std::vector<int64_t> ids(bytes / sizeof(int64_t));
    std::ifstream file(path, std::ios::binary);
    if (file.read(reinterpret_cast<char*>(ids.data()), static_cast<std::streamsize>(bytes))) {
      return ids;
    }
  }
  return absl::InvalidArgumentError("cannot read whole batches of ids from " + path);
}

absl::Status Serve(const std::string& address) {
  TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(address));
  TK_ASSIGN_OR_RETURN(const Tensor table, client->Declare(StandardTable()));
  std::vector<float> rows(kStandardBatch * kStandardDim);
  const std::vector<float> gradients(rows.size(), 0.1F);
  for (std::string path; std::getline(std::cin, path);) {
    TK_ASSIGN_OR_RETURN(const std::vector<int64_t> batches, ReadBatches(path));
    std::vector<double> step_ms;
    for (size_t first = 0; first < batches.size(); first += kStandardBatch) {
      const auto ids = std::span(batches).subspan(first, kStandardBatch);
      const absl::Time start = absl::Now();
      TK_RETURN_IF_ERROR(client->Pull(Reads().Rows(table, ids, rows)).status());
      TK_RETURN_IF_ERROR(client->Push(Update().Gradient(table, ids, gradients)).status());
      step_ms.push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
    }
    std::cout << Median(step_ms) << "\n" << std::flush;
  }
  return client->Close();
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = argc == 2 ? tensorkeep::bench::Serve(argv[1])
                                        : absl::InvalidArgumentError("usage: step_client ADDRESS");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
