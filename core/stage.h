#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

// What a user's script and its master say to each other. proto/script.proto describes the fields.
namespace tensorkeep {

// A worker that no master launched picks its own id, from this one up.
inline constexpr int32_t kFirstExternalWorkerId = 1 << 30;
inline constexpr int64_t kMaxStageRecords = int64_t{1} << 40;
inline constexpr size_t kMaxSumValues = 1 << 20;  // Of one stage, in all.

enum class StageKind : uint8_t { kTrain, kRead, kOnce };

// "train", "read" or "once".
std::string StageKindName(StageKind kind);
absl::StatusOr<StageKind> ParseStageKind(std::string_view name);

struct StageSpec {
  StageKind kind = StageKind::kTrain;
  int64_t records = 0;
  int64_t batch_size = 1;
  int64_t epochs = 1;
  int64_t batches_per_step = 1;
  int64_t batches_per_task = 0;
  std::string shuffle;
  bool all_reduce = false;
  Version first_version = 0;
  std::string data;
  int32_t first_workers = 0;
  bool follows = false;
};

// All that workers have to agree on, beside the data.
std::string ToString(const StageSpec& spec);

struct Sum {
  std::vector<int64_t> shape;
  std::vector<double> values;
};

using Sums = std::map<std::string, Sum>;

struct StageReport {
  int64_t task = 0;
  std::optional<double> mean_loss;
  Sums sums;
  Version version = 0;
  int64_t records = 0;
  std::vector<float> scores;
};

struct FileQuestion {
  uint64_t ticket = 0;
  std::string path;
};

struct FileAnswer {
  uint64_t ticket = 0;
  int64_t records = 0;
  std::string error;
};

struct FileWindow {
  std::string path;
  uint64_t source = 0;
  int64_t first_record = 0;
  int64_t records = 0;
};

struct RunState {
  int32_t stages = 0;
  std::optional<Version> first_version;
  int32_t first_workers = 0;
  int32_t workers = 0;
  std::vector<int32_t> finished_ranks;
  bool read_only = false;
};

// Which stage a worker has reached.
struct StageCall {
  int32_t worker = 0;
  std::string run;
  int32_t stage = 0;
  StageSpec spec;
};

struct StageRequest {
  StageCall call;
  std::optional<StageReport> finished;
  int32_t held = 0;
  bool more = false;
  bool wait = false;
  bool stop = false;
  std::optional<int64_t> first_held;
  std::optional<FileAnswer> answer;
};

struct StageTask {
  int64_t index = 0;
  int64_t epoch = 0;
  int64_t first_batch = 0;
  int64_t batch_count = 0;
  std::optional<Version> version;
  int32_t slot = 0;
  int32_t slot_count = 0;
  std::optional<StreamId> stream;
  bool save = false;
  FileWindow window;
};

struct StageReply {
  std::vector<StageTask> tasks;
  Version first_version = 0;
  int64_t first_step = 0;
  bool regroup = false;
  bool done = false;
  Version version = 0;
  Sums sums;
  std::optional<FileQuestion> question;
};

struct GroupRequest {
  StageCall call;
  int64_t after = 0;
  std::string store_address;
  std::optional<Version> state_version;
};

struct GroupPlace {
  int64_t generation = 0;
  int32_t rank = 0;
  int32_t size = 0;
  std::string store_address;
  std::optional<int32_t> source;
  Version version = 0;
  bool done = false;
};

}  // namespace tensorkeep
