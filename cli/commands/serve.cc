#include <absl/time/clock.h>

#include <optional>

#include "base/address.h"
#include "base/json.h"
#include "base/time.h"
#include "checkpoint/mirror/mirror.h"
#include "cli/commands/commands.h"
#include "cli/output/numbers.h"
#include "host/node/ports.h"
#include "host/node/signals.h"
#include "inference/endpoints.h"
#include "master/resume/stored_job.h"
#include "ps/memory/process_memory.h"
#include "rpc/auth/credentials.h"
#include "s3/location.h"
#include "serving/follower.h"
#include "serving/model_server.h"

namespace tensorkeep::cli {
namespace {

constexpr absl::Duration kServePollPeriod = absl::Milliseconds(200);
constexpr launcher::NodeId kServingNode = {launcher::Role::kShard, 0};

// A job makes a token in its directory, where a server must not write.
absl::StatusOr<Credentials> CredentialsToServe(const job::Access& access) {
  if (access.credentials.token.empty() && !access.insecure &&
      !rpc::IsLoopback(access.endpoints.host)) {
    return absl::InvalidArgumentError(
        absl::StrCat("other machines can reach ", access.endpoints.host,
                     ", so give --token-file FILE, or --insecure to let anyone read the model"));
  }
  return host::LoadForServers(access.credentials);
}

class ServeCommand {
 public:
  explicit ServeCommand(const ServeFlags& flags)
      : flags_(flags),
        console_(flags.json),
        model_(checkpoint::OpenCheckpoints(flags.job_dir), flags.follow,
               flags.memory_budget > 0 ? flags.memory_budget : ps::MemoryLimit()) {}

  ExitCode Run() {
    const absl::StatusOr<Credentials> credentials = CredentialsToServe(flags_.access);
    if (!credentials.ok()) return console_.Fail(ExitCode::kBadInput, credentials.status());
    if (const absl::Status listens = Listen(*credentials); !listens.ok()) {
      return console_.Fail(ExitCode::kFailed, listens);
    }
    if (flags_.follow) {
      Poll();
    } else if (const absl::Status loaded = LoadChosen(); !loaded.ok()) {
      return console_.Fail(absl::IsCancelled(loaded) ? ExitCode::kFailed : ExitCode::kBadInput,
                           loaded);
    }
    if (stop().stop_requested()) return console_.Fail(ExitCode::kFailed, "interrupted");
    if (const absl::Status scores = inference_.CheckReady(); rest_ && version_ && !scores.ok()) {
      return console_.Fail(ExitCode::kBadInput, WithContext(scores, "--http-port"));
    }
    if (!Announce()) return ExitCode::kFailed;
    // Each look at a bucket is paid for.
    const absl::Duration period = s3::IsUrl(flags_.job_dir) ? absl::Seconds(2) : kServePollPeriod;
    while (base::PauseFor(period, stop())) {
      if (flags_.follow) Poll();
    }
    ports_.SetReady(false);
    return ExitCode::kDone;
  }

 private:
  std::stop_token stop() const { return interruption_.token(); }

  absl::Status Listen(const Credentials& credentials) {
    const job::Endpoints endpoints = host::WithAdvertisedHost(flags_.access.endpoints);
    TK_RETURN_IF_ERROR(ports_.Open(kServingNode, endpoints, credentials));
    if (ports_.metrics() != nullptr)
      ports_.metrics()->WatchShard([this] { return model_.Stats(); });
    TK_ASSIGN_OR_RETURN(
        server_,
        serving::ModelServer::Start(
            model_, {base::JoinAddress(endpoints.host, endpoints.port), endpoints.advertised_host,
                     credentials, ports_.call_observer(), inference::GrpcMethods(inference_)}));
    if (!flags_.http_port) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(rest_,
                        inference::ServeRest(inference_,
                                             {base::JoinAddress(endpoints.host, *flags_.http_port),
                                              credentials, endpoints.advertised_host},
                                             ports_.call_observer()));
    http_address_ = base::WithHost(rest_->address(), endpoints.advertised_host);
    return absl::OkStatus();
  }

  absl::Status LoadChosen() {
    const absl::Time start = absl::Now();
    TK_ASSIGN_OR_RETURN(const master::PinnedJob chosen,
                        master::PinJob(model_.store(), flags_.version));
    TK_ASSIGN_OR_RETURN(const serving::MoveReport report,
                        model_.MoveTo(chosen.job.version(), stop()));
    OnMove(report, start);
    return absl::OkStatus();
  }

  void Poll() {
    const absl::Time start = absl::Now();
    for (const absl::StatusOr<serving::MoveReport>& outcome : follower_.Poll(start, stop())) {
      if (outcome.ok()) {
        OnMove(*outcome, start);
      } else {
        console_.Say(absl::StrCat("warning: ", outcome.status().message(),
                                  version_ ? absl::StrCat(". Still at version ", *version_) : ""));
      }
    }
  }

  void OnMove(const serving::MoveReport& report, absl::Time start) {
    const bool went_back = version_ && report.version <= *version_;
    const std::string how =
        report.is_on_disk
            ? "from its files, as it does not fit in --memory-budget"
            : absl::StrCat("read ", Grouped(report.blocks_read), " rows and slices, changed ",
                           Grouped(report.blocks_changed), " and removed ",
                           Grouped(report.rows_removed), " in ", Brief(absl::Now() - start));
    console_.Say(absl::StrCat("Serving version ", report.version,
                              went_back ? ", as the job has gone back" : "", ": ", how));
    version_ = report.version;
    ports_.SetReady(true);
  }

  bool Announce() {
    if (!version_) console_.Say("Waiting for a checkpoint in " + flags_.job_dir);
    if (rest_) {
      const char* scheme = flags_.access.credentials.tls_cert.empty() ? "http" : "https";
      console_.Say(
          absl::StrCat("Scores: POST ", scheme, "://", http_address_, "/v2/models/model/infer"));
    }
    console_.Say("Serving until Ctrl-C. Clients connect to this address:");
    nlohmann::ordered_json json = {{"address", server_->address()}, {"version", nullptr}};
    if (version_) json["version"] = *version_;
    if (rest_) json["http_address"] = http_address_;
    return console_.PrintResult(flags_.json ? base::DumpJson(json) : server_->address());
  }

  const host::Interruption interruption_;  // First, before any thread exists.
  const ServeFlags& flags_;
  Terminal console_;
  serving::ServedModel model_;
  serving::Follower follower_{model_};
  inference::InferenceService inference_{model_, flags_.date_order};
  host::NodePorts ports_;
  std::unique_ptr<serving::ModelServer> server_;
  std::unique_ptr<http::Server> rest_;  // Null without --http-port.
  std::string http_address_;
  std::optional<Version> version_;  // The version that is being served.
};

}  // namespace

ExitCode Run(const ServeFlags& flags) { return ServeCommand(flags).Run(); }

}  // namespace tensorkeep::cli
