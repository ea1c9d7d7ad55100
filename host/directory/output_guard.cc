#include "host/directory/output_guard.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>
#include <system_error>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/mirror/view.h"
#include "data/read/patterns.h"
#include "host/directory/job_directory.h"
#include "master/resume/job_record.h"
#include "s3/location.h"

// What cannot be looked at here cannot be read or written later either, and is reported then.
namespace tensorkeep::host {
namespace {

using GuardedPath = std::filesystem::path;

// All that a job directory has, or may come to have. Other names there are the user's.
constexpr std::array<std::string_view, 20> kJobEntries = {
    "checkpoints",   "shards",   "incarnation", "stages",    "lock",
    "status.json",   kTokenFile, "logs",        "synthetic", "tensorboard",
    "metrics.jsonl", ".metrics", "untagged",    "restoring", "damaged",
    "refilled",      "retagged", "corrupt",     "mirrored",  "feed"};

bool PathExists(const GuardedPath& path) {
  std::error_code absent;
  return std::filesystem::exists(path, absent);
}

bool SameFile(const GuardedPath& a, const GuardedPath& b) {
  std::error_code absent;
  return std::filesystem::equivalent(a, b, absent);
}

GuardedPath Resolved(const GuardedPath& path) {
  std::error_code error;
  const GuardedPath absolute = std::filesystem::absolute(path, error);
  const GuardedPath real = std::filesystem::weakly_canonical(absolute, error);
  return ((error ? absolute : real) / "").lexically_normal().parent_path();
}

bool LiesIn(const GuardedPath& path, const GuardedPath& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// `named` says that `dir` is to be a job directory or a mirror, even if it is none yet.
bool IsOwnEntry(const GuardedPath& dir, const std::string& entry, bool named) {
  const absl::string_view name = absl::StripSuffix(entry, ".tmp");
  if (name == checkpoint::PoolDir(dir).filename().native() ||
      absl::StartsWith(name, "tensorkeep-mirror") || absl::StartsWith(name, "id-")) {
    return checkpoint::IsMirror(checkpoint::LocalFileSystem(), dir).value_or(false);
  }
  if (std::ranges::count(kJobEntries, std::string_view(name.data(), name.size())) == 0)
    return false;
  return named || PathExists(dir / "incarnation") ||
         (PathExists(dir / "checkpoints") && PathExists(dir / "lock")) ||
         checkpoint::IsMirror(checkpoint::LocalFileSystem(), dir).value_or(false);
}

// The job directory or mirror, whosever it is, into whose own entries the path leads.
std::optional<GuardedPath> OwnerAlong(GuardedPath path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (IsOwnEntry(path.parent_path(), path.filename(), /*named=*/false)) return path.parent_path();
  }
  return std::nullopt;
}

// Whether `target` is one of the job's own files, even through a symbolic or a hard link.
bool IsKeptBy(const GuardedPath& dir, const GuardedPath& target) {
  for (const std::string_view entry : kJobEntries) {
    if (LiesIn(target, Resolved(dir / entry))) return true;
  }
  std::error_code error;
  if (!is_regular_file(target, error) || hard_link_count(target, error) == 1) return false;
  for (std::filesystem::recursive_directory_iterator file(dir, error), end; file != end;
       file.increment(error)) {
    if (file.depth() == 0 && !IsOwnEntry(dir, file->path().filename(), /*named=*/true)) {
      file.disable_recursion_pending();
    } else if (SameFile(file->path(), target)) {
      return true;
    }
  }
  return false;
}

void AddRecordedData(const GuardedPath& dir, std::set<std::string>& files) {
  const checkpoint::CheckpointStore store = checkpoint::OpenCheckpoints(dir);
  std::set<std::string> records;
  if (const auto stored = checkpoint::ReadIncarnation(store).value_or(std::nullopt))
    records.insert(stored->job);
  for (const Version version : store.Versions().value_or(std::vector<Version>())) {
    if (const auto manifest = store.ReadManifest(version); manifest.ok())
      records.insert(manifest->job);
  }
  for (const std::string& text : records) {
    const absl::StatusOr<master::JobRecord> record = master::DecodeJobRecord(text);
    if (!record.ok()) continue;
    for (const master::DataIdentity& data :
         {record->training_data, record->evaluation_data.value_or(master::DataIdentity())}) {
      files.insert(data.files.begin(), data.files.end());
    }
  }
}

std::vector<std::string> PathsOf(const rpc::CredentialFiles& files) {
  return {files.token, files.tls_cert, files.tls_key, files.tls_ca};
}

std::set<std::string> InputFiles(const FilesInUse& in_use) {
  const std::vector<std::string> credentials = PathsOf(rpc::CredentialFiles::FromEnvironment());
  std::set<std::string> files(credentials.begin(), credentials.end());
  for (const std::string& pattern : in_use.inputs) {
    if (s3::IsUrl(pattern)) continue;
    const auto matches = data::ExpandPatterns({pattern});
    if (!matches.ok()) continue;
    for (const data::ListedFile& match : *matches) files.insert(match.path);
  }
  for (const std::string& dir : in_use.directories) {
    if (!dir.empty()) AddRecordedData(dir, files);
  }
  return files;
}

FilesInUse FilesOf(const job::Description& job) {
  FilesInUse in_use = {{job.storage.job_dir, job.storage.checkpoint_dir, job.run.init_from},
                       PathsOf(job.access.credentials)};
  for (const auto* files : {&job.data.training, &job.data.evaluation}) {
    in_use.inputs.insert(in_use.inputs.end(), files->begin(), files->end());
  }
  // Any word may name the script or its data. An earlier export that it starts from may go.
  for (const std::string& word : job.script.words) {
    if (word.ends_with(".safetensors")) continue;
    for (const std::string& name : {word, word.substr(word.find('=') + 1)}) {
      std::error_code absent;
      if (std::filesystem::is_regular_file(name, absent)) in_use.inputs.push_back(name);
    }
  }
  return in_use;
}

}  // namespace

absl::Status GuardOutput(const char* flag, const GuardedPath& output, const FilesInUse& in_use) {
  if (output.empty()) return absl::OkStatus();
  if (s3::IsUrl(output)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s cannot be in a bucket, as only --checkpoint-dir and the data can; give "
                        "a path on a disk",
                        flag));
  }
  const GuardedPath target = Resolved(output);
  std::error_code error;
  std::optional<GuardedPath> owner = OwnerAlong(target);
  // As it is spelt, since a job's folder may be a link to another disk.
  if (!owner) owner = OwnerAlong(absolute(output, error).lexically_normal());
  for (const std::string& dir : in_use.directories) {
    if (!dir.empty() && IsKeptBy(dir, target)) owner = dir;
  }
  if (owner) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s %s is among the files that %s keeps for its job; give another %s", flag,
                        output.string(), owner->string(), flag));
  }
  if (!is_regular_file(target, error)) return absl::OkStatus();
  for (const std::string& input : InputFiles(in_use)) {
    if (!SameFile(input, target)) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s %s would replace the input %s; give another %s", flag, output.string(), input, flag));
  }
  return absl::OkStatus();
}

absl::Status GuardOutputs(const job::Description& job) {
  TK_RETURN_IF_ERROR(GuardOutput(job.saves() ? "--export" : "--output", job.output, FilesOf(job)));
  if (!job.saves()) return absl::OkStatus();
  const job::Storage& storage = job.storage;
  if (!storage.checkpoint_dir.empty()) {
    TK_RETURN_IF_ERROR(
        checkpoint::CheckpointMirror::CheckPlace(storage.checkpoint_dir, storage.job_dir));
  }
  TK_RETURN_IF_ERROR(GuardOutput("--job-dir", storage.job_dir, {}));
  if (s3::IsUrl(storage.checkpoint_dir)) return s3::ParseUrl(storage.checkpoint_dir).status();
  return GuardOutput("--checkpoint-dir", storage.checkpoint_dir, {});
}

}  // namespace tensorkeep::host
