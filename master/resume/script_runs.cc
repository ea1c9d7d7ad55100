#include "master/resume/script_runs.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "checkpoint/store/catalog.h"
#include "checkpoint/store/tags.h"

namespace tensorkeep::master {
namespace {

// A prefix is "2#" for the second run, and empty for the first.
int32_t RunNumber(const std::string& run) {
  int32_t number = 0;
  const size_t mark = run.find('#');
  return mark != std::string::npos && absl::SimpleAtoi(run.substr(0, mark), &number) ? number : 1;
}

}  // namespace

std::string RunPrefix(const ScriptRecord& record, bool next_run) {
  if (record.empty()) return "";
  const StageRecord& last = record.back();
  // Format 1 has no mark of a run's end.
  const bool finished = last.ends_run || (last.spec.first_workers == 0 && last.last_version);
  const int64_t number = int64_t{RunNumber(last.run)} + (next_run && finished ? 1 : 0);
  return number == 1 ? "" : absl::StrCat(number, "#");
}

absl::Status ReleaseKeptVersions(const checkpoint::CheckpointStore& store,
                                 const ScriptRecord& record, const std::string& run_prefix) {
  if (record.empty()) return absl::OkStatus();
  const bool goes_on = RunNumber(record.back().run) == RunNumber(run_prefix);
  const Version needed =
      goes_on ? std::ranges::find(record, record.back().run, &StageRecord::run)->spec.first_version
              : kMaxScriptVersion;
  TK_ASSIGN_OR_RETURN(const checkpoint::VersionCatalog catalog, checkpoint::ReadCatalog(store));
  for (const auto& [version, entry] : catalog) {
    const std::string tag = absl::StrCat(kKeptTagPrefix, version);
    if (version < needed && std::ranges::count(entry.tags, tag) > 0) {
      TK_RETURN_IF_ERROR(checkpoint::Tags(store).Untag(tag));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::master
