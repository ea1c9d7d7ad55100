#include <absl/strings/str_replace.h>

#include "core/cluster.h"
#include "core/push_id.h"
#include "master/resume/resume_plan.h"
#include "master/resume/start.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// Format 1, as it is on users' disks. Never change it: every later build has to read it.
constexpr const char* kGoldenRecord =
    R"({"format_version":1,"run":2,"first_version":"40","last_version":"100","served":true,)"
    R"("mode":"async","staleness_modulation":true,"seed":"18446744073709551615","model":{"kind":)"
    R"("deepfm","objective":"binary","dim":4,"hidden":[8,2],"optimizer":"adam",)"
    R"("learning_rate":0.1,"weight_decay":1e-05},"batch_size":16,"batches_per_step":4,"epochs":3,)"
    R"("label":"clicked","ignore":["time"],"categorical":["user","7"],"init_from":"/jobs/base",)"
    R"("training_data":{"files":["/data/a\\377.svm"],"records":"320","fingerprint":"77"},)"
    R"("evaluation_data":{"files":["/job/test.csv"],"synthetic":true,"records":"9",)"
    R"("fingerprint":"78"},"encoding":"{\"columns\":[],\"field_count\":1,\"format\":\"LIBSVM\",)"
    R"(\"has_header\":false,\"label\":{\"negative\":\"0\",\"positive\":\"1\",)"
    R"(\"positive_share\":0.25},\"mean_features_per_record\":2.0,\"scalings\":[],\"version\":1}"})";

TEST(JobRecordTest, FormatOneReadsAndWritesAsItAlwaysHas) {
  ASSERT_OK_AND_ASSIGN(const JobRecord record, DecodeJobRecord(kGoldenRecord));
  const Schedule schedule = record.schedule();
  EXPECT_THAT(std::tuple(schedule.batch_size, schedule.batches_per_step, schedule.epochs,
                         schedule.seed, schedule.run, schedule.first_version),
              FieldsAre(16, 4, 3, UINT64_MAX, 2, 40));
  EXPECT_THAT(record.training_data,
              FieldsAre(ElementsAre("/data/a\xff.svm"), false, 320, 77, false));
  EXPECT_THAT(
      record.settings.model,
      FieldsAre(ModelKind::kDeepFm, Objective::kBinary, 4, ElementsAre(8, 2), OptimizerKind::kAdam,
                0.1, 1e-5, Precision::kFloat32, Precision::kFloat32, Retention()));
  EXPECT_EQ(EncodeJobRecord(record).value(), kGoldenRecord);
}

TEST(JobRecordTest, KeepsThePrecisions) {
  ASSERT_OK_AND_ASSIGN(JobRecord record, DecodeJobRecord(kGoldenRecord));
  record.settings.model.storage = Precision::kBfloat16;
  record.settings.model.transfer = Precision::kFloat16;
  EXPECT_EQ(DecodeJobRecord(EncodeJobRecord(record).value()).value().settings.model,
            record.settings.model);
}

TEST(JobRecordTest, NewerFormatAndDamageAreRefused) {
  const auto with = [](const char* old_text, const char* new_text) {
    return DecodeJobRecord(absl::StrReplaceAll(kGoldenRecord, {{old_text, new_text}}));
  };
  EXPECT_THAT(with(R"("format_version":1)", R"("format_version":2,"more":[])"),
              StatusIs(StatusCode::kFailedPrecondition, "format 2"));
  for (const auto& [old_text, new_text] :
       {std::pair("}", ""), std::pair("async", "eager"), std::pair(":16", ":0"),
        std::pair(R"("run":2)", R"("run":0)"), std::pair("LIBSVM", "XML")}) {
    EXPECT_THAT(with(old_text, new_text), StatusIs(StatusCode::kDataLoss, "damaged")) << old_text;
  }
}

class ResumptionTest : public ::testing::Test {
 protected:
  // Run 1 goes from version 0 to 100, and has finished.
  ResumptionTest() {
    stored_.record = {
        .last_version = 100, .settings = WithDefaults(given_).value(), .training_data = monday_};
    stored_.manifest.version = 100;
  }

