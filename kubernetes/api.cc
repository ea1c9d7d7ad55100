#include "kubernetes/api.h"

#include <utility>

#include "kubernetes/kubeconfig.h"
#include "kubernetes/rest_api.h"

namespace tensorkeep::kubernetes {

absl::StatusOr<std::unique_ptr<Api>> Api::Connect(const ClusterChoice& choice,
                                                  std::stop_token stop) {
  TK_ASSIGN_OR_RETURN(const internal::Access found,
                      internal::FindAccess(choice, internal::Surroundings::OfThisProcess()));
  return internal::MakeRestApi(found, {}, std::move(stop));
}

absl::StatusOr<std::unique_ptr<Api>> Api::ConnectInCluster(std::stop_token stop) {
  TK_ASSIGN_OR_RETURN(const internal::Access found,
                      internal::InClusterAccess(internal::Surroundings::OfThisProcess()));
  return internal::MakeRestApi(found, {}, std::move(stop));
}

}  // namespace tensorkeep::kubernetes
