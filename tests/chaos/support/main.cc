// A writer without ids, which pushes until it is killed and prints a dot for each acknowledgement.
// Usage: chaos_writer ADDRESS LIFE
#include <absl/strings/numbers.h>

#include <iostream>

#include "tests/chaos/support/writer.h"

namespace tensorkeep::chaos::writer {
namespace {

absl::Status PushForEver(const std::string& address, int64_t life) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Client::Connect(address));
  TK_ASSIGN_OR_RETURN(const Tensor bulk, client->Declare(BulkSpec()));
  TK_ASSIGN_OR_RETURN(const Tensor marks, client->Declare(MarksSpec()));
  const std::vector<int64_t> bulk_ids = BulkIds();
  const std::vector<float> minus_ones(kRows * kWidth, -1);
  for (int64_t push = 0;; ++push) {
    const std::vector<int64_t> mark_ids = MarkIds(life, push);
    Update update;
    update.Gradient(bulk, bulk_ids, minus_ones);
    update.Gradient(marks, mark_ids, std::span(minus_ones).first(kShards));
    TK_RETURN_IF_ERROR(client->Push(update).status());
    std::cout << '.' << std::flush;
  }
}

}  // namespace
}  // namespace tensorkeep::chaos::writer

int main(int argc, char** argv) {
  int64_t life = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &life)) return 2;
  std::cerr << tensorkeep::chaos::writer::PushForEver(argv[1], life) << "\n";
  return 1;
}
