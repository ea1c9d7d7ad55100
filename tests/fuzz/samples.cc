#include "tests/fuzz/samples.h"

#include <array>

#include "core/push_id.h"

namespace tensorkeep::fuzz {

std::vector<TensorSpec> SampleSpecs() {
  const std::array initializers = {InitializerSpec::Zeros(), InitializerSpec::Constant(0.5),
                                   InitializerSpec::Uniform(-1, 1), InitializerSpec::Normal(0, 2)};
  std::vector<TensorSpec> specs;
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    const size_t i = specs.size();
    const std::string name = absl::StrCat("tensor", i);
    if (i % 2 == 0) {
      specs.push_back(TensorSpec::Dense(name, {2, 3}, DefaultOptimizer(kind), initializers[i % 4]));
    } else {
      specs.push_back(TensorSpec::Table(name, 4, DefaultOptimizer(kind), initializers[i % 4]));
      specs.back().storage = static_cast<Precision>(i % 3);
      if (i == 1) specs.back().retention = {2, 10, 2048, 4096};
    }
  }
  return specs;
}

std::vector<Operation> SampleOperations() {
  const base::Bytes ids = base::Bytes::Own(std::vector<int64_t>{7, -1});
  return {{.tensor = "users",
           .ids = ids,
           .values = base::Bytes::Own(std::vector<uint16_t>{0x3f80, 0x4000}),
           .learning_rate = 0.5,
           .precision = Precision::kBfloat16,
           .scale = 0.25,
           .bag_sizes = {2}},
          {.kind = OperationKind::kAssign,
           .tensor = "bias",
           .ids = ids,
           .values = base::Bytes::Own(std::vector<float>{1, 2})},
          {.kind = OperationKind::kDelete, .tensor = "users", .ids = ids}};
}

std::vector<checkpoint::LogRecord> SampleRecords() {
  return {checkpoint::TensorDeclared{SampleSpecs()[1], 11, true},
          checkpoint::ValuesUploaded{11, {SampleOperations()[1]}},
          checkpoint::StreamOpened{5},
          Push{.id = StreamPosition{5, 1}, .read_version = 2, .operations = SampleOperations()},
          Push{.id = StepSlot{3, 1, 4, 256}},
          checkpoint::StreamSealed{5},
          checkpoint::StreamClosed{5, {1, {"users"}}},
          checkpoint::RatesOpen{{"bias", "users"}},
          checkpoint::TableDropped{"users", 1}};
}

checkpoint::ShardReport SampleReport(int32_t shard) {
  checkpoint::ShardReport report = {
      .shard = shard,
      .version = 20,
      .files = {.files = {{"000008.sst", 1083, 77}}, .written_bytes = 1083, .log_segment = 2},
      .streams = {.open = {{9, StreamMark{3, {"tensor3"}}}}, .closed = {{1, 4}, {6, 6}}},
      .generations = {{"old", 2}}};
  const std::vector<TensorSpec> specs = SampleSpecs();
  report.tensors.push_back({specs[2], 20, 6, shard == 0 ? 1 : 0});  // Dense, with one slice.
  report.tensors.push_back({specs[3], 20, 4, 100});
  return report;
}

StageSpec SampleStage() {
  return {.records = 1000,
          .batch_size = 32,
          .epochs = 2,
          .batches_per_step = 4,
          .batches_per_task = 1,
          .shuffle = "records",
          .all_reduce = true,
          .first_version = 10};
}

Sums SampleSums() { return {{"hits", Sum{{2, 1}, {0.5, 3}}}, {"loss", Sum{{}, {7}}}}; }

}  // namespace tensorkeep::fuzz
