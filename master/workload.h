#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>

#include "core/model_config.h"
#include "data/dataset.h"
#include "master/state/tasks/task_plan.h"

namespace tensorkeep::master {

// What workers do with a built-in model: train it, score records with it, or both.
struct Workload {
  TaskPlan Plan(Mode mode) const {
    const auto records = [](const std::optional<data::Dataset>& data) {
      return data ? static_cast<int64_t>(data->records()) : 0;
    };
    return {mode, schedule, records(training_data), records(evaluation_data)};
  }

  const data::Encoding& encoding() const {
    if (followed_encoding) return *followed_encoding;
    return (training_data ? training_data : evaluation_data).value().encoding();
  }

  // What a slow worker may take to download and unpack the files.
  absl::Duration UnpackingTime() const;

  // The files and byte ranges of a task's records, for a message.
  std::string DescribeRecords(Mode mode, TaskId id) const;

  ModelConfig model;
  Schedule schedule;
  // At least one of the two data sets is there, unless the schedule is endless.
  std::optional<data::Dataset> training_data;    // Cut at the schedule's batch size.
  std::optional<data::Dataset> evaluation_data;  // Cut at kEvaluationBatchSize.
  bool predict = false;                          // Evaluation tasks give scores instead of metrics.
  std::optional<data::Encoding> followed_encoding;  // What an endless schedule starts with.
  bool looks_ahead = false;  // Workers tell the shards of their next minibatches.
};

}  // namespace tensorkeep::master
