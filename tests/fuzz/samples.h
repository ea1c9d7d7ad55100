#pragma once

#include <vector>

#include "checkpoint/log/record.h"
#include "checkpoint/store/manifest.h"
#include "core/stage.h"

// Small values with most of their fields set, which several targets write their seeds from.
namespace tensorkeep::fuzz {

// Every optimizer, initializer and precision.
std::vector<TensorSpec> SampleSpecs();
std::vector<Operation> SampleOperations();
// One of each kind.
std::vector<checkpoint::LogRecord> SampleRecords();
checkpoint::ShardReport SampleReport(int32_t shard);
StageSpec SampleStage();
Sums SampleSums();

}  // namespace tensorkeep::fuzz
