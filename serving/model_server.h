#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "rpc/server/server.h"
#include "serving/served_model.h"
#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::serving {

struct ModelServerOptions {
  std::string listen_address = "127.0.0.1:0";
  std::string advertised_host;  // By which clients reach it. Empty: the one that it listens on.
  Credentials credentials;
  rpc::CallObserver observer;  // May be empty.
  std::vector<rpc::Method> other_methods;
};

// A served model behind gRPC. To a client it is a master and its only shard, at one address, that
// refuse every change. It serves until it is destroyed.
class ModelServer {
 public:
  // `model` must outlive the server, which stops it. Calls wait for its first version.
  static absl::StatusOr<std::unique_ptr<ModelServer>> Start(ServedModel& model,
                                                            const ModelServerOptions& options);
  ~ModelServer();

  const std::string& address() const { return address_.get(); }

 private:
  ModelServer(ServedModel& model, std::shared_future<std::string> address,
              std::unique_ptr<rpc::Server> server);

  ServedModel& model_;
  const std::shared_future<std::string> address_;
  const std::unique_ptr<rpc::Server> server_;
};

}  // namespace tensorkeep::serving
