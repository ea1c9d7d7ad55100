#include "worker/model_runner.h"

#include <absl/time/clock.h>

#include <bit>
#include <cmath>
#include <functional>

#include "client/shard_admin.h"
#include "core/push_id.h"
#include "master/service/cluster_service.h"
#include "ps/service/shard_server.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::worker {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using enum ModelKind;

constexpr uint32_t kFields = 3;

// A model on two shards in this process.
class Trainer {
 public:
  explicit Trainer(const ModelConfig& config, Mode mode = Mode::kSync,
                   const ModelInput& input = {.field_count = kFields})
      : settings_{.mode = mode, .shard_count = 2, .seed = 1},
        service_(settings_),
        master_(rpc::Server::Start("127.0.0.1:0", service_.Methods()).value()) {
    for (int32_t shard = 0; shard < settings_.shard_count; ++shard) {
      const ps::ShardServerOptions options{
          .shard = shard, .settings = settings_, .master_address = master_->address()};
      shards_.push_back(ps::ShardServer::Start(options).value());
    }
    client_ = Client::Connect(master_->address()).value();
    runner_ = ModelRunner::Create(*client_, config, input).value();
    if (mode == Mode::kAsync) {
      const absl::Time deadline = absl::Now() + absl::Minutes(1);
      EXPECT_OK(client::OpenStream(*service_.AwaitShards(deadline).value(), kStream, deadline));
    }
  }

  ModelRunner& runner() { return *runner_; }

  // Trains on `batch` as one whole update.
  absl::StatusOr<double> Step(const data::Minibatch& batch) {
    const Version version = version_++;
    if (settings_.mode == Mode::kSync) {
      return runner_->Train(batch, ReadAt::Fixed(version), StepSlot{.step = version});
    }
    return runner_->Train(batch, ReadAt::Latest(), StreamPosition{kStream, version + 1});
  }

 private:
  static constexpr StreamId kStream = TaskStream(0, 0);

  ClusterSettings settings_;
  master::ClusterService service_;
  std::unique_ptr<rpc::Server> master_;
  std::vector<std::unique_ptr<ps::ShardServer>> shards_;
  std::unique_ptr<Client> client_;
  std::unique_ptr<ModelRunner> runner_;
  Version version_ = 0;
};

// A record for each of `patterns`. Each of a pattern's low bits picks one of a field's two ids.
data::Minibatch Records(const std::vector<unsigned>& patterns,
                        const std::function<float(unsigned)>& label) {
  data::Minibatch batch;
  for (const unsigned pattern : patterns) {
    batch.labels.push_back(label(pattern));
    for (uint32_t field = 0; field < kFields; ++field) {
      batch.ids.push_back((2 * field) + ((pattern >> field) & 1));
      batch.values.push_back(1);
      batch.fields.push_back(field);
    }
    batch.offsets.push_back(static_cast<uint32_t>(batch.ids.size()));
  }
  return batch;
}

// Every pattern, labelled by the parity of its first `order` fields.
data::Minibatch Parity(int order) {
  return Records({0, 1, 2, 3, 4, 5, 6, 7}, [order](unsigned pattern) {
    return static_cast<float>(std::popcount(pattern % (1U << order)) % 2);
  });
}

metrics::Metrics MetricsAfterTraining(Trainer& trainer, const data::Minibatch& batch,
                                      Objective objective) {
  for (int step = 0; step < 100; ++step) EXPECT_OK(trainer.Step(batch));
  metrics::MetricsAccumulator metrics(objective);
  EXPECT_OK(trainer.runner().Evaluate(batch, ReadAt::Latest(), metrics));
  return metrics.Result();
}

TEST(ModelRunner, EachModelLearnsAnInteractionThatTheOneBeforeCannot) {
  const auto logloss = [](ModelKind kind, int order, Mode mode) {
    Trainer trainer(DefaultModelConfig(kind), mode);
    return MetricsAfterTraining(trainer, Parity(order), Objective::kBinary).logloss.value();
  };
  constexpr double kLearnt = 0.2;
  constexpr double kChance = 0.69;
  EXPECT_LT(logloss(kLr, 1, Mode::kAsync), kLearnt);
  EXPECT_GT(logloss(kLr, 2, Mode::kSync), kChance);
  EXPECT_LT(logloss(kFm, 2, Mode::kSync), kLearnt);
  EXPECT_GT(logloss(kFm, 3, Mode::kAsync), kChance);
  EXPECT_LT(logloss(kDeepFm, 3, Mode::kSync), kLearnt);
}

TEST(ModelRunner, EveryOptimizerLearnsAtItsDefaultRate) {
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    Trainer trainer(DefaultModelConfig(kFm, Objective::kBinary, kind));
    EXPECT_LT(MetricsAfterTraining(trainer, Parity(1), Objective::kBinary).logloss.value(), 0.35)
        << OptimizerName(kind);
  }
}

