#include <algorithm>
#include <filesystem>
#include <numeric>
#include <span>

#include "data/read/record_index.h"
#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;

// Each record's only id is its number, and those from `first_positive` on are positive.
std::string Numbered(int begin, int end, int first_positive = 1) {
  std::string text;
  for (int i = begin; i < end; ++i) absl::StrAppend(&text, i >= first_positive, " ", i, ":1\n");
  return text;
}

std::vector<int64_t> Numbers(const Records& records) {
  std::vector<int64_t> numbers;
  for (const Record& record : records) numbers.push_back(record.ids.at(0));
  return numbers;
}

std::vector<int64_t> UpTo(size_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

using Batches = DataTest;

TEST_F(Batches, AnEpochHasEachRecordOnceHoweverTheFilesAreSplit) {
  constexpr int kRecords = 25'001;  // Enough for blocks of 3, which do not divide a batch.
  dir_.Write("parts/a", Numbered(0, 1));
  dir_.Write("parts/b", Numbered(1, 9002));
  dir_.Write("parts/c", "");
  dir_.Write("parts/d", Numbered(9002, kRecords));
  const auto parts = Dataset::ScanTraining({dir_.path() / "parts"}, {}, 100);
  const auto whole = Dataset::ScanTraining({dir_.Write("whole", Numbered(0, kRecords))}, {}, 100);
  ASSERT_OK(parts);
  EXPECT_EQ(parts->batch_count(), 251);
  EXPECT_EQ(Numbers(Read(parts)), UpTo(kRecords));

  std::vector<int64_t> shuffled = Numbers(Read(parts, 1));
  EXPECT_EQ(shuffled, Numbers(Read(whole, 1)));
  EXPECT_NE(parts->Batch(0, 1).ranges, parts->Batch(0, 2).ranges);
  std::ranges::sort(shuffled);
  EXPECT_EQ(shuffled, UpTo(kRecords));
}

TEST_F(Batches, AFileSortedByLabelGivesMixedMinibatches) {
  const Records records =
      Read(Dataset::ScanTraining({dir_.Write("sorted", Numbered(0, 4096, 2048))}, {}, 128), 1);
  ASSERT_EQ(records.size(), 4096);
  for (size_t first = 0; first < records.size(); first += 128) {
    const auto batch = std::span(records).subspan(first, 128);
    EXPECT_NEAR(static_cast<double>(std::ranges::count(batch, 1, &Record::label)), 64, 24);
  }
}

TEST_F(Batches, PatternsExpandInAStableOrderWithoutRepeatsOrBookkeeping) {
  for (const char* name : {"d/b.txt", "d/a/z", "d/B.txt", "last[1]"}) dir_.Write(name, "1 1:1\n");
  for (const char* name : {"d/_SUCCESS", "d/.b.crc"}) dir_.Write(name, "not data");
  const std::string root = dir_.path();
  ASSERT_OK_AND_ASSIGN(
      const Dataset dataset,
      Dataset::ScanTraining({root + "/d/*.txt", root + "/d", root + "/last[1]"}, {}, 1));
  EXPECT_THAT(dataset.files(), ElementsAre(EndsWith("/B.txt"), EndsWith("/b.txt"), EndsWith("/a/z"),
                                           EndsWith("/last[1]")));
  EXPECT_THAT(Dataset::ScanTraining({root + "/*.csv"}, {}, 1), IsBadInput("no such file"));
  EXPECT_THAT(Dataset::ScanTraining({root + "/d"}, {}, 0), IsBadInput("batch size"));
}

TEST_F(Batches, ReadsMoreFilesThanItKeepsOpen) {
  for (int i = 0; i < 300; ++i) dir_.Write(absl::StrCat(1000 + i), Numbered(2 * i, 2 * i + 2));
  std::vector<int64_t> numbers = Numbers(Read(Dataset::ScanTraining({dir_.path()}, {}, 64), 1));
  std::ranges::sort(numbers);
  EXPECT_EQ(numbers, UpTo(600));
}

TEST_F(Batches, TheScanReportsProgressAndCanBeCancelled) {
  const std::string text = "1 1:1 #" + std::string(700'000, 'x') + "\n";
  const std::string path = dir_.Write("big", text + text + text + text);
  std::vector<uint64_t> done;
  EXPECT_OK(Dataset::ScanTraining({path}, {}, 1, {[&](uint64_t bytes, uint64_t total) {
                                    EXPECT_EQ(total, 4 * text.size());
                                    done.push_back(bytes);
                                    return true;
                                  }}));
  EXPECT_THAT(done, ElementsAre(2 * text.size(), 4 * text.size()));
  EXPECT_THAT(Dataset::ScanTraining({path}, {}, 1, {[](uint64_t, uint64_t) { return false; }}),
              StatusIs(absl::StatusCode::kCancelled, ""));
}

TEST_F(Batches, AFileChangedOrRemovedSinceTheScanIsAnError) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(Numbered(0, 9)));
  ASSERT_OK_AND_ASSIGN(auto reader, BatchReader::Open(dataset.SerializeSource(), {}));
  EXPECT_OK(reader.Read(dataset.Batch(0, {}).ranges));
  dir_.Write("train", Numbered(0, 10));
  EXPECT_THAT(reader.Read(dataset.Batch(0, {}).ranges),
              StatusIs(absl::StatusCode::kFailedPrecondition, "train changed"));
  std::filesystem::remove(dataset.files()[0]);
  EXPECT_THAT(ReadEpoch(dataset), StatusIs(absl::StatusCode::kFailedPrecondition, "cannot open"));
}

