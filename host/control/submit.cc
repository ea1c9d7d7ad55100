#include "host/control/submit.h"

#include <absl/time/clock.h>

#include <map>
#include <string>
#include <utility>

#include "host/node/ports.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/objects.h"
#include "kubernetes/json.h"
#include "rpc/auth/credentials.h"

namespace tensorkeep::host {
namespace {

namespace k8s = kubernetes;

constexpr absl::Duration kReplacementTimeout = absl::Minutes(5);

absl::Status ClearName(const SubmittedJob& job, Console& console) {
  const absl::StatusOr<SubmittedJobView> earlier = job.View();
  if (!absl::IsNotFound(earlier.status())) TK_RETURN_IF_ERROR(earlier.status());
  if (earlier.ok() && !earlier->exit_code) {
    return absl::InvalidArgumentError(
        absl::StrCat("the job ", job.name(), " is still running; see `tensorkeep status ",
                     job.Flags(), "`, stop it, or give another --name"));
  }
  if (earlier.ok()) {
    console.Say(absl::StrCat("Replacing the job ", job.name(), ", which has ended."));
  }
  return job.Clear(earlier.ok() ? earlier->uid : "", absl::Now() + kReplacementTimeout);
}

}  // namespace

absl::StatusOr<k8s::Submission> PrepareSubmission(const job::Description& job,
                                                  std::vector<std::string> master_arguments,
                                                  const std::string& name_space) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, LoadForServers(job.access.credentials));
  if (credentials.token.empty() && !job.access.insecure) {
    TK_ASSIGN_OR_RETURN(credentials.token, rpc::NewToken());
  }
  std::map<std::string, std::string> secrets;
  std::vector<std::string> added;
  const auto add = [&](const char* flag, const char* key, const std::string& contents) {
    if (contents.empty()) return;
    secrets[key] = contents;
    added.push_back(absl::StrCat(flag, "=", k8s::kSecretFolder, "/", key));
  };
  add("--token-file", "token", credentials.token);
  add("--tls-cert", "tls.crt", credentials.tls_cert);
  add("--tls-key", "tls.key", credentials.tls_key);
  add("--tls-ca", "ca.crt", credentials.tls_ca);
  if (!credentials.tls_server_name.empty())
    added.push_back("--tls-server-name=" + credentials.tls_server_name);
  if (credentials.mutual_tls) added.emplace_back("--mutual-tls");
  if (job.access.insecure) added.emplace_back("--insecure");

  launcher::NodeCommand master = {.arguments = std::move(master_arguments)};
  master.arguments.insert(master.arguments.begin() + 1, added.begin(), added.end());
  TK_ASSIGN_OR_RETURN(k8s::Submission submission,
                      k8s::MakeSubmission(job, std::move(master), secrets));
  for (k8s::Json* object : {&submission.job, &submission.secret}) {
    if (!object->is_null() && !name_space.empty()) {
      (*object)["metadata"]["namespace"] = name_space;
    }
  }
  return submission;
}

absl::StatusOr<std::string> Submit(const SubmittedJob& job, k8s::Submission submission,
                                   Console& console) {
  TK_RETURN_IF_ERROR(ClearName(job, console));
  k8s::Api& api = job.api();
  TK_ASSIGN_OR_RETURN(const k8s::Json created,
                      k8s::CreateOnce(api, k8s::Kind::kJob, submission.job));
  std::string uid = k8s::UidOf(created);
  if (submission.secret.is_null()) return uid;
  // The master's pod waits for the Secret.
  submission.secret["metadata"]["ownerReferences"] = k8s::OwnedByJob(job.name(), uid);
  absl::Status kept = k8s::EnsureExists(api, k8s::Kind::kSecret, submission.secret);
  if (kept.ok()) return uid;
  api.Delete(k8s::Kind::kJob, job.name(), {.uid = uid}).IgnoreError();  // It could never start.
  return kept;
}

}  // namespace tensorkeep::host
