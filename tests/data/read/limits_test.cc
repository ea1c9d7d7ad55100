#include <unistd.h>

#include <ctime>
#include <fstream>

#include "data/read/format.h"
#include "tests/data/data_test.h"
#include "tests/data/text/gzipped.h"
#include "tests/support/resource_cap.h"
#include "tests/support/sanitized.h"

namespace tensorkeep::data {
namespace {

std::string Repeated(std::string_view text, size_t count) {
  std::string all;
  all.reserve(text.size() * count);
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

class Limits : public DataTest {
 protected:
  void Cap(size_t mebibytes) { cap_.emplace(mebibytes); }

  std::optional<MemoryAndTimeCap> cap_;
};

TEST_F(Limits, BytesOfARecord) {
  const auto table = [](size_t bytes) {
    return "label,text\r\n0,a\r\n1," + std::string(bytes - 2, 'x') + "\r\n0,b\r\n";
  };
  Cap(160);
  EXPECT_EQ(Read(Scan(table(kMaxRecordBytes))).size(), 3);
  EXPECT_EQ(Read(Scan(Gzipped(table(kMaxRecordBytes)))).size(), 3);
  const auto refused = IsBadInput("train, line 3: the record is longer than 8 MiB");
  EXPECT_THAT(Scan(table(kMaxRecordBytes + 1)), refused);
  EXPECT_THAT(Scan(Gzipped(table(kMaxRecordBytes + 1))), refused);
}

TEST_F(Limits, BytesOfAQuotedCell) {
  const auto table = [](size_t bytes) {
    return "label,text\n0,a\n1,\"" + Repeated("abc\n", bytes / 4 - 1) +
           std::string(bytes % 4, 'x') + "\"\n";
  };
  Cap(160);
  EXPECT_EQ(Read(Scan(table(kMaxRecordBytes))).size(), 2);
  EXPECT_THAT(Scan(table(kMaxRecordBytes + 1)), IsBadInput("line 3: the record is longer"));
}

TEST_F(Limits, AQuoteThatNeverClosesDoesNotLoadTheRestOfTheFile) {
  const std::string path =
      dir_.Write("train", "label,text\n0,a\n1,\"b\n" + Repeated("0,an ordinary row\n", 4'000'000));
  Cap(48);
  EXPECT_THAT(Dataset::ScanTraining({path}, {}, 1),
              IsBadInput("line 3: a quoted cell is still open after 8 MiB"));
}

TEST_F(Limits, Columns) {
  // Rows that differ only at their ends are the slowest to tell from a header.
  const auto table = [](size_t columns) {
    std::string text;
    for (int row = 0; row < 32; ++row) {
      absl::StrAppend(&text, Repeated("a,", columns - 1), row == 0 ? 0 : 1, "\n");
    }
    return text;
  };
  Cap(128);
  const DataOptions options = {.label = absl::StrCat(kMaxColumns)};
  EXPECT_EQ(Read(Scan(table(kMaxColumns), options)).at(31).ids.size(), kMaxColumns - 1);
  EXPECT_THAT(Scan(table(kMaxColumns + 1), options), IsBadInput("line 1: more than 16384 cells"));
  EXPECT_THAT(Scan("label,x\n0,a\n1" + Repeated(",a", kMaxRecordBytes / 2 - 1)),
              IsBadInput("line 3: more than 16384 cells"));
}

TEST_F(Limits, FeaturesOfARecord) {
  const auto line = [](size_t features) { return "0\n1" + Repeated(" 7:1", features); };
  Cap(64);
  EXPECT_EQ(Read(Scan(line(kMaxFeaturesPerRecord))).at(1).ids.size(), kMaxFeaturesPerRecord);
  EXPECT_THAT(Scan(line(kMaxFeaturesPerRecord + 1)),
              IsBadInput("line 2: the record has more than 262144 features"));
}

TEST_F(Limits, FieldsOfLibffm) {
  Cap(16);
  EXPECT_EQ(Scan("1 4095:1:1\n").value().encoding().field_count(), kMaxFields);
  EXPECT_THAT(Scan("1 4096:1:1\n"), IsBadInput("from 0 to at most 4095"));
}

TEST_F(Limits, FeaturesOfAMinibatch) {
  if (kSanitized) GTEST_SKIP() << "a minibatch of 1 GiB is too slow here";
  Cap(3072);
  const std::string lines = "0" + Repeated(" 7:1", kMaxFeaturesPerRecord) + "\n1 7:1\n";
  ASSERT_OK_AND_ASSIGN(const Dataset dataset,
                       Dataset::ScanTraining({dir_.Write("a", lines)}, {}, 1));
  ASSERT_OK_AND_ASSIGN(BatchReader reader, BatchReader::Open(dataset.SerializeSource(), {}));
  // 256 long records reach the limit, and one feature more passes it.
  std::vector ranges(kMaxFeaturesPerBatch / kMaxFeaturesPerRecord, dataset.Batch(0, {}).ranges[0]);
  ranges.resize(300, dataset.Batch(1, {}).ranges[0]);
  EXPECT_THAT(reader.Read(ranges),
              StatusIs(absl::StatusCode::kResourceExhausted, "the first 257 records"));
}

TEST_F(Limits, TheListOfFiles) {
  // Each of these bytes takes five in the list, so that few files fill it.
  const std::string folder = Repeated(std::string(250, '\xff') + "/", 14);
  std::vector<std::string> paths;
  const auto scan = [&](size_t files) {
    while (paths.size() < files) {
      paths.push_back(dir_.Write(absl::StrCat(folder, 1000 + paths.size()), "1 1:1\n"));
    }
    return Dataset::ScanTraining(paths, {}, 1);
  };
  Cap(160);
  const size_t one = scan(1).value().SerializeSource().size();
  const size_t each = scan(2).value().SerializeSource().size() - one;
  const size_t most = 1 + (kMaxSourceBytes - one) / each;
  EXPECT_OK(scan(most));
  EXPECT_THAT(scan(most + 1), IsBadInput("more than 20 MiB to list"));
}

TEST_F(Limits, AGzipBombOfOneLineStopsEarly) {
  const std::string path =
      dir_.Write("bomb", Repeated(Gzipped(std::string(1 << 20, '\0'), 9), 10'000));
  Cap(16);
  EXPECT_THAT(Dataset::ScanTraining({path}, {}, 1),
              IsBadInput("at byte 8388608 of its text a line is longer than 8 MiB"));
}

TEST_F(Limits, GzipTextNeedNotFitInMemory) {
  const std::string member = Gzipped(Repeated("1 1:1 #" + std::string(4088, 'x') + "\n", 256));
  const std::string path = dir_.Write("big", Repeated(member, 48));
  Cap(16);
  EXPECT_EQ(Read(Dataset::ScanTraining({path}, {}, 256), 1).size(), 48 * 256);
}

}  // namespace
}  // namespace tensorkeep::data
