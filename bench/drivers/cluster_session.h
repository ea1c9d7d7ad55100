#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/client.h"

namespace tensorkeep::bench {

// One client of a cluster. In sync mode it must be the only one.
class Session {
 public:
  static absl::StatusOr<std::unique_ptr<Session>> Connect(const std::string& address) {
    auto session = std::make_unique<Session>();
    TK_ASSIGN_OR_RETURN(session->client_, Client::Connect(address));
    return session;
  }

  Client& client() { return *client_; }

  absl::StatusOr<std::vector<Tensor>> Declare(const std::vector<TensorSpec>& specs) {
    std::vector<Tensor> tensors;
    for (const TensorSpec& spec : specs) {
      TK_ASSIGN_OR_RETURN(Tensor tensor, client_->Declare(spec));
      tensors.push_back(std::move(tensor));
    }
    return tensors;
  }

  absl::Status Pull(const Reads& reads) {
    return client_->Pull(reads, sync() ? ReadAt::Fixed(step_) : ReadAt::Latest()).status();
  }

  absl::Status Push(const Update& update) {
    if (!sync()) return client_->Push(update).status();
    return client_->Push(update, StepSlot{.step = step_++}).status();
  }

 private:
  bool sync() const { return client_->settings().mode == Mode::kSync; }

  std::unique_ptr<Client> client_;
  Version step_ = 0;
};

}  // namespace tensorkeep::bench
