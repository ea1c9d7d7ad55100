#include "cli/submit.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include <map>
#include <string>
#include <utility>

#include "base/json.h"
#include "cli/follow.h"
#include "cli/node_ports.h"
#include "cli/pod_job.h"
#include "kubernetes/job/manifests.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/objects.h"
#include "kubernetes/json.h"
#include "kubernetes/yaml.h"

namespace tensorkeep::cli {
namespace {

namespace k8s = kubernetes;

constexpr absl::Duration kReplacementPatience = absl::Minutes(5);

// The user's credentials go into the job's Secret, and the master is told of the files there.
absl::StatusOr<k8s::Submission> Prepare(const JobFlags& flags) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, LoadForServers(flags.access.credentials));
  if (credentials.token.empty() && !flags.access.insecure) {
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
  if (flags.access.insecure) added.emplace_back("--insecure");

  const KubernetesFlags& given = flags.kubernetes.value();
  launcher::NodeCommand master = {.arguments = given.master_arguments};
  master.arguments.insert(master.arguments.begin() + 1, added.begin(), added.end());
  TK_ASSIGN_OR_RETURN(k8s::Submission submission,
                      k8s::MakeSubmission(given.spec, std::move(master), secrets));
  for (k8s::Json* object : {&submission.job, &submission.secret}) {
    if (!object->is_null() && !given.cluster.name_space.empty()) {
      (*object)["metadata"]["namespace"] = given.cluster.name_space;
    }
  }
  return submission;
}

std::string DryRunText(const k8s::Submission& submission, bool json) {
  k8s::Json items = k8s::Json::array();
  if (!submission.secret.is_null()) items.push_back(submission.secret);
  items.push_back(submission.job);
  if (json) return base::DumpJson({{"apiVersion", "v1"}, {"kind", "List"}, {"items", items}});
  std::string text;
  for (const k8s::Json& item : items) {
    absl::StrAppend(&text, "---\n", absl::StripTrailingAsciiWhitespace(k8s::ToYaml(item)), "\n");
  }
  text.pop_back();
  return text;
}

// A job that has ended makes way, so that the same command resumes it.
absl::Status ClearName(const PodJob& job, Console& console) {
  const absl::StatusOr<PodJobView> earlier = job.View();
  if (!absl::IsNotFound(earlier.status())) TK_RETURN_IF_ERROR(earlier.status());
  if (earlier.ok() && !earlier->exit_code) {
    return absl::InvalidArgumentError(
        absl::StrCat("the job ", job.name(), " is still running; see `tensorkeep status ",
                     job.Flags(), "`, stop it, or give another --name"));
  }
  if (earlier.ok())
    console.Say(absl::StrCat("Replacing the job ", job.name(), ", which has ended."));
  return job.Clear(earlier.ok() ? earlier->uid : "", absl::Now() + kReplacementPatience);
}

// Returns the Job's uid.
absl::StatusOr<std::string> Create(const PodJob& job, k8s::Submission submission) {
  k8s::Api& api = job.api();
  TK_ASSIGN_OR_RETURN(const k8s::Json created,
                      k8s::CreateOnce(api, k8s::Kind::kJob, submission.job));
  std::string uid = k8s::UidOf(created);
  if (submission.secret.is_null()) return uid;
  // The master's pod waits for it.
  submission.secret["metadata"]["ownerReferences"] = k8s::OwnedByJob(job.name(), uid);
  absl::Status kept = k8s::EnsureExists(api, k8s::Kind::kSecret, submission.secret);
  if (kept.ok()) return uid;
  api.Delete(k8s::Kind::kJob, job.name(), {.uid = uid}).IgnoreError();  // It could never start.
  return kept;
}

void SayWhereItIs(const PodJob& job, const KubernetesFlags& flags, Console& console) {
  const std::string& name_space = job.api().name_space();
  console.Say(
      absl::StrCat("Submitted the job ", job.name(), " to the namespace ", name_space, "."));
  if (flags.spec.tensorboard_image.empty()) return;
  console.Say(absl::StrCat("TensorBoard is at http://localhost:", k8s::kTensorBoardPort,
                           " while you run: kubectl port-forward --namespace ", name_space, " pod/",
                           job.name(), "-", k8s::kTensorBoard, " ", k8s::kTensorBoardPort));
}

}  // namespace

ExitCode Submit(const JobFlags& flags) {
  const KubernetesFlags& given = flags.kubernetes.value();
  Console console(flags.json);
  const auto fail = [&](const absl::Status& error) {
    return console.Fail(absl::IsInvalidArgument(error) ? ExitCode::kBadInput : ExitCode::kFailed,
                        std::string(error.message()));
  };
  const auto print = [&](const std::string& text) {
    return console.PrintResult(text) ? ExitCode::kDone : ExitCode::kFailed;
  };
  absl::StatusOr<k8s::Submission> submission = Prepare(flags);
  if (!submission.ok()) return fail(submission.status());
  if (given.dry_run) return print(DryRunText(*submission, flags.json));

  const absl::StatusOr<std::unique_ptr<k8s::Api>> api = k8s::Api::Connect(given.cluster);
  if (!api.ok()) return console.Fail(ExitCode::kBadInput, std::string(api.status().message()));
  const PodJob job(**api, given.spec.name);
  if (const absl::Status cleared = ClearName(job, console); !cleared.ok()) return fail(cleared);
  const absl::StatusOr<std::string> uid = Create(job, *std::move(submission));
  if (!uid.ok()) return fail(uid.status());
  SayWhereItIs(job, given, console);
  if (!given.detach) {
    console.Say(
        absl::StrCat("Ctrl-C leaves it running. `tensorkeep stop ", job.Flags(), "` ends it.\n"));
    return Follow(job, *uid, flags.restarts.pending_timeout, console);
  }
  return print(flags.json ? base::DumpJson({{"state", "Created"},
                                            {"name", job.name()},
                                            {"namespace", (*api)->name_space()}})
                          : job.name());
}

}  // namespace tensorkeep::cli