TEST_F(Batches, TheReaderSkipsRecordsAndRefusesForeignInput) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(Numbered(0, 9)));
  ASSERT_OK_AND_ASSIGN(auto reader, BatchReader::Open(dataset.SerializeSource(), {}));
  const auto read = [&](ByteRange range) { return reader.Read({&range, 1}); };
  ASSERT_OK_AND_ASSIGN(const auto batch,
                       read({.offset = 6, .length = 30, .skip = 2, .records = 2}));
  EXPECT_THAT(batch.ids, ElementsAre(3, 4));
  EXPECT_THAT(read({.file = 1, .length = 6, .records = 1}), IsBadInput("no range"));
  EXPECT_THAT(read({.offset = 6, .length = UINT64_MAX, .records = 1}), IsBadInput("no range"));
  EXPECT_THAT(BatchReader::Open("[{}]", {}), IsBadInput("damaged"));
  EXPECT_THAT(BatchReader::Open(R"({"version": 3})", {}), IsBadInput("the same build"));
  ASSERT_OK_AND_ASSIGN(const Dataset table, Scan("label,x\n1,a\n"));
  EXPECT_THAT(BatchReader::Open(table.SerializeSource(), {}), IsBadInput("another encoding"));
}

TEST(RecordIndexTest, AFullIndexStaysBoundedAndStillFindsEveryRun) {
  constexpr uint64_t kHeaderBytes = 5;
  constexpr uint64_t kRecordBytes = 10;
  const std::vector<uint64_t> first_of_file = {0, 13, 14, 32, 61};
  RecordIndex index(/*run=*/1, /*max_entries=*/8);
  for (size_t file = 0; file + 1 < first_of_file.size(); ++file) {
    const uint64_t count = first_of_file[file + 1] - first_of_file[file];
    for (uint64_t i = 0; i < count; ++i) index.AddRecord(kHeaderBytes + i * kRecordBytes);
    index.EndFile(kHeaderBytes + count * kRecordBytes);
  }
  EXPECT_LE(index.entries(), 8);
  for (uint64_t first = 0; first < 61; ++first) {
    for (uint64_t count = 1; first + count <= 61; ++count) {
      std::vector<ByteRange> ranges;
      index.Locate(first, count, ranges);
      uint64_t next = first;
      for (const ByteRange& range : ranges) {
        const uint64_t in_file = (range.offset - kHeaderBytes) / kRecordBytes + range.skip;
        ASSERT_EQ(first_of_file[range.file] + in_file, next);
        ASSERT_GE(range.length, (range.skip + range.records) * kRecordBytes);
        ASSERT_LT(range.length, (range.records + 16) * kRecordBytes);
        next += range.records;
        ASSERT_LE(next, first_of_file[range.file + 1]);
      }
      ASSERT_EQ(next, first + count);
    }
  }
}

TEST(RecordIndexTest, LargeDataKeepsOneOffsetARunAndReadsNoMoreForIt) {
  RecordIndex index(/*run=*/8);
  for (uint64_t record = 0; record < 1'000'000; ++record) index.AddRecord(10 * record);
  index.EndFile(10'000'000);
  EXPECT_EQ(index.entries(), 125'000);
  std::vector<ByteRange> ranges;
  index.Locate(800, 8, ranges);
  EXPECT_THAT(ranges, ElementsAre(ByteRange{.offset = 8000, .length = 80, .records = 8}));
}

TEST(PermuteTest, IsAPermutationAtEverySize) {
  for (uint64_t size = 1; size < 140; ++size) {
    std::vector<int64_t> image(size);
    for (uint64_t i = 0; i < size; ++i) image[i] = static_cast<int64_t>(Permute(i, size, 3));
    std::ranges::sort(image);
    ASSERT_EQ(image, UpTo(size));
  }
}

}  // namespace
}  // namespace tensorkeep::data