  absl::StatusOr<Start> Decide(const job::Run& request, const DataIdentity& data) const {
    TK_ASSIGN_OR_RETURN(const RunSettings settings, SettingsFor(request, stored_));
    return DecideStart(request, settings, data, stored_);
  }

  std::string Refusal(const job::Run& request, const DataIdentity& data) const {
    return std::string(Decide(request, data).status().message());
  }

  const job::GivenSettings given_ = {
      .ignore = {"a", "b"}, .model = ModelKind::kFm, .dim = 4, .epochs = 2};
  const DataIdentity monday_ = {{"/monday.csv"}, false, 500, 1};
  const DataIdentity tuesday_ = {{"/tuesday.csv"}, false, 500, 2};
  StoredJob stored_ = {"run"};
};

TEST_F(ResumptionTest, SameCommandResumesWhereverItsDataHasMoved) {
  job::GivenSettings spelt_out = given_;
  spelt_out.ignore = {"b", "a"};
  spelt_out.batch_size = kDefaultBatchSize;
  const DataIdentity moved = {{"/x/1.csv", "/x/2.csv"}, false, 500, 1};
  EXPECT_EQ(Decide({.given = spelt_out}, moved).value(), Start::kFinished);
  stored_.manifest.version = 99;
  EXPECT_EQ(Decide({.given = spelt_out}, moved).value(), Start::kResume);
}

TEST_F(ResumptionTest, ConflictShowsEachDifference) {
  job::GivenSettings other = given_;
  other.epochs = 3;
  EXPECT_THAT(Refusal({.given = other}, tuesday_),
              AllOf(HasSubstr("--epochs: was 2, now 3"), HasSubstr("monday.csv"),
                    HasSubstr("tuesday.csv"), HasSubstr("Add --continue")));
  other.dim.reset();
  other.seed = 5;
  EXPECT_THAT(
      Refusal({.init_from = "/base", .given = other}, monday_),
      AllOf(HasSubstr("--dim: was 4, now 8"), HasSubstr("--seed: was 0, now 5"),
            HasSubstr("--init-from"), Not(HasSubstr("--data")), Not(HasSubstr("--continue"))));
}

TEST_F(ResumptionTest, NewRunMayChangeTheTransferButNotTheStorageOfRowsThatExist) {
  job::GivenSettings other = given_;
  other.transfer = Precision::kFloat16;
  EXPECT_THAT(
      Refusal({.given = other}, monday_),
      AllOf(HasSubstr("--transfer: was float32, now float16"), HasSubstr("Add --continue")));
  EXPECT_EQ(Decide({.next_run = true, .given = other}, tuesday_).value(), Start::kNewRun);

  other.storage = Precision::kBfloat16;
  EXPECT_THAT(Refusal({.next_run = true, .given = other}, tuesday_),
              HasSubstr("--row-storage: was float32, now bfloat16"));
  stored_.record.value().settings.model = DefaultModelConfig(ModelKind::kLr);
  EXPECT_EQ(Decide({.next_run = true, .given = other}, tuesday_).value(), Start::kNewRun);
}

TEST_F(ResumptionTest, NewRunInheritsSettingsAndMayChangeRatesAndAddTensors) {
  const job::Run request = {.next_run = true,
                            .given = {.model = ModelKind::kDeepFm, .learning_rate = 0.5}};
  EXPECT_EQ(Decide(request, tuesday_).value(), Start::kNewRun);
  const RunSettings settings = SettingsFor(request, stored_).value();
  EXPECT_EQ(settings.model.dim, 4);
  EXPECT_EQ(settings.epochs, 2);
  EXPECT_THAT(settings.data.ignore, ElementsAre("a", "b"));

  EXPECT_THAT(Refusal({.next_run = true, .given = {.dim = 5, .epochs = 9}}, tuesday_),
              AllOf(HasSubstr("--dim: was 4, now 5"), Not(HasSubstr("--epochs"))));
  EXPECT_THAT(Refusal({.next_run = true, .given = {.model = ModelKind::kLr}}, tuesday_),
              HasSubstr("--model: was fm, now lr"));
}

