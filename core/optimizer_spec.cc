#include "tensorkeep/optimizer_spec.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/text.h"

namespace tensorkeep {
namespace {

using enum OptimizerKind;

constexpr std::array kKinds = {kSgd,     kMomentum, kNesterov, kAdagrad, kRowwiseAdagrad,
                               kRmsprop, kAdam,     kAdamW,    kAmsgrad, kFtrl};

// A set of kinds, as a bit for each.
template <class... Kinds>
constexpr uint32_t SetOf(Kinds... kinds) {
  return ((1U << static_cast<unsigned>(kinds)) | ...);
}

constexpr uint32_t kEveryKind = ~0U;
constexpr uint32_t kAdagrads = SetOf(kAdagrad, kRowwiseAdagrad);
constexpr uint32_t kAdams = SetOf(kAdam, kAdamW, kAmsgrad);

struct Range {
  bool Contains(double value) const { return value >= lowest && value <= highest; }

  double lowest;
  double highest;
  const char* description;
};

// The kernels compute in float32, where a divisor must not round to zero, nor a setting to
// infinity.
constexpr double kSmallestDivisor = 1e-30;
constexpr double kLargest = 1e30;
constexpr Range kNonNegative = {0, kLargest, "from 0 to 1e30"};
constexpr Range kDivisor = {kSmallestDivisor, kLargest, "from 1e-30 to 1e30"};
constexpr Range kFraction = {0, 1, "from 0 to 1"};
constexpr Range kBelowOne = {0, 1 - std::numeric_limits<double>::epsilon() / 2,
                             "at least 0 and below 1"};

struct Field {
  bool IsUsedBy(OptimizerKind kind) const { return (users & SetOf(kind)) != 0; }

