#include <unistd.h>

#include <array>
#include <climits>

#include "base/address.h"
#include "cli/job_site.h"
#include "launcher/process_launcher.h"

namespace tensorkeep::cli {
namespace {

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

class ProcessSite final : public JobSite {
 public:
  explicit ProcessSite(const JobFlags& flags)
      : master_(flags.access.master), shards_(flags.shards), wrapper_(flags.node_wrapper) {
    if (master_.advertised_host.empty() && base::IsWildcard(master_.host))
      master_.advertised_host = HostName();
  }

  launcher::NodeInfo Master() const override { return {{launcher::Role::kMaster, 0}, getpid()}; }

  Endpoints EndpointsOf(launcher::NodeId node, int32_t rank) const override {
    if (node.role == launcher::Role::kMaster) return master_;
    Endpoints endpoints = {master_.host, master_.advertised_host};
    const int32_t port =
        master_.metrics_port + 1 + (node.role == launcher::Role::kShard ? node.id : shards_ + rank);
    if (master_.metrics_port != 0 && port <= UINT16_MAX) endpoints.metrics_port = port;
    return endpoints;
  }

  absl::StatusOr<launcher::Launcher*> OpenLauncher(const JobDir& dir) override {
    TK_ASSIGN_OR_RETURN(const std::filesystem::path program, launcher::ThisProgram());
    logs_ = dir.logs();
    return &launcher_.emplace(program, logs_, wrapper_);
  }

  std::string LogOf(launcher::NodeId node) const override {
    return launcher::ProcessLauncher::LogPath(logs_, node);
  }

 private:
  Endpoints master_;
  const int32_t shards_;
  const std::string wrapper_;
  std::filesystem::path logs_;
  std::optional<launcher::ProcessLauncher> launcher_;
};

}  // namespace

std::unique_ptr<JobSite> MakeProcessSite(const JobFlags& flags) {
  return std::make_unique<ProcessSite>(flags);
}

}  // namespace tensorkeep::cli