TEST_F(ResumptionTest, RepeatedContinueNeverTrainsOnItsDataTwice) {
  const job::Run request = {.next_run = true};
  EXPECT_EQ(Decide(request, monday_).value(), Start::kNewRun);  // Run 1 had no --continue.
  stored_.record->run = 2;
  EXPECT_EQ(Decide(request, monday_).value(), Start::kFinished);
  stored_.manifest.version = 60;
  EXPECT_EQ(Decide(request, monday_).value(), Start::kResume);
  EXPECT_THAT(Refusal(request, tuesday_), HasSubstr("run 2 in run is at version 60 of 100"));
}

TEST_F(ResumptionTest, RunThatClientsHaveAdvancedCanOnlyBeContinued) {
  EXPECT_THAT(RecordForServing({.mode = Mode::kAsync}, stored_),
              StatusIs(StatusCode::kFailedPrecondition, "--mode: was sync, now async"));
  stored_.record = DecodeJobRecord(RecordForServing({.shard_count = 3}, stored_).value()).value();
  stored_.manifest.version = 60;
  EXPECT_THAT(Refusal({.given = given_}, monday_), HasSubstr("clients of `cluster`"));
  EXPECT_EQ(Decide({.next_run = true}, monday_).value(), Start::kNewRun);

  stored_.record.reset();
  EXPECT_THAT(Refusal({.next_run = true}, monday_), HasSubstr("--init-from"));
}

TEST_F(ResumptionTest, WarmStartKeepsTheSourcesColumnsButNotItsModel) {
  ASSERT_OK_AND_ASSIGN(const RunSettings settings, WarmSettings({}, stored_));
  EXPECT_THAT(settings.data.ignore, ElementsAre("a", "b"));
  EXPECT_EQ(settings.model.kind, ModelKind::kLr);
  EXPECT_THAT(WarmSettings({.objective = Objective::kRegression}, stored_),
              StatusIs(StatusCode::kFailedPrecondition, "--objective: was binary"));
}

// The directory has the checkpoint of version 50, and the logs of a run that goes on to 100.
class ResumePlanTest : public ::testing::Test {
 protected:
  ResumePlanTest() {
    record_.served = false;
    wanted_.job = stored_.job = EncodeJobRecord(record_).value();
    newest_.manifest = {.version = 50};
    newest_.manifest.incarnation = stored_.id;
    newest_.manifest.job_id = stored_.job_id;
  }

  absl::StatusOr<ResumePlan> Decide(bool failed = false) const {
    checkpoint::Incarnation stored = stored_;
    if (failed) TK_RETURN_IF_ERROR(NoteFailure(stored));
    return PlanResume(wanted_, stored, newest_);
  }

  void WantOtherEpochs() {
    ++record_.settings.epochs;
    wanted_.job = EncodeJobRecord(record_).value();
  }

  void ExpectNewIncarnation(const absl::StatusOr<ResumePlan>& next, const std::string& rollback) {
    ASSERT_OK(next);
    EXPECT_EQ(next->incarnation.id, 0);
    EXPECT_EQ(next->incarnation.job_id, 9);
    EXPECT_FALSE(next->save_first);
    EXPECT_EQ(next->rollback.empty(), rollback.empty()) << next->rollback;
    EXPECT_THAT(next->rollback, HasSubstr(rollback));
  }

  JobRecord record_ = DecodeJobRecord(kGoldenRecord).value();
  checkpoint::Incarnation wanted_ = {.origin = checkpoint::RestoreOptions{.version = 50}};
  checkpoint::Incarnation stored_ = {
      .id = 7, .job_id = 9, .state = checkpoint::Incarnation::State::kOpen, .address = "a:1"};
  StoredJob newest_;
};