  const char* name;
  double OptimizerSpec::*member;
  Range range;
  uint32_t users;
};

constexpr auto kFields = std::to_array<Field>({
    {"learning_rate", &OptimizerSpec::learning_rate, kNonNegative, kEveryKind},
    {"weight_decay", &OptimizerSpec::weight_decay, kNonNegative, kEveryKind},
    {"momentum", &OptimizerSpec::momentum, kBelowOne, SetOf(kMomentum, kNesterov, kRmsprop)},
    {"dampening", &OptimizerSpec::dampening, kFraction, SetOf(kMomentum)},
    {"learning_rate_decay", &OptimizerSpec::learning_rate_decay, kNonNegative, kAdagrads},
    {"initial_accumulator", &OptimizerSpec::initial_accumulator, kNonNegative,
     kAdagrads | SetOf(kFtrl)},
    {"epsilon", &OptimizerSpec::epsilon, kDivisor, kAdagrads | kAdams | SetOf(kRmsprop)},
    {"alpha", &OptimizerSpec::alpha, kBelowOne, SetOf(kRmsprop)},
    {"beta1", &OptimizerSpec::beta1, kBelowOne, kAdams},
    {"beta2", &OptimizerSpec::beta2, kBelowOne, kAdams},
    {"beta", &OptimizerSpec::beta, kNonNegative, SetOf(kFtrl)},
    {"l1", &OptimizerSpec::l1, kNonNegative, SetOf(kFtrl)},
    {"l2", &OptimizerSpec::l2, kNonNegative, SetOf(kFtrl)},
});

std::string JoinNames(uint32_t kinds) {
  std::string names;
  for (const OptimizerKind kind : kKinds) {
    if ((kinds & SetOf(kind)) == 0) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", OptimizerName(kind));
  }
  return names;
}

absl::Status UnknownOptimizer(const std::string& shown) {
  return absl::InvalidArgumentError(
      absl::StrCat("there is no optimizer ", shown, "; choose from ", JoinNames(kEveryKind)));
}

absl::Status UnusedSetting(OptimizerKind kind, const char* setting, uint32_t users) {
  return absl::InvalidArgumentError(absl::StrCat(OptimizerName(kind), " does not use ", setting,
                                                 "; leave it unset, or use ", JoinNames(users)));
}

absl::Status ValidateField(const OptimizerSpec& spec, const Field& field) {
  const double value = spec.*field.member;
  if (!field.IsUsedBy(spec.kind)) {
    return value == 0 ? absl::OkStatus() : UnusedSetting(spec.kind, field.name, field.users);
  }
  if (field.range.Contains(value)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(OptimizerName(spec.kind), "'s ", field.name,
                                                 " must be ", field.range.description, ", not ",
                                                 base::Shortest(value)));
}

}  // namespace

OptimizerSpec DefaultOptimizer(OptimizerKind kind) {
  switch (kind) {
    case kSgd:
      break;
    case kMomentum:
    case kNesterov:
      return {.kind = kind, .momentum = 0.9};
    case kAdagrad:
    case kRowwiseAdagrad:
      return {.kind = kind, .learning_rate = 1e-2, .epsilon = 1e-10};
    case kRmsprop:
      return {.kind = kind, .learning_rate = 1e-2, .epsilon = 1e-8, .alpha = 0.99};
    case kAdam:
    case kAmsgrad:
      return {.kind = kind, .epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999};
    case kAdamW:
      return {.kind = kind, .weight_decay = 1e-2, .epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999};
    case kFtrl:
      return {.kind = kind, .learning_rate = 0.1, .beta = 1};
  }
  return {.kind = kind};
}

OptimizerSpec DefaultOptimizer(OptimizerKind kind, double learning_rate) {
  OptimizerSpec spec = DefaultOptimizer(kind);
  spec.learning_rate = learning_rate;
  return spec;
}

std::span<const OptimizerKind> AllOptimizerKinds() { return kKinds; }

std::string OptimizerName(OptimizerKind kind) {
  constexpr std::array<const char*, kKinds.size()> kNames = {
      "sgd",     "momentum", "nesterov", "adagrad", "rowwise-adagrad",
      "rmsprop", "adam",     "adamw",    "amsgrad", "ftrl"};
  const auto index = static_cast<size_t>(kind);
  return index < kNames.size() ? kNames[index] : "unknown";
}

absl::StatusOr<OptimizerKind> ParseOptimizerKind(std::string_view name) {
  for (const OptimizerKind kind : kKinds) {
    if (OptimizerName(kind) == name) return kind;
  }
  return UnknownOptimizer(base::Quote(name));
}

absl::Status Validate(const OptimizerSpec& spec) {
  if (const auto number = static_cast<size_t>(spec.kind); number >= kKinds.size()) {
    return UnknownOptimizer(absl::StrCat("number ", number));
  }
  for (const Field& field : kFields) TK_RETURN_IF_ERROR(ValidateField(spec, field));
  if (spec.centered && spec.kind != kRmsprop) {
    return UnusedSetting(spec.kind, "centered", SetOf(kRmsprop));
  }
  if ((spec.kind == kMomentum || spec.kind == kNesterov) && spec.momentum == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(OptimizerName(spec.kind), " needs a momentum above 0; for none, use sgd"));
  }
  if (spec.kind == kFtrl && std::max(spec.beta, spec.initial_accumulator) < kSmallestDivisor) {
    return absl::InvalidArgumentError(
        "ftrl would divide by zero; set beta or initial_accumulator to at least 1e-30");
  }
  return absl::OkStatus();
}

std::string ToString(const OptimizerSpec& spec) {
  std::string text = OptimizerName(spec.kind);
  const char* separator = "(";
  for (const Field& field : kFields) {
    const double value = spec.*field.member;
    if (value == 0 && field.member != &OptimizerSpec::learning_rate) continue;
    absl::StrAppend(&text, std::exchange(separator, ", "), field.name, "=", base::Shortest(value));
  }
  return absl::StrCat(text, spec.centered ? ", centered=true)" : ")");
}

}  // namespace tensorkeep
