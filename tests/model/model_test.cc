#include "model/model.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <tuple>
#include <vector>

#include "model/tensors.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::model {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using enum ModelKind;
using Tensors = std::vector<std::vector<float>>;

constexpr uint32_t kModelFields = 3;
constexpr uint32_t kRows = 7;

// Records of 0 to 5 features, with repeated ids and fields. An id is also its row.
data::Minibatch RandomRecords(size_t count, Objective objective, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> real(-1.5F, 1.5F);
  data::Minibatch records;
  for (size_t r = 0; r < count; ++r) {
    const float label = real(random);
    records.labels.push_back(objective == Objective::kBinary ? static_cast<float>(label > 0)
                                                             : label);
    for (size_t i = 0; i < (r + 3) % 6; ++i) {
      records.ids.push_back(static_cast<int64_t>(random() % kRows));
      records.values.push_back(real(random));
      records.fields.push_back(static_cast<uint32_t>(random() % kModelFields));
    }
    records.offsets.push_back(static_cast<uint32_t>(records.ids.size()));
  }
  return records;
}

Tensors RandomParameters(const ModelConfig& config, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> real(-0.7F, 0.7F);
  const std::vector<TensorSpec> specs = ModelTensors(config, kModelFields).value();
  Tensors parameters;
  for (const TensorSpec& spec : specs) {
    parameters.emplace_back(spec.elements() * (spec.is_table() ? kRows : 1));
    for (float& value : parameters.back()) value = real(random);
  }
  return parameters;
}

struct Outcome {
  std::vector<float> outputs;
  double loss = 0;
  Tensors gradients;

  bool operator==(const Outcome&) const = default;
};

// Gives the model each parameter and gradient `offset` floats into its allocation.
Outcome Compute(Model& model, const data::Minibatch& records, Tensors parameters, int offset = 0) {
  for (std::vector<float>& tensor : parameters) tensor.insert(tensor.begin(), offset, 0);
  Outcome outcome{.gradients = parameters};
  std::vector<std::span<const float>> parameter_views;
  std::vector<std::span<float>> gradient_views;
  for (size_t t = 0; t < parameters.size(); ++t) {
    parameter_views.push_back(std::span(parameters[t]).subspan(offset));
    gradient_views.push_back(std::span(outcome.gradients[t]).subspan(offset));
  }
  const std::vector<uint32_t> rows(records.ids.begin(), records.ids.end());
  const ModelBatch batch{records, rows, parameter_views};
  const std::span<const float> outputs = model.Forward(batch);
  outcome.outputs.assign(outputs.begin(), outputs.end());
  outcome.loss = model.LossAndGradients(batch, gradient_views);
  for (std::vector<float>& tensor : outcome.gradients) {
    tensor.erase(tensor.begin(), tensor.begin() + offset);
  }
  return outcome;
}

class EveryModel : public testing::TestWithParam<std::tuple<ModelKind, Objective>> {
 protected:
  static ModelConfig Config(int32_t dim, std::vector<int32_t> hidden) {
    ModelConfig config = DefaultModelConfig(std::get<0>(GetParam()), std::get<1>(GetParam()));
    if (config.kind != kLr) config.dim = dim;
    if (config.kind == kDeepFm) config.hidden = std::move(hidden);
    return config;
  }
};

TEST_P(EveryModel, GradientsMatchFiniteDifferences) {
  constexpr size_t kRecords = 9;
  constexpr float kStep = 1e-3F;
  const ModelConfig config = Config(3, {5, 4});
  const data::Minibatch records = RandomRecords(kRecords, config.objective, 1);
  const Tensors parameters = RandomParameters(config, 2);
  Model model(config, kModelFields);
  const auto mean_loss = [&](size_t t, size_t i, float change) {
    Tensors moved = parameters;
    moved[t][i] += change;
    return Compute(model, records, moved).loss / kRecords;
  };
  const Tensors gradients = Compute(model, records, parameters).gradients;
  for (size_t t = 0; t < parameters.size(); ++t) {
    float largest = 0;
    for (size_t i = 0; i < parameters[t].size(); ++i) {
      const double slope = (mean_loss(t, i, kStep) - mean_loss(t, i, -kStep)) / (2 * kStep);
      EXPECT_NEAR(gradients[t][i], slope, 2e-4) << "tensor " << t << ", element " << i;
      largest = std::max(largest, std::abs(gradients[t][i]));
    }
    EXPECT_GT(largest, 2e-3) << "tensor " << t << " is too flat to check";
  }
}

