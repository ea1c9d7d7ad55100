#include <absl/strings/str_cat.h>

#include "data/score_writer.h"
#include "tests/data/data_test.h"
#include "tests/support/process.h"

namespace tensorkeep::data {
namespace {

using ::testing::SizeIs;

// Twelve rows, in which $L is the label, $U a user, $P a price and $C a city.
std::string Rows(std::string_view pattern) {
  std::string text;
  for (int i = 0; i < 12; ++i) {
    for (size_t at = 0; at < pattern.size(); ++at) {
      const char field = pattern[at] == '$' ? pattern[++at] : '\0';
      if (field == '\0') text += pattern[at];
      if (field == 'L') absl::StrAppend(&text, i % 2);
      if (field == 'U') absl::StrAppend(&text, "user", i);
      if (field == 'P') absl::StrAppend(&text, 10 + i);
      if (field == 'C') absl::StrAppend(&text, "city", i);
    }
    text += '\n';
  }
  return text;
}

class PredictionTest : public DataTest {
 protected:
  void Train(const std::string& content, const DataOptions& options = {}) {
    ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(content, options));
    encoding_ = training.encoding();
    expected_ = Read(training);
    for (Record& record : expected_) record.label = 0;
  }

  absl::StatusOr<Dataset> Predict(const std::string& content) {
    return Dataset::ScanToPredict({dir_.Write("new", content)}, encoding_, kBatchSize);
  }

