#include "master/feed/inspection.h"

#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <utility>

#include "master/feed/bad_files.h"
#include "master/feed/data_folder.h"

namespace tensorkeep::master {

Inspector ScanningInspector(int32_t batch_size, ReadOptions read) {
  return [batch_size, read = std::move(read)](
             const std::string& path, const std::string& encoding,
             const std::stop_token& stop) -> absl::StatusOr<Inspection> {
    const auto goes_on = [&stop](uint64_t, uint64_t) { return !stop.stop_requested(); };
    TK_ASSIGN_OR_RETURN(const data::Encoding parsed, data::Encoding::Parse(encoding));
    TK_ASSIGN_OR_RETURN(const data::Dataset data,
                        data::Dataset::ScanToContinue({path}, parsed, batch_size, {goes_on, read}));
    return Inspection{static_cast<int64_t>(data.records()), data};
  };
}

absl::StatusOr<data::Encoding> LearnFromFirstFile(
    const std::vector<std::string>& patterns, const data::DataOptions& options,
    const data::ScanOptions& scan, const std::function<void(const std::string&)>& say) {
  DataFolder folder(patterns);
  BadFiles bad;
  say("Waiting for the first complete file in " + absl::StrJoin(patterns, ", "));
  for (; !scan.progress || scan.progress(0, 0); absl::SleepFor(folder.pause())) {
    TK_ASSIGN_OR_RETURN(const std::vector<data::ListedFile> files, folder.List({}));
    for (const data::ListedFile& file : files) {
      if (!folder.IsComplete(file) || bad.IsResting(file, absl::Now())) continue;
      const auto data = data::Dataset::ScanTraining({file.path}, options, /*batch_size=*/1, scan);
      if (data.ok()) return data->encoding();
      if (absl::IsCancelled(data.status())) return data.status();
      const absl::Status error = NamingFile(file.path, data.status());
      if (bad.Add(file, error, absl::Now())) say(absl::StrCat("warning: ", error.message()));
    }
  }
  return absl::CancelledError("interrupted before the first file");
}

}  // namespace tensorkeep::master