TEST_F(ResumePlanTest, StartsAfreshIfNoClientWasEverLetIn) {
  ExpectNewIncarnation(PlanResume(wanted_, std::nullopt, newest_), "");
  stored_.state = checkpoint::Incarnation::State::kNew;
  ExpectNewIncarnation(Decide(), "");
  EXPECT_EQ(Decide().value().incarnation.address, "a:1");
}

TEST_F(ResumePlanTest, SameCommandGoesOnFromTheLogsAndMayChangeWhatTheyDoNotDependOn) {
  wanted_.durability = Durability::kDisk;
  wanted_.keep = 3;
  ASSERT_OK_AND_ASSIGN(const ResumePlan next, Decide());
  EXPECT_EQ(next.incarnation.id, 7);
  EXPECT_EQ(next.incarnation.durability, Durability::kDisk);
  EXPECT_EQ(next.incarnation.keep, 3);
  EXPECT_FALSE(next.save_first);
  EXPECT_EQ(next.rollback, "");
}

TEST_F(ResumePlanTest, OtherShardsOrNoLogFirstSaveWhatTheLogsHold) {
  const checkpoint::Incarnation same = wanted_;
  for (const bool reshards : {true, false}) {
    wanted_ = same;
    wanted_.settings.shard_count = reshards ? 3 : 1;
    wanted_.durability = reshards ? Durability::kProcess : Durability::kNone;
    stored_.state = checkpoint::Incarnation::State::kOpen;
    ASSERT_OK_AND_ASSIGN(const ResumePlan next, Decide());
    EXPECT_EQ(next.incarnation.id, 0);
    EXPECT_EQ(next.save_first.value().id, 7);
    EXPECT_EQ(next.save_first.value().settings.shard_count, 1);
    EXPECT_EQ(next.save_first.value().durability, Durability::kProcess);
    stored_.state = checkpoint::Incarnation::State::kCheckpointed;
    ExpectNewIncarnation(Decide(), "");
  }
}

TEST_F(ResumePlanTest, JobThatKeptNoLogRollsBackUnlessItWasSaved) {
  stored_.durability = Durability::kNone;
  ExpectNewIncarnation(Decide(), "--durability none");
  stored_.state = checkpoint::Incarnation::State::kCheckpointed;
  ExpectNewIncarnation(Decide(), "");
}

TEST_F(ResumePlanTest, SavedJobThatHasLostItsLastCheckpointIsOpenAgain) {
  stored_.state = checkpoint::Incarnation::State::kCheckpointed;
  stored_.final_version = 50;
  EXPECT_EQ(Decide().value().incarnation.state, checkpoint::Incarnation::State::kCheckpointed);
  stored_.final_version = 80;
  EXPECT_EQ(Decide().value().incarnation.state, checkpoint::Incarnation::State::kOpen);
  wanted_.settings.shard_count = 3;
  EXPECT_EQ(Decide().value().save_first.value().state, checkpoint::Incarnation::State::kOpen);

  const std::string lost = "has lost its checkpoint of version 80";
  WantOtherEpochs();
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition, lost));
  ExpectNewIncarnation(Decide(/*failed=*/true), "this command is another");
  stored_.durability = Durability::kNone;
  ExpectNewIncarnation(Decide(), lost);
}

TEST_F(ResumePlanTest, NewIncarnationThatHasLostItsOriginRollsBack) {
  stored_.state = checkpoint::Incarnation::State::kNew;
  stored_.origin = checkpoint::RestoreOptions{.version = 80};
  ExpectNewIncarnation(Decide(), "has lost its checkpoint of version 80");
}

TEST_F(ResumePlanTest, AnotherCommandMayDropTheLogsOnlyOfARunThatFailedOrFinished) {
  WantOtherEpochs();
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition, "--epochs: was 3, now 4"));
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition,
                                 "did not end with a checkpoint, and its logs may hold updates"));
  ExpectNewIncarnation(Decide(/*failed=*/true), "the last run failed");
  newest_.manifest.version = 100;
  newest_.manifest.streams.closed = {{TaskStream(2, 0), TaskStream(2, 59)}};
  ExpectNewIncarnation(Decide(), "");
  stored_.settings.mode = Mode::kAsync;  // Others may have pushed since.
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition, "its logs may hold updates"));
}

