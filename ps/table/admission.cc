#include "ps/table/admission.h"

#include <utility>
#include <vector>

#include "checkpoint/blocks/block.h"
#include "core/floats.h"

namespace tensorkeep::ps {

TensorSpec CountersSpec(const TensorSpec& table) {
  TensorSpec spec =
      TensorSpec::Table(checkpoint::CountersName(table.name), 1, {.kind = OptimizerKind::kSgd});
  spec.retention = {.evict_after = table.retention.evict_after,
                    .max_rows = table.retention.max_counters};
  return spec;
}

BlockBatch Admit(const Table& table, Table& counters, const BlockBatch& gradients) {
  const std::vector<int64_t> absent = table.Absent(gradients.ids);
  std::vector<float> counts(absent.size());
  counters.Read(absent, counts);

  const auto needed = static_cast<float>(table.spec().retention.admit_after);
  std::vector<int64_t> admitted;
  std::vector<int64_t> waiting;  // In the order of the batch.
  std::vector<float> new_counts;
  for (size_t i = 0; i < absent.size(); ++i) {
    if (counts[i] + 1 >= needed) {
      admitted.push_back(absent[i]);
    } else {
      waiting.push_back(absent[i]);
      new_counts.push_back(counts[i] + 1);
    }
  }
  counters.Delete(admitted);
  if (waiting.empty()) return gradients;
  counters.Assign({waiting, base::Bytes::Own(std::move(new_counts))});

  const size_t width = table.layout().width();
  std::vector<int64_t> kept;
  FloatBuffer values((gradients.ids.size() - waiting.size()) * width);
  base::BytesReader reader(gradients.values);
  auto next_waiting = waiting.begin();
  for (const int64_t id : gradients.ids) {
    if (next_waiting != waiting.end() && *next_waiting == id) {
      ++next_waiting;
      reader.Skip(width * sizeof(float));
    } else {
      reader.Read(values.data() + (kept.size() * width), width * sizeof(float));
      kept.push_back(id);
    }
  }
  return {std::move(kept), std::move(values).Share()};
}

}  // namespace tensorkeep::ps
