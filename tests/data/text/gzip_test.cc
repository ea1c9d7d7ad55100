#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "core/hash.h"
#include "data/read/source.h"
#include "tests/data/data_test.h"
#include "tests/data/text/gzipped.h"
#include "tests/support/resource_cap.h"

namespace tensorkeep::data {
namespace {

std::string Clicks(int rows) {
  std::string text = "click,user_id,price,note\r\n";
  for (int i = 0; i < rows; ++i) {
    absl::StrAppend(&text, i % 2, ",", Mix(i), ",", i, ",\"a\nb", i % 7, "\"\r\n");
  }
  return text;
}

// The block's size is left 0, since nothing here reads it.
std::string BgzipMember(std::string text) {
  std::array<Bytef, 6> extra = {'B', 'C', 2};
  return Gzipped(std::move(text), Z_BEST_SPEED, {.extra = extra.data(), .extra_len = extra.size()});
}

class Gzip : public DataTest {
 protected:
  Gzip() {
    if (const char* const folder = std::getenv("TMPDIR")) usual_folder_ = folder;
    SpoolIn(spool_dir_.path());
  }
  ~Gzip() override {
    usual_folder_ ? setenv("TMPDIR", usual_folder_->c_str(), 1) : unsetenv("TMPDIR");
  }

  static void SpoolIn(const std::filesystem::path& folder) { setenv("TMPDIR", folder.c_str(), 1); }

  // As a worker on another machine gets it.
  static std::string OutOfReach(const Dataset& dataset) {
    DataSource source = DataSource::Parse(dataset.SerializeSource()).value();
    ++source.spool.value().id;
    return source.Serialize();
  }

  ScratchDir spool_dir_;
  std::optional<std::string> usual_folder_;
};

TEST_F(Gzip, GivesThePlainFilesMinibatchesHoweverItWasPacked) {
  const std::string text = Clicks(8000);  // Several pieces, both packed and unpacked.
  ASSERT_OK_AND_ASSIGN(const Dataset plain, Scan(text));
  const Records expected = Read(plain, 1);
  std::string bgzip;
  for (size_t at = 0; at < text.size(); at += 999) bgzip += BgzipMember(text.substr(at, 999));
  std::string name = "clicks.csv";
  for (const std::string& packed : {
           Gzipped(text, Z_DEFAULT_COMPRESSION,
                   {.name = reinterpret_cast<Bytef*>(name.data()), .hcrc = 1}),
           Gzipped("\ufeff" + text, Z_NO_COMPRESSION) + std::string(70'000, '\0'),
           Gzipped(text.substr(0, 256 << 10)) + Gzipped("") + Gzipped(text.substr(256 << 10)),
           bgzip + BgzipMember(""),
       }) {
    ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(packed));
    EXPECT_EQ(dataset.Describe(), "8000 records in 1 file (CSV, header, gzipped)");
    EXPECT_EQ(dataset.fingerprint(), plain.fingerprint());
    EXPECT_EQ(dataset.encoding().Serialize(), plain.encoding().Serialize());
    EXPECT_EQ(Read(dataset, 1), expected);
  }
}

TEST_F(Gzip, ServesEvaluationAndPrediction) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan("0 1:1\n1 2:1\n"));
  EXPECT_EQ(Read(ScanEval(Gzipped("0 1:1\n1 2:1\n"), training)), Read(training));
  const std::string unlabelled = dir_.Write("new", Gzipped("1:1\n"));
  EXPECT_EQ(Read(Dataset::ScanToPredict({unlabelled}, training.encoding(), 1)),
            Records{Read(training).at(0)});
}

TEST_F(Gzip, AWorkerElsewhereUnpacksItsOwnCopyOfFilesOfAnyName) {
  dir_.Write("a.gz", Gzipped("# no records, so the two copies differ\n"));
  dir_.Write("b.txt", Gzipped("1 1:1\n0 2:1\n"));
  dir_.Write("c.gz", "1 3:1\n");
  dir_.Write("d.libsvm.gz", Gzipped("0 4:1"));
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Dataset::ScanTraining({dir_.path()}, {}, 9));
  for (const std::string& source : {dataset.SerializeSource(), OutOfReach(dataset)}) {
    ASSERT_OK_AND_ASSIGN(BatchReader reader, BatchReader::Open(source, dataset.encoding()));
    ASSERT_OK_AND_ASSIGN(const Minibatch batch, reader.Read(dataset.Batch(0, {}).ranges));
    EXPECT_THAT(batch.ids, testing::ElementsAre(1, 2, 3, 4));
    EXPECT_TRUE(std::filesystem::is_empty(spool_dir_.path()));
  }
}

