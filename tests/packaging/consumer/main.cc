// A user's program, built against an installed Tensorkeep. Steps one row, and prints it.
#include <array>
#include <iostream>

#include "tensorkeep/allocator.h"
#include "tensorkeep/client.h"

namespace tensorkeep {
namespace {

absl::Status Run(const std::string& address) {
  TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(address));
  const OptimizerSpec sgd = DefaultOptimizer(OptimizerKind::kSgd, 1);
  TK_ASSIGN_OR_RETURN(const Tensor users, client->Declare(TensorSpec::Table("users", 2, sgd)));
  const std::array<int64_t, 1> ids = {7};
  std::array<float, 2> row = {1, 2};
  TK_RETURN_IF_ERROR(client->Push(Update().Gradient(users, ids, row)).status());
  TK_RETURN_IF_ERROR(client->Pull(Reads().Rows(users, ids, row)).status());
  std::cout << row[0] << " " << row[1] << "\n";
  return client->Close();
}

}  // namespace
}  // namespace tensorkeep

int main(int argc, char** argv) {
  tensorkeep::rpc::KeepLargeAllocations();
  const absl::Status status = tensorkeep::Run(argc > 1 ? argv[1] : "");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
