#include "host/control/submit.h"

#include <absl/strings/ascii.h>

#include <memory>
#include <string>
#include <utility>

#include "base/json.h"
#include "cli/commands/commands.h"
#include "host/control/follow.h"
#include "kubernetes/job/names.h"
#include "kubernetes/yaml.h"

namespace tensorkeep::cli {
namespace {

namespace k8s = kubernetes;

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

void SayWhereItIs(const host::SubmittedJob& job, const job::Pods& pods, Terminal& console) {
  const std::string& name_space = job.api().name_space();
  console.Say(
      absl::StrCat("Submitted the job ", job.name(), " to the namespace ", name_space, "."));
  if (pods.tensorboard_image.empty()) return;
  console.Say(absl::StrCat("TensorBoard is at http://localhost:", k8s::kTensorBoardPort,
                           " while you run: kubectl port-forward --namespace ", name_space, " pod/",
                           job.name(), "-", k8s::kTensorBoard, " ", k8s::kTensorBoardPort));
}

}  // namespace

ExitCode Submit(const JobFlags& flags) {
  const SubmitFlags& how = flags.submit.value();
  const job::Description& description = flags.description;
  Terminal console(flags.json);
  const auto fail = [&](const absl::Status& error) {
    return console.Fail(absl::IsInvalidArgument(error) ? ExitCode::kBadInput : ExitCode::kFailed,
                        error);
  };
  absl::StatusOr<k8s::Submission> submission =
      host::PrepareSubmission(description, how.master_arguments, how.cluster.name_space);
  if (!submission.ok()) return fail(submission.status());
  if (how.dry_run) return console.Succeed(DryRunText(*submission, flags.json));

  const absl::StatusOr<std::unique_ptr<k8s::Api>> api = k8s::Api::Connect(how.cluster);
  if (!api.ok()) return console.Fail(ExitCode::kBadInput, api.status());
  const host::SubmittedJob job(**api, description.pods.name);
  const absl::StatusOr<std::string> uid = host::Submit(job, *std::move(submission), console);
  if (!uid.ok()) return fail(uid.status());
  SayWhereItIs(job, description.pods, console);
  if (!how.detach) {
    console.Say(
        absl::StrCat("Ctrl-C leaves it running. `tensorkeep stop ", job.Flags(), "` ends it.\n"));
    return host::Follow(job, *uid, description.restarts.pending_timeout, console);
  }
  return console.Succeed(flags.json ? base::DumpJson({{"state", "Created"},
                                                      {"name", job.name()},
                                                      {"namespace", (*api)->name_space()}})
                                    : job.name());
}

}  // namespace tensorkeep::cli