TEST_F(Gzip, AWorkerOnTheSameMachineSharesTheScansCopyAndMayOutliveIt) {
  std::optional<Dataset> dataset = Scan(Gzipped("1 1:1\n0 2:1\n")).value();
  SpoolIn(dir_.path() / "missing");
  EXPECT_THAT(BatchReader::Open(OutOfReach(*dataset), {}),
              StatusIs(absl::StatusCode::kResourceExhausted, "set TMPDIR"));
  ASSERT_OK_AND_ASSIGN(BatchReader reader, BatchReader::Open(dataset->SerializeSource(), {}));
  const BatchRanges batch = dataset->Batch(0, {});
  dataset.reset();
  EXPECT_OK(reader.Read(batch.ranges));
}

TEST_F(Gzip, AFileCutAnywhereIsRefused) {
  const std::string first = Gzipped(Clicks(4));
  const std::string packed = first + Gzipped("1,2,3,c\n");
  for (size_t size = 0; size < packed.size(); ++size) {
    if (size == first.size()) continue;  // That is a whole gzip file.
    EXPECT_THAT(Dataset::ScanTraining({dir_.Write("a.gz", packed.substr(0, size))}, {}, 1),
                IsBadInput(absl::StrCat("a.gz: the gzip data is cut short at byte ", size, ";")));
  }
  EXPECT_THAT(Scan(BgzipMember(Clicks(4))), IsBadInput("cut short"));
}

TEST_F(Gzip, NoDamagedByteChangesTheRecordsSilently) {
  const std::string packed = Gzipped(Clicks(9));
  const uint64_t fingerprint = Scan(packed).value().fingerprint();
  for (size_t at = 2; at < packed.size(); ++at) {
    std::string damaged = packed;
    damaged[at] ^= 0x10;
    const absl::StatusOr<Dataset> dataset = Scan(damaged);
    if (dataset.ok()) {  // The header's time, say.
      EXPECT_EQ(dataset->fingerprint(), fingerprint) << at;
    } else {
      EXPECT_THAT(dataset, IsBadInput("train: the gzip data is")) << at;
    }
  }
}

TEST_F(Gzip, WhatIsAfterOrInsideItIsRefusedWithItsPlace) {
  const std::string packed = Gzipped(Clicks(4));
  EXPECT_THAT(Scan(packed + "1,2,3,c\n"), IsBadInput(absl::StrCat("after byte ", packed.size(),
                                                                  " the file is no longer gzip")));
  EXPECT_THAT(Scan(Gzipped("1 1:1\n0 x\n1 1:1\n")), IsBadInput("train, line 2: 'x'"));
  EXPECT_THAT(Scan(packed + packed), IsBadInput("train, line 10: the header again"));
  EXPECT_THAT(Scan(Gzipped(packed)), IsBadInput("gzipped twice"));
  EXPECT_THAT(Scan(Gzipped(std::string(257, '\0') + "ustar  " + std::string(248, '\0'))),
              IsBadInput("tar archive"));
}

TEST_F(Gzip, AFileThatChangesIsAnErrorAtAnyStage) {
  const std::string packed = Gzipped(Clicks(4));
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(packed));
  const auto changed = StatusIs(absl::StatusCode::kFailedPrecondition, "train changed");
  const auto append = [&](uint64_t, uint64_t) {
    return !dir_.Write("train", packed + "x").empty();
  };
  EXPECT_THAT(Dataset::ScanTraining(dataset.files(), {}, 1, {append}), changed);
  EXPECT_THAT(ReadEpoch(dataset), changed);
  EXPECT_THAT(BatchReader::Open(OutOfReach(dataset), dataset.encoding()), changed);
}

TEST_F(Gzip, ProgressRisesToTheFilesSizeAndCanCancelTheUnpacking) {
  const std::string packed = Gzipped(Clicks(40'000));
  const std::string path = dir_.Write("big", packed);
  std::vector<uint64_t> done;
  ASSERT_OK(Dataset::ScanTraining({path}, {}, 1, {[&](uint64_t bytes, uint64_t total) {
                                    EXPECT_EQ(total, packed.size());
                                    done.push_back(bytes);
                                    return true;
                                  }}));
  EXPECT_TRUE(std::ranges::is_sorted(done));
  EXPECT_LT(done.at(0), packed.size() / 4);
  EXPECT_EQ(done.back(), packed.size());
  EXPECT_THAT(Dataset::ScanTraining({path}, {}, 1, {[](uint64_t, uint64_t) { return false; }}),
              StatusIs(absl::StatusCode::kCancelled, ""));
}

TEST_F(Gzip, AFailedWriteSaysWhereToMakeRoom) {
  const std::string path = dir_.Write("big", Gzipped(Clicks(1000)));
  const auto usual_handler = std::signal(SIGXFSZ, SIG_IGN);
  const absl::Status status = [&] {
    const ResourceCap cap(RLIMIT_FSIZE, 10'000);
    return Dataset::ScanTraining({path}, {}, 1).status();
  }();
  std::signal(SIGXFSZ, usual_handler);
  EXPECT_THAT(status, StatusIs(absl::StatusCode::kResourceExhausted,
                               "big: cannot unpack to " + spool_dir_.path().string()));
}

}  // namespace
}  // namespace tensorkeep::data
