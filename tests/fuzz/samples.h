#pragma once

#include <vector>

#include "checkpoint/log_record.h"
#include "checkpoint/manifest.h"
#include "core/stage.h"

// Small values with most of their fields set, which several targets write their seeds from.
namespace tensorkeep::fuzz {

// Every optimizer, initializer and precision.
std::vector<TensorSpec> SampleSpecs();
std::vector<Operation> SampleOperations();
// One of each kind.
std::vector<LogRecord> SampleRecords();
ShardReport SampleReport(int32_t shard);
StageSpec SampleStage();
Sums SampleSums();

}  // namespace tensorkeep::fuzz
