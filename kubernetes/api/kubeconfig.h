#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "kubernetes/api/api.h"
#include "kubernetes/api/identity_source.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// Where an API server is, and how to sign in to it.
struct Access {
  Endpoint endpoint;
  User user;
  std::string name_space;
};

// All that decides which cluster is found. An empty one leads to none.
struct Surroundings {
  static Surroundings OfThisProcess();

  std::map<std::string, std::string> variables;
  std::filesystem::path service_account;  // The folder with token, ca.crt and namespace.
};

// In kubectl's order: the chosen file, $KUBECONFIG, ~/.kube/config, the service account. Errors
// are INVALID_ARGUMENT or FAILED_PRECONDITION, and show no secret.
absl::StatusOr<Access> FindAccess(const ClusterChoice& choice, const Surroundings& surroundings);

absl::StatusOr<Access> InClusterAccess(const Surroundings& surroundings);

}  // namespace tensorkeep::kubernetes::internal
