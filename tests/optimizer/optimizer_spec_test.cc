#include "core/optimizer_spec.h"

#include <limits>

#include "proto/convert.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::optimizer {
namespace {

using enum OptimizerKind;

auto IsRefused(const std::string& text) {
  return StatusIs(absl::StatusCode::kInvalidArgument, text);
}

absl::Status ValidateWith(OptimizerKind kind, double OptimizerSpec::*field, double value) {
  OptimizerSpec spec = DefaultOptimizer(kind);
  spec.*field = value;
  return Validate(spec);
}

TEST(OptimizerSpec, DefaultsAreValidAndThePublishedOnes) {
  std::vector<std::string> defaults;
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    EXPECT_OK(Validate(DefaultOptimizer(kind)));
    defaults.push_back(ToString(DefaultOptimizer(kind)));
  }
  const std::vector<std::string> published = {
      "sgd(learning_rate=0.001)",
      "momentum(learning_rate=0.001, momentum=0.9)",
      "nesterov(learning_rate=0.001, momentum=0.9)",
      "adagrad(learning_rate=0.01, epsilon=1e-10)",
      "rowwise-adagrad(learning_rate=0.01, epsilon=1e-10)",
      "rmsprop(learning_rate=0.01, epsilon=1e-08, alpha=0.99)",
      "adam(learning_rate=0.001, epsilon=1e-08, beta1=0.9, beta2=0.999)",
      "adamw(learning_rate=0.001, weight_decay=0.01, epsilon=1e-08, beta1=0.9, beta2=0.999)",
      "amsgrad(learning_rate=0.001, epsilon=1e-08, beta1=0.9, beta2=0.999)",
      "ftrl(learning_rate=0.1, beta=1)",
  };
  EXPECT_EQ(defaults, published);
}

TEST(OptimizerSpec, NamesReadBack) {
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    ASSERT_OK_AND_ASSIGN(const OptimizerKind parsed, ParseOptimizerKind(OptimizerName(kind)));
    EXPECT_EQ(parsed, kind);
  }
}

TEST(OptimizerSpec, EverySettingSurvivesTheWire) {
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    TensorSpec spec = TensorSpec::Dense("d", {2, 3}, DefaultOptimizer(kind));
    double value = 0;
    for (const OptimizerSetting& setting : OptimizerSettings()) {
      if (UsesSetting(kind, setting.member)) spec.optimizer.*setting.member = value += 0.01;
    }
    ASSERT_OK_AND_ASSIGN(const TensorSpec back, proto::FromProto(proto::ToProto(spec)));
    EXPECT_EQ(ToString(back.optimizer), ToString(spec.optimizer))
        << "add the setting to proto/common.proto and proto/convert.cc";
  }
}

TEST(OptimizerSpec, AnUnknownRuleIsRefusedWithTheChoices) {
  EXPECT_THAT(ParseOptimizerKind("no-such"), IsRefused("'no-such'; choose from sgd, momentum,"));
  OptimizerSpec spec;
  spec.kind = static_cast<OptimizerKind>(200);
  EXPECT_THAT(Validate(spec), IsRefused("no optimizer number 200"));
}

TEST(OptimizerSpec, ARateMustBeAFiniteFloatAndMayBeZero) {
  using Limits = std::numeric_limits<double>;
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    EXPECT_OK(Validate(DefaultOptimizer(kind, 0)));
    for (const double rate : {-0.1, 1e39, Limits::infinity(), Limits::quiet_NaN()}) {
      EXPECT_THAT(Validate(DefaultOptimizer(kind, rate)), IsRefused("learning_rate must be"));
    }
  }
}

TEST(OptimizerSpec, AValueOutOfRangeIsRefusedByName) {
  EXPECT_THAT(ValidateWith(kAdam, &OptimizerSpec::beta2, 1),
              IsRefused("adam's beta2 must be at least 0 and below 1, not 1"));
  EXPECT_THAT(ValidateWith(kSgd, &OptimizerSpec::weight_decay, -1), IsRefused("weight_decay"));
  EXPECT_THAT(ValidateWith(kMomentum, &OptimizerSpec::dampening, 1.5), IsRefused("dampening"));
  EXPECT_THAT(ValidateWith(kNesterov, &OptimizerSpec::momentum, 0), IsRefused("use sgd"));
}

TEST(OptimizerSpec, ASettingThatTheRuleIgnoresIsRefused) {
  EXPECT_THAT(ValidateWith(kAdam, &OptimizerSpec::l1, 0.1),
              IsRefused("adam does not use l1; leave it unset, or use ftrl"));
  EXPECT_THAT(ValidateWith(kNesterov, &OptimizerSpec::dampening, 0.1), IsRefused("dampening"));
  EXPECT_THAT(Validate(OptimizerSpec{.centered = true}), IsRefused("centered"));
}

TEST(OptimizerSpec, SettingsThatWouldDivideByZeroAreRefused) {
  for (const OptimizerKind kind : {kAdagrad, kRowwiseAdagrad, kRmsprop, kAdam, kAdamW, kAmsgrad}) {
    EXPECT_THAT(ValidateWith(kind, &OptimizerSpec::epsilon, 0), IsRefused("epsilon"));
    EXPECT_THAT(ValidateWith(kind, &OptimizerSpec::epsilon, 1e-50), IsRefused("epsilon"));
  }
  EXPECT_THAT(ValidateWith(kFtrl, &OptimizerSpec::beta, 0), IsRefused("divide by zero"));
  EXPECT_OK(Validate(OptimizerSpec{.kind = kFtrl, .initial_accumulator = 0.1}));
}

TEST(OptimizerSpec, DifferentSpecsReadDifferently) {
  EXPECT_NE(ToString(DefaultOptimizer(kSgd, 0.1)), ToString(DefaultOptimizer(kSgd, 0.1 + 1e-16)));
  OptimizerSpec centered = DefaultOptimizer(kRmsprop);
  centered.centered = true;
  EXPECT_NE(ToString(centered), ToString(DefaultOptimizer(kRmsprop)));
}

}  // namespace
}  // namespace tensorkeep::optimizer
