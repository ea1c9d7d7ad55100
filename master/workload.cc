#include "master/workload.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

#include "s3/location.h"

namespace tensorkeep::master {

absl::Duration Workload::UnpackingTime() const {
  constexpr uint64_t kBytesASecond = 10'000'000;
  constexpr absl::Duration kObjectTime = absl::Milliseconds(250);
  const auto time = [&](const std::optional<data::Dataset>& data) {
    if (!data) return absl::ZeroDuration();
    const auto objects = std::ranges::count_if(data->files(), s3::IsUrl);
    return absl::Seconds(data->unpacked_bytes() / kBytesASecond) + (objects * kObjectTime);
  };
  return time(training_data) + time(evaluation_data);
}

std::string Workload::DescribeRecords(Mode mode, TaskId id) const {
  constexpr size_t kMostRanges = 4;
  const Task task = Plan(mode).TaskAt(id);
  const data::Dataset& data =
      (id.kind == TaskKind::kTraining ? training_data : evaluation_data).value();
  std::vector<data::ByteRange> ranges;
  for (int64_t i = 0; i < task.batch_count; ++i) {
    const data::BatchRanges batch = data.Batch(task.first_batch + i, task.shuffle_seed);
    ranges.insert(ranges.end(), batch.ranges.begin(), batch.ranges.end());
  }
  std::ranges::sort(ranges, {},
                    [](const data::ByteRange& r) { return std::pair(r.file, r.offset); });

  // Ranges that touch are joined.
  std::vector<std::string> parts;
  for (auto range = ranges.begin(); range != ranges.end();) {
    const data::ByteRange& first = *range;
    uint64_t end = first.offset;
    for (; range != ranges.end() && range->file == first.file && range->offset <= end; ++range) {
      end = std::max(end, range->offset + range->length);
    }
    parts.push_back(
        absl::StrFormat("bytes %d to %d of %s", first.offset, end, data.files()[first.file]));
  }
  if (const size_t count = parts.size(); count > kMostRanges) {
    parts.resize(kMostRanges);
    parts.push_back(absl::StrFormat("and %d more ranges", count - kMostRanges));
  }
  return absl::StrFormat("its %d records are in %s", task.records, absl::StrJoin(parts, ", "));
}

}  // namespace tensorkeep::master
