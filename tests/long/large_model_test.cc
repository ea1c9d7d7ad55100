// Takes about 16 GiB of memory and 14 GiB of disk.
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "checkpoint/tools/export.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep {
namespace {

constexpr size_t kElements = (size_t{1} << 29) + 1001;  // Over 2 GiB.
constexpr size_t kWidth = 1024;
constexpr size_t kBatchRows = 10'000;
constexpr size_t kRows = 106 * kBatchRows;  // Over 4 GiB.

// Exact in a float, and different at positions that are a power of two apart.
float ValueAt(size_t position) { return static_cast<float>(position % 16'777'213); }

std::vector<float> Values(size_t first, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = ValueAt(first + i);
  return values;
}

void Fill(Client& client) {
  ASSERT_OK(client.Declare(TensorSpec::Dense("dense", {kElements}, {}), Values(0, kElements)));
  ASSERT_OK_AND_ASSIGN(const Tensor table, client.Declare(TensorSpec::Table("table", kWidth, {})));
  std::vector<int64_t> ids(kBatchRows);
  for (size_t first = 0; first < kRows; first += kBatchRows) {
    std::iota(ids.begin(), ids.end(), first);
    ASSERT_OK(
        client.Push(Update().Assign(table, ids, Values(first * kWidth, kBatchRows * kWidth))));
  }
}

void ExpectWhole(Client& client, ReadAt at) {
  size_t right = 0;
  ASSERT_OK(client.GetModel(at, [&](const ModelChunk& chunk) {
    for (size_t i = 0; i < chunk.values.size(); ++i) {
      const size_t position = chunk.spec.is_table()
                                  ? (chunk.ids[i / kWidth] * kWidth) + (i % kWidth)
                                  : chunk.offset + i;
      right += chunk.values[i] == ValueAt(position) ? 1 : 0;
    }
    return absl::OkStatus();
  }));
  EXPECT_EQ(right, kElements + (kRows * kWidth));
}

float LastExported(const std::filesystem::path& path, const std::string& name, size_t count) {
  std::ifstream file(path, std::ios::binary);
  int64_t header_size = 0;
  file.read(reinterpret_cast<char*>(&header_size), sizeof header_size);
  std::string header(header_size, ' ');
  file.read(header.data(), header_size);
  const std::vector<int64_t> offsets = nlohmann::json::parse(header).at(name).at("data_offsets");
  EXPECT_EQ(offsets.at(1) - offsets.at(0), count * sizeof(float));
  float last = 0;
  file.seekg(offsets[1] - 4, std::ios::cur).read(reinterpret_cast<char*>(&last), sizeof last);
  return last;
}

TEST(LargeModel, ADenseTensorOver2GiBAndATableOver4GiBMakeTheRoundTrip) {
  const ScratchDir dir;
  Version version = 0;
  {
    const TestCluster cluster(Mode::kAsync, 1, 1, {.job_dir = dir.path()});
    const auto client = cluster.Connect();
    ASSERT_NO_FATAL_FAILURE(Fill(*client));
    ASSERT_OK_AND_ASSIGN(version, client->Checkpoint());
    ExpectWhole(*client, ReadAt::Fixed(version));
  }
  {
    const TestCluster cluster(Mode::kAsync, 2, 1,
                              {.restore = {{.job_dir = dir.path(), .version = version}}});
    ExpectWhole(*cluster.Connect(), ReadAt::Minimum(version));
  }

  const auto output = dir.path() / "model.safetensors";
  ASSERT_OK(checkpoint::ExportCheckpoint(checkpoint::CheckpointStore(dir.path()), version,
                                         {.output = output}));
  EXPECT_EQ(LastExported(output, "dense", kElements), ValueAt(kElements - 1));
  EXPECT_EQ(LastExported(output, "table/weight", kRows * kWidth), ValueAt((kRows * kWidth) - 1));
}

}  // namespace
}  // namespace tensorkeep