  Encoding encoding_;
  Records expected_;
};

TEST_F(PredictionTest, TheLabelMayBeAbsentEmptyOrAnything) {
  Train("user,label,price\n" + Rows("$U,$L,$P"));
  for (const std::string& content :
       {"user,label,price\n" + Rows("$U,$L,$P"), "user,label,price\n" + Rows("$U,,$P"),
        "user,label,price\n" + Rows("$U,$C,$P"), "user,price\n" + Rows("$U,$P"),
        "price;extra;user\n" + Rows("$P;$C;$U"), Rows("$U,$P"), Rows("$U,?,$P"),
        Rows("$U,$P,$P")}) {
    EXPECT_EQ(Read(Predict(content)), expected_) << content;
  }
}

TEST_F(PredictionTest, ALastLabelMayBeCutOffOrEmpty) {
  Train(Rows("$U,$P,$L"), {.label = "3"});
  EXPECT_EQ(Read(Predict(Rows("$U,$P"))), expected_);
  EXPECT_EQ(Read(Predict(Rows("$U,$P,"))), expected_);
}

TEST_F(PredictionTest, AFileOfWordsHasAHeaderOnlyIfItNamesTheFeatures) {
  Train("label,user,city\n" + Rows("$L,$U,$C"));
  EXPECT_EQ(Read(Predict("city,user\ncity0,user0\n")), Records{expected_[0]});
  EXPECT_THAT(Predict("user,town\nuser0,city0\n"),
              IsBadInput("'city' of the training data is missing"));

  Train(Rows("$L,$U,$C"), {.label = "1"});
  EXPECT_EQ(Read(Predict(Rows("$U,$C"))), expected_);
  EXPECT_THAT(Read(Predict("alone,\n" + Rows("$U,$C"))), SizeIs(13));
}

TEST_F(PredictionTest, EmptyRowsAndTotalsGetNoScore) {
  Train("label,user,price\n" + Rows("$L,$U,$P"));
  EXPECT_EQ(Read(Predict("user,price\n,\n" + Rows("$U,$P") + ",\n\n,\n")), expected_);
  for (const char* total : {"Total,,186", "TOTAL:,6,186", ",Grand Total,186", "Sum"}) {
    EXPECT_EQ(Read(Predict("user,label,price\n" + Rows("$U,$L,$P") + total)), expected_) << total;
  }
  EXPECT_THAT(Predict("user,price\n" + Rows("$U,$P") + "Subtotal,186\nuser0,10\n"),
              IsBadInput("line 14: 'Subtotal,186' looks like a total"));
}

TEST_F(PredictionTest, ATitleMayBePaddedWithSeparators) {
  Train(Rows("$L,$U,$P"), {.label = "1"});
  EXPECT_EQ(Read(Predict("Report,,\n" + Rows("$L,$U,$P"))), expected_);
  EXPECT_EQ(Read(Predict("Report,\n,\n" + Rows("$U,$P"))), expected_);
}

TEST_F(PredictionTest, ARecordOfACategoryNamedTotalIsScored) {
  Train("label,user,price\n" + Rows("$L,$U,$P"));
  EXPECT_THAT(Read(Predict("user,price\n" + Rows("$U,$P") + "Total,12\n")), SizeIs(13));
  for (const char* last : {"Mean Girls,900\n", "Average,900\nuser0,10\nAverage,5\n"}) {
    EXPECT_THAT(Read(Predict("user,price\n" + Rows("$U,$P") + last)),
                SizeIs(12 + std::ranges::count(std::string_view(last), '\n')));
  }
  EXPECT_THAT(Read(Predict("user,price\nAverage,5\n")), SizeIs(1));
}

TEST_F(PredictionTest, WhateverStandsInALabelsPlaceIsNoFeatureAndNoTitle) {
  Train("1 3:1\n0 4:1 7:0.5\n1 9:1\n");
  for (const std::string first : {"10023A", "52e6b438-f2a7", "user:7", "1,2", "12:30:45", "a|b"}) {
    EXPECT_EQ(Read(Predict(first + " 3:1\n17 4:1 7:0.5\n18 9:1\n")), expected_) << first;
  }
  EXPECT_THAT(Predict("1:0.5 3:1\n0 4:1\n"), IsBadInput("'1:0.5' stands where other lines have"));
}

TEST_F(PredictionTest, ColumnsThatCouldBeShiftedAreRefused) {
  Train(Rows("$L,$U,$C,$C"), {.label = "1"});
  EXPECT_THAT(Predict(Rows("$L,$U,$C")), IsBadInput("column 1 looks like the label"));
  EXPECT_THAT(Predict(Rows("$U,$C,$C,")), IsBadInput("column 1 may be the label or a feature"));
  EXPECT_THAT(Predict(Rows("$U,$C")), IsBadInput("or 3 without the label"));
  EXPECT_THAT(Predict(Rows("$U,$C,$C") + "1,a,b,c\n"), IsBadInput("expected 3 cells but found 4"));
  EXPECT_THAT(Read(Predict(Rows("$L,$U,$C,"))), SizeIs(12));
}

TEST_F(PredictionTest, ClosingSeparatorsAreReadAsInTraining) {
  Train(Rows("$L,$U,$P,"), {.label = "1"});
  for (const char* pattern : {"$U,$P,", "$U,$P", "$L,$U,$P", ",$U,$P,"}) {
    EXPECT_EQ(Read(Predict(Rows(pattern))), expected_) << pattern;
  }
}

TEST_F(PredictionTest, SparseRecordsNeedNoLabel) {
  Train("1 3:1\n0 4:1 7:0.5\n1 9:1\n");
  for (const char* content :
       {"3:1\n4:1 7:0.5\n9:1\n\n", "? 3:1\n? 4:1 7:0.5\n? 9:1\n", " 3:1\n5 4:1 7:0.5\n\n2 9:1\n",
        "Title\nqid:1 3:1\n# note\n 4:1 7:0.5\n9:1"}) {
    EXPECT_EQ(Read(Predict(content)), expected_) << content;
  }
  EXPECT_THAT(Predict("3:1\n\n9:1\n"), IsBadInput("a blank line"));
  EXPECT_THAT(Predict("\n9:1\n"), IsBadInput("a blank line"));

  Train("1 0:3:1\n0 0:4:1 1:7:0.5\n");
  EXPECT_EQ(Read(Predict("0:3:1\n0:4:1 1:7:0.5\n")), expected_);
}

TEST_F(PredictionTest, TheFingerprintFollowsTheRecordsAndNotTheFiles) {
  const auto fingerprint = [&](const std::vector<std::string>& contents) {
    const ScratchDir folder;
    for (size_t i = 0; i < contents.size(); ++i) folder.Write(absl::StrCat(i), contents[i]);
    return Dataset::ScanTraining({folder.path()}, {}, kBatchSize).value().fingerprint();
  };
  const uint64_t usual = fingerprint({"label,a,b\n1,2,3\n0,4,5\n"});
  EXPECT_EQ(fingerprint({"label,a,b\r\n1,2,3\r\n", "label,a,b\n0,4,5"}), usual);
  EXPECT_NE(fingerprint({"label,a,b\n1,2,3\n0,4,6\n"}), usual);
  EXPECT_NE(fingerprint({"label,a,b\n0,4,5\n1,2,3\n"}), usual);
  EXPECT_NE(fingerprint({"label,a,b\n1,2,3\n", "label,b,a\n0,4,5\n"}), usual);
}

using Scores = std::vector<float>;

TEST(ScoreWriterTest, WritesInInputOrderAndOnlyOnSuccess) {
  const ScratchDir dir;
  const std::string path = dir.Write("scores", "old");
  ASSERT_OK_AND_ASSIGN(const auto writer, ScoreWriter::Open(path, 5));
  EXPECT_OK(writer->Add(3, Scores{-4, 1e-9F}));
  EXPECT_OK(writer->Add(3, Scores{7, 7}));
  EXPECT_OK(writer->Add(0, Scores{0.1F, 0.25F}));
  EXPECT_OK(writer->Add(0, Scores{7, 7}));
  EXPECT_THAT(writer->Add(4, Scores{7, 7}), IsBadInput("do not fit"));
  EXPECT_THAT(writer->Finish(), StatusIs(absl::StatusCode::kFailedPrecondition, "record 3 of 5"));
  EXPECT_OK(writer->Add(2, Scores{3}));
  EXPECT_EQ(FileContent(path), "old");
  EXPECT_OK(writer->Finish());
  EXPECT_EQ(FileContent(path), "0.1\n0.25\n3\n-4\n1e-09\n");
}

TEST(ScoreWriterTest, AnUnfinishedFileIsRemoved) {
  const ScratchDir dir;
  EXPECT_OK(ScoreWriter::Open(dir.path() / "scores", 2).value()->Add(0, Scores{1}));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(ScoreWriterTest, RefusesAPathThatCannotBeWritten) {
  const ScratchDir dir;
  EXPECT_THAT(ScoreWriter::Open(dir.path(), 1), IsBadInput("Is a directory"));
  EXPECT_THAT(ScoreWriter::Open(dir.path() / "no/scores", 1), IsBadInput("no/scores"));
}

TEST(ScoreWriterTest, ReportsAFullDisk) {
  ASSERT_OK_AND_ASSIGN(const auto writer, ScoreWriter::Open("/dev/full", 1));
  const auto is_full = StatusIs(absl::StatusCode::kResourceExhausted, "/dev/full");
  EXPECT_THAT(writer->Add(0, Scores{1}), is_full);
  EXPECT_THAT(writer->Finish(), is_full);
}

}  // namespace
}  // namespace tensorkeep::data