TEST_P(EveryModel, BitsDependOnNeitherAlignmentNorEarlierBatches) {
  for (const ModelConfig& config : {Config(1, {1, 2}), Config(3, {5, 1}), Config(11, {67, 18})}) {
    const Tensors parameters = RandomParameters(config, 3);
    Model reused(config, kModelFields);
    for (const size_t count : {131, 1, 2, 5}) {
      const data::Minibatch records = RandomRecords(count, config.objective, count);
      Model fresh(config, kModelFields);
      const Outcome expected = Compute(fresh, records, parameters);
      for (const int offset : {1, 2, 3}) {
        EXPECT_TRUE(Compute(reused, records, parameters, offset) == expected)
            << "dim " << config.dim << ", " << count << " records, offset " << offset;
      }
    }
  }
}

TEST_P(EveryModel, CpuLevelsGiveTheSameBitsUnlessOnlyOneFusesThePerceptronsProducts) {
  for (const ModelConfig& config : {Config(8, {64, 32}), Config(91, {67, 18})}) {
    const Tensors parameters = RandomParameters(config, 3);
    const data::Minibatch records = RandomRecords(301, config.objective, 7);
    Model widest(config, kModelFields);
    const Outcome expected = Compute(widest, records, parameters);
    for (const Kernels& kernels : SupportedKernels()) {
      Model model(config, kModelFields, kernels);
      const Outcome outcome = Compute(model, records, parameters);
      if (config.kind != kDeepFm || kernels.fused == SupportedKernels().back().fused) {
        EXPECT_TRUE(outcome == expected) << kernels.level << ", dim " << config.dim;
      }
      EXPECT_NEAR(outcome.loss, expected.loss, 1e-5 * expected.loss) << kernels.level;
    }
  }
}

TEST_P(EveryModel, BatchThatIsSpreadOverThreadsGivesTheMeanOfItsRecords) {
  constexpr size_t kRecords = 600;
  const ModelConfig config = Config(3, {5, 4});
  const data::Minibatch records = RandomRecords(kRecords, config.objective, 5);
  const Tensors parameters = RandomParameters(config, 6);
  Model model(config, kModelFields);
  const Outcome whole = Compute(model, records, parameters);
  EXPECT_TRUE(Compute(model, records, parameters) == whole);
  Tensors left = whole.gradients;
  for (size_t r = 0; r < kRecords; ++r) {
    const auto own = [&](const auto& all) {
      return std::vector(all.begin() + records.offsets[r], all.begin() + records.offsets[r + 1]);
    };
    const data::Minibatch one = {
        {records.labels[r]},
        /*weights=*/{},      {0, records.offsets[r + 1] - records.offsets[r]},
        own(records.ids),    own(records.values),
        own(records.fields)};
    const Outcome alone = Compute(model, one, parameters);
    ASSERT_THAT(alone.outputs, ElementsAre(whole.outputs[r]));
    for (size_t t = 0; t < left.size(); ++t) {
      for (size_t i = 0; i < left[t].size(); ++i) left[t][i] -= alone.gradients[t][i] / kRecords;
    }
  }
  EXPECT_THAT(left, Each(Each(testing::FloatNear(0, 1e-4F))));
}

TEST_P(EveryModel, EmptyBatchHasNoLossAndZeroGradients) {
  const ModelConfig config = Config(3, {5, 4});
  Model model(config, kModelFields);
  const Outcome outcome = Compute(model, data::Minibatch(), RandomParameters(config, 4));
  EXPECT_EQ(outcome.loss, 0);
  EXPECT_THAT(outcome.gradients, Each(Each(0)));
}

INSTANTIATE_TEST_SUITE_P(, EveryModel,
                         testing::Combine(testing::Values(kLr, kFm, kDeepFm),
                                          testing::Values(Objective::kBinary,
                                                          Objective::kRegression)),
                         [](const auto& test) {
                           return ModelName(std::get<0>(test.param)) + "_" +
                                  ObjectiveName(std::get<1>(test.param));
                         });