TEST(ModelRunner, RegressionReportsInTheLabelsOwnUnit) {
  Trainer trainer(DefaultModelConfig(kLr, Objective::kRegression), Mode::kSync,
                  {.field_count = kFields, .label_mean = 1000, .label_scale = 100});
  const data::Minibatch batch =
      Records({0, 7}, [](unsigned pattern) { return pattern ? 0.5F : -0.5F; });
  EXPECT_EQ(trainer.Step(batch).value(), 2 * 50 * 50);  // Untrained, it predicts the mean.
  EXPECT_LT(MetricsAfterTraining(trainer, batch, Objective::kRegression).rmse.value(), 1);
  EXPECT_THAT(trainer.runner().Predict(batch, ReadAt::Latest()).value(),
              Pointwise(DoubleNear(1), {950, 1050}));
}

TEST(ModelRunner, UnevenAndEmptySlotsStepLikeOneBatch) {
  const ModelConfig config = DefaultModelConfig(kDeepFm, Objective::kBinary, OptimizerKind::kSgd);
  const auto label = [](unsigned pattern) { return static_cast<float>(pattern % 2); };
  const data::Minibatch all = Records({1, 2, 3, 5}, label);
  Trainer whole(config);
  ASSERT_OK_AND_ASSIGN(const double whole_loss, whole.Step(all));

  Trainer split(config);
  StepSlot slot{.slot_count = 3};
  double split_loss = 0;
  for (const data::Minibatch& batch :
       {Records({1, 3, 5}, label), data::Minibatch(), Records({2}, label)}) {
    split_loss += split.runner().Train(batch, ReadAt::Fixed(0), slot).value();
    ++slot.slot;
  }
  EXPECT_NEAR(split_loss, whole_loss, 1e-6);
  EXPECT_THAT(split.runner().Predict(all, ReadAt::Fixed(1)).value(),
              Pointwise(DoubleNear(1e-6), whole.runner().Predict(all, ReadAt::Fixed(1)).value()));
}

TEST(ModelRunner, TrainingUsesTheTransferPrecisionAndScoringDoesNot) {
  ModelConfig config = DefaultModelConfig(kFm);
  Trainer exact(config);
  config.transfer = Precision::kBfloat16;
  Trainer rounded(config);
  const data::Minibatch batch = Parity(2);
  const auto scores = [&](Trainer& trainer) {
    return trainer.runner().Predict(batch, ReadAt::Latest()).value();
  };
  EXPECT_EQ(scores(rounded), scores(exact));
  EXPECT_NE(rounded.Step(batch).value(), exact.Step(batch).value());
  EXPECT_THAT(scores(rounded), Pointwise(DoubleNear(1e-3), scores(exact)));
}

TEST(ModelRunner, RecordsWithoutFeaturesLearnTheBaseRate) {
  Trainer trainer(DefaultModelConfig(kDeepFm));
  const data::Minibatch batch{.labels = {1, 0, 0, 0}, .offsets = {0, 0, 0, 0, 0}};
  const double entropy = -((0.25 * std::log(0.25)) + (0.75 * std::log(0.75)));
  EXPECT_NEAR(MetricsAfterTraining(trainer, batch, Objective::kBinary).logloss.value(), entropy,
              0.03);
}

TEST(ModelRunner, WeightsCountInTheLossAndTheMetrics) {
  Trainer trainer(DefaultModelConfig(kLr));
  const data::Minibatch batch{.labels = {1, 0}, .weights = {0.5, 1.5}, .offsets = {0, 0, 0}};
  const metrics::Metrics metrics = MetricsAfterTraining(trainer, batch, Objective::kBinary);
  EXPECT_NEAR(trainer.runner().Predict(batch, ReadAt::Latest()).value().at(0), 0.25, 0.03);
  EXPECT_EQ(metrics.accuracy, 0.75);
}

TEST(ModelRunner, DivergenceSaysToLowerTheRate) {
  ModelConfig config = DefaultModelConfig(kFm, Objective::kRegression, OptimizerKind::kSgd);
  config.learning_rate = 1e30;
  Trainer trainer(config);
  ASSERT_OK(trainer.Step(Parity(1)));
  const auto diverged = StatusIs(absl::StatusCode::kOutOfRange, "lower --lr");
  EXPECT_THAT(trainer.Step(Parity(1)), diverged);
  EXPECT_THAT(trainer.runner().Predict(Parity(1), ReadAt::Latest()), diverged);
}

TEST(ModelRunner, RefusesAFieldThatTheModelLacks) {
  Trainer trainer(DefaultModelConfig(kDeepFm), Mode::kSync, {.field_count = 2});
  EXPECT_THAT(trainer.Step(Parity(1)), StatusIs(absl::StatusCode::kInvalidArgument, "field 2"));
}

}  // namespace
}  // namespace tensorkeep::worker
