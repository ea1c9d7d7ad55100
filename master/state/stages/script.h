#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/stage.h"
#include "master/state/tasks/task_plan.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// Leaves room to count on from whatever version a worker reports.
inline constexpr Version kMaxScriptVersion = Version{1} << 60;

// proto/script.proto describes the fields, in StagesFile.
struct StageRecord {
  StageSpec spec;
  uint32_t stream_run = 0;
  std::optional<int64_t> task_limit;
  std::optional<Version> last_version;
  int64_t records = 0;
  Sums sums;
  std::string run;
  bool ends_run = false;
};

// All that has to outlive a master for a script to be run again from its top. Only the last stage
// may be unfinished.
using ScriptRecord = std::vector<StageRecord>;

absl::Status Validate(const StageSpec& spec, Mode mode);

// The stages that a script's workers have declared, and what they came to. It outlives the
// master as a ScriptRecord.
class Script {
 public:
  Script(ScriptRecord record, Mode mode) : stages_(std::move(record)), mode_(mode) {}

  // Forgets what the shards have not done. Their checkpoint is of the version `saved`.
  // True if it forgot a stage whose first step may have some of its slots on the shards.
  bool Resume(const ShardPositions& shards, Version saved);

  absl::Status Check(const StageCall& call) const;
  // The stage of a checked call. Null if it has yet to be declared.
  const StageRecord* Find(const std::string& run, int32_t stage) const;
  // An unfinished stage ends where it is.
  void Declare(const StageCall& call);
  // A worker has reached the unfinished stage, so no other run may take its place now.
  void Continue() { may_abandon_ = false; }

  // The unfinished stage, or null. Plan, Limit, Add and Finish need one.
  const StageRecord* active() const;
  bool IsActive(const StageCall& call) const;
  TaskPlan Plan() const;
  void Limit(int64_t tasks);
  absl::Status Check(const Sums& sums) const;
  // Call it once for each task. Sums are added in the tasks' order, so timing changes no bit.
  void Add(int64_t task, Sums sums);
  void Finish(Version version, int64_t records);

  // Notes how many records were trained on after a finished stage of the kind kOnce.
  void CountRecords(const StageCall& call, int64_t records);
  // The script has come to its end.
  void EndRun();
  // Leaves out what is about the job's workers and storage.
  RunState StateOf(const std::string& run) const;

  // The steps of the earlier stages of the call's run.
  int64_t StepsBefore(const StageCall& call) const;
  // In the latest run.
  int64_t records_trained() const;
  bool has_followed() const;
  // Whether the shards lack the dense state of a version, unless its step assigned it.
  bool IsInsideAllReduce(Version version) const;

  const ScriptRecord& record() const { return stages_; }
  // Rises with each change of the record.
  int64_t revision() const { return revision_; }

 private:
  std::span<const StageRecord> StagesOf(const std::string& run) const;

  ScriptRecord stages_;
  Mode mode_;
  int64_t revision_ = 0;
  uint32_t next_stream_run_ = 1;
  std::optional<StageRecord> forgotten_;  // By Resume, as it had changed nothing.
  bool may_abandon_ = false;              // No push of the unfinished stage is on only some shards.

  Sums totals_;  // Has every name and shape that has been reported.
  int64_t next_to_add_ = 0;
  std::map<int64_t, Sums> waiting_;
};

}  // namespace tensorkeep::master