TEST(Model, EachKindAddsItsTermToTheOutput) {
  // The second record has no features.
  const data::Minibatch records{.labels = {1, 0},
                                .offsets = {0, 3, 3},
                                .ids = {0, 1, 2},
                                .values = {1, 2, -1},
                                .fields = {0, 1, 1}};
  const Tensors parameters = {{0.5}, {1, 2, 3}, {1, 2, 3}, {1, 3, -1, -1}, {1, 0}, {10, 100}};
  const auto outputs = [&](const ModelConfig& config, int tensors) {
    Model model(config, 2);
    return Compute(model, records, {parameters.begin(), parameters.begin() + tensors}).outputs;
  };
  EXPECT_THAT(outputs({.kind = kLr}, 2), ElementsAre(2.5, 0.5));
  // The scaled embeddings are 1, 4 and -3, so the pairs add 4 - 3 - 12.
  EXPECT_THAT(outputs({.kind = kFm, .dim = 1}, 3), ElementsAre(-8.5, 0.5));
  // The fields' sums are (1, 1) and (0, 0), so the hidden units are (5, 0) and (1, 0).
  EXPECT_THAT(outputs({.kind = kDeepFm, .dim = 1, .hidden = {2}}, 6), ElementsAre(41.5, 10.5));
}

TEST(Model, LogLossStaysExactAtHugeLogits) {
  Model model({.kind = kLr}, 1);
  const data::Minibatch records{.labels = {0, 1}, .offsets = {0, 0, 0}};
  for (const float logit : {-1e4F, 1e4F}) {
    const Outcome outcome = Compute(model, records, {{logit}, {}});
    EXPECT_EQ(outcome.loss, 1e4);
    EXPECT_THAT(outcome.gradients[kBiasTensor], ElementsAre(logit > 0 ? 0.5 : -0.5));
  }
}

TEST(ModelTensors, DefaultsAreValidForEveryModelAndOptimizer) {
  for (const ModelKind kind : {kLr, kFm, kDeepFm}) {
    EXPECT_EQ(ParseModelKind(ModelName(kind)).value(), kind);
    for (const OptimizerKind optimizer : AllOptimizerKinds()) {
      const ModelConfig config = DefaultModelConfig(kind, Objective::kBinary, optimizer);
      ASSERT_OK_AND_ASSIGN(const std::vector<TensorSpec> specs, ModelTensors(config, kModelFields));
      for (const TensorSpec& spec : specs) EXPECT_OK(Validate(spec));
    }
  }
}

TEST(ModelTensors, OnlyTheEmbeddingsTakeTheRowStorage) {
  ModelConfig config = DefaultModelConfig(kDeepFm);
  config.storage = Precision::kBfloat16;
  ASSERT_OK_AND_ASSIGN(const std::vector<TensorSpec> specs, ModelTensors(config, kModelFields));
  for (const TensorSpec& spec : specs) {
    EXPECT_EQ(spec.storage, spec.name == "embeddings" ? config.storage : Precision::kFloat32);
  }
}

TEST(ModelTensors, BadSettingsAreRefusedByName) {
  const auto expect_refused = [](ModelKind kind, auto member, auto value, const char* text) {
    ModelConfig config = DefaultModelConfig(kind);
    config.*member = std::move(value);
    EXPECT_THAT(ModelTensors(config, 100), StatusIs(absl::StatusCode::kInvalidArgument, text));
  };
  expect_refused(kLr, &ModelConfig::dim, 4, "leave out --dim");
  expect_refused(kLr, &ModelConfig::storage, Precision::kFloat16, "leave out --row-storage");
  expect_refused(kFm, &ModelConfig::dim, 0, "--dim must be");
  expect_refused(kDeepFm, &ModelConfig::dim, 1000, "100 fields at --dim 1000");
  expect_refused(kFm, &ModelConfig::hidden, std::vector{4}, "leave out --hidden");
  expect_refused(kDeepFm, &ModelConfig::hidden, std::vector<int32_t>(), "--hidden must");
  expect_refused(kDeepFm, &ModelConfig::hidden, std::vector{4, 0}, "--hidden must");
  expect_refused(kLr, &ModelConfig::learning_rate, 0.0, "--lr must");
  expect_refused(kLr, &ModelConfig::learning_rate, std::nan(""), "--lr must");
  expect_refused(kLr, &ModelConfig::weight_decay, -1.0, "--weight-decay must");
  EXPECT_THAT(ParseModelKind("svm"), StatusIs(absl::StatusCode::kInvalidArgument, "'svm'"));
}

}  // namespace
}  // namespace tensorkeep::model