TEST_F(ResumePlanTest, RunThatIsResumedNoLongerCountsAsFailed) {
  stored_ = Decide(/*failed=*/true).value().incarnation;
  WantOtherEpochs();
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition, "its logs may hold updates"));
}

TEST_F(ResumePlanTest, AsyncRunIsFinishedByItsOwnPushesWhetherOrNotTheirStreamsAreClosed) {
  checkpoint::Manifest saved = {.version = 500};
  saved.streams.closed = {{TaskStream(1, 0), TaskStream(1, 99)},
                          {TaskStream(2, 0), TaskStream(2, 58)}};
  saved.streams.open[LeasedStream(0)].sequence = 401;
  EXPECT_EQ(EndOfRun(record_, saved), 501);
  saved.streams.open[TaskStream(2, 59)].sequence = 1;
  EXPECT_TRUE(IsFinished(record_, {.manifest = saved}));
}

TEST_F(ResumePlanTest, WhatClientsPushedIsNeverDroppedForAnotherCommand) {
  stored_.job.clear();
  EXPECT_THAT(Decide(/*failed=*/true), StatusIs(StatusCode::kFailedPrecondition, "stop it"));
  wanted_.job.clear();
  EXPECT_EQ(Decide().value().incarnation.id, 7);
  wanted_.settings.mode = Mode::kAsync;
  EXPECT_THAT(Decide(), StatusIs(StatusCode::kFailedPrecondition, "--mode"));
}

TEST_F(ResumePlanTest, LogsGoOnOnlyFromTheirOwnCheckpointsOrTheirOrigin) {
  newest_.manifest.incarnation = 8;
  ExpectNewIncarnation(Decide(), "do not go on from the newest checkpoint");
  stored_.origin = checkpoint::RestoreOptions{.version = 50};
  EXPECT_EQ(Decide().value().incarnation.id, 7);
}

TEST_F(ResumePlanTest, RollbackStartsFromTheNewestCheckpointOrElseFromTheWarmStart) {
  stored_.origin = checkpoint::RestoreOptions{.job_dir = "/base", .version = 3};
  const checkpoint::Incarnation next = StartingFrom(newest_, stored_);
  EXPECT_EQ(next.id, 0);
  EXPECT_EQ(next.state, checkpoint::Incarnation::State::kNew);
  EXPECT_EQ(next.first_version(), 50);
  EXPECT_EQ(StartingFrom(std::nullopt, stored_).origin.value().job_dir, "/base");
  EXPECT_FALSE(StartingFrom(std::nullopt, next).origin);
}

TEST(WarmStartTest, MatchesByNameKindAndShape) {
  const checkpoint::Manifest source = {.tensors = {{TensorSpec::Table("kind", 2, {})},
                                                   {TensorSpec::Table("old", 2, {})},
                                                   {TensorSpec::Table("same", 2, {})},
                                                   {TensorSpec::Table("width", 2, {})}}};
  const std::vector<TensorSpec> wanted = {
      TensorSpec::Table("same", 2, DefaultOptimizer(OptimizerKind::kAdam)),
      TensorSpec::Dense("kind", {2}, {}), TensorSpec::Table("width", 3, {}),
      TensorSpec::Table("new", 2, {})};
  EXPECT_THAT(MatchTensors(wanted, source),
              FieldsAre(ElementsAre("same"),
                        ElementsAre(HasSubstr("kind: a table of width 2 there and dense [2] here"),
                                    HasSubstr("width 3 here"), HasSubstr("new: not in the check"),
                                    HasSubstr("old: not in this model"))));
}

}  // namespace
}  // namespace tensorkeep::master
