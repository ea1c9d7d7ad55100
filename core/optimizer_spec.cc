#include "core/optimizer_spec.h"

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/text.h"

namespace tensorkeep {
namespace {

using enum OptimizerKind;

// Every rule uses the learning rate, the weight decay, each setting whose default is not zero, and
// those in `also_uses`.
struct OptimizerRow {
  const char* name = nullptr;  // In flags, on the wire and in checkpoints.
  OptimizerSpec defaults;
  std::array<double OptimizerSpec::*, 4> also_uses{};
};

// The table of rules. Their arithmetic is in optimizer/rules-inl.h.
constexpr OptimizerRow RowOf(OptimizerKind kind) {
  using S = OptimizerSpec;
  switch (kind) {
    case kSgd:
      return {"sgd"};
    case kMomentum:
      return {"momentum", {.momentum = 0.9}, {&S::dampening}};
    case kNesterov:
      return {"nesterov", {.momentum = 0.9}};
    case kAdagrad:
      return {"adagrad",
              {.learning_rate = 1e-2, .epsilon = 1e-10},
              {&S::learning_rate_decay, &S::initial_accumulator}};
    case kRowwiseAdagrad:
      return {"rowwise-adagrad",
              {.learning_rate = 1e-2, .epsilon = 1e-10},
              {&S::learning_rate_decay, &S::initial_accumulator}};
    case kRmsprop:
      return {"rmsprop", {.learning_rate = 1e-2, .epsilon = 1e-8, .alpha = 0.99}, {&S::momentum}};
    case kAdam:
      return {"adam", {.epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999}};
    case kAdamW:
      return {"adamw", {.weight_decay = 1e-2, .epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999}};
    case kAmsgrad:
      return {"amsgrad", {.epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999}};
    case kFtrl:
      return {"ftrl", {.learning_rate = 0.1, .beta = 1}, {&S::initial_accumulator, &S::l1, &S::l2}};
  }
  return {};
}

constexpr size_t CountOptimizerKinds() {
  size_t count = 0;
  while (RowOf(static_cast<OptimizerKind>(count)).name != nullptr) ++count;
  return count;
}

constexpr auto kKinds = [] {
  std::array<OptimizerKind, CountOptimizerKinds()> kinds{};
  for (size_t i = 0; i < kinds.size(); ++i) kinds[i] = static_cast<OptimizerKind>(i);
  return kinds;
}();

// The kernels compute in float32, where a divisor must not round to zero, nor a setting to
// infinity.
constexpr double kSmallestDivisor = 1e-30;
constexpr double kLargest = 1e30;
constexpr OptimizerSetting::Range kNonNegative = {0, kLargest, "from 0 to 1e30"};
constexpr OptimizerSetting::Range kDivisor = {kSmallestDivisor, kLargest, "from 1e-30 to 1e30"};
constexpr OptimizerSetting::Range kFraction = {0, 1, "from 0 to 1"};
constexpr OptimizerSetting::Range kBelowOne = {0, 1 - std::numeric_limits<double>::epsilon() / 2,
                                               "at least 0 and below 1"};

constexpr auto kSettings = std::to_array<OptimizerSetting>({
    {"learning_rate", &OptimizerSpec::learning_rate, kNonNegative},
    {"weight_decay", &OptimizerSpec::weight_decay, kNonNegative},
    {"momentum", &OptimizerSpec::momentum, kBelowOne},
    {"dampening", &OptimizerSpec::dampening, kFraction},
    {"learning_rate_decay", &OptimizerSpec::learning_rate_decay, kNonNegative},
    {"initial_accumulator", &OptimizerSpec::initial_accumulator, kNonNegative},
    {"epsilon", &OptimizerSpec::epsilon, kDivisor},
    {"alpha", &OptimizerSpec::alpha, kBelowOne},
    {"beta1", &OptimizerSpec::beta1, kBelowOne},
    {"beta2", &OptimizerSpec::beta2, kBelowOne},
    {"beta", &OptimizerSpec::beta, kNonNegative},
    {"l1", &OptimizerSpec::l1, kNonNegative},
    {"l2", &OptimizerSpec::l2, kNonNegative},
});
// `kind` and `centered` each take the room of one double.
static_assert(sizeof(OptimizerSpec) == (kSettings.size() + 2) * sizeof(double),
              "add the new field of OptimizerSpec to kSettings");

std::string JoinNames(absl::FunctionRef<bool(OptimizerKind)> is_listed) {
  std::string names;
  for (const OptimizerKind kind : kKinds) {
    if (is_listed(kind)) absl::StrAppend(&names, names.empty() ? "" : ", ", OptimizerName(kind));
  }
  return names;
}

absl::Status UnknownOptimizer(const std::string& shown) {
  return absl::InvalidArgumentError(absl::StrCat("there is no optimizer ", shown, "; choose from ",
                                                 JoinNames([](OptimizerKind) { return true; })));
}

absl::Status UnusedSetting(OptimizerKind kind, const char* setting, const std::string& users) {
  return absl::InvalidArgumentError(absl::StrCat(OptimizerName(kind), " does not use ", setting,
                                                 "; leave it unset, or use ", users));
}

absl::Status ValidateSetting(const OptimizerSpec& spec, const OptimizerSetting& setting) {
  const double value = spec.*setting.member;
  const auto uses = [&](OptimizerKind kind) { return UsesSetting(kind, setting.member); };
  if (!uses(spec.kind)) {
    return value == 0 ? absl::OkStatus() : UnusedSetting(spec.kind, setting.name, JoinNames(uses));
  }
  if (value >= setting.range.lowest && value <= setting.range.highest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(OptimizerName(spec.kind), "'s ", setting.name,
                                                 " must be ", setting.range.description, ", not ",
                                                 base::Shortest(value)));
}

}  // namespace

std::span<const OptimizerSetting> OptimizerSettings() { return kSettings; }

bool UsesSetting(OptimizerKind kind, double OptimizerSpec::*member) {
  const OptimizerRow row = RowOf(kind);
  return member == &OptimizerSpec::weight_decay || row.defaults.*member != 0 ||
         std::ranges::count(row.also_uses, member) > 0;
}

OptimizerSpec DefaultOptimizer(OptimizerKind kind) {
  OptimizerSpec spec = RowOf(kind).defaults;
  spec.kind = kind;
  return spec;
}

OptimizerSpec DefaultOptimizer(OptimizerKind kind, double learning_rate) {
  OptimizerSpec spec = DefaultOptimizer(kind);
  spec.learning_rate = learning_rate;
  return spec;
}

std::span<const OptimizerKind> AllOptimizerKinds() { return kKinds; }

std::string OptimizerName(OptimizerKind kind) {
  const char* const name = RowOf(kind).name;
  return name != nullptr ? name : "unknown";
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
  for (const OptimizerSetting& setting : kSettings)
    TK_RETURN_IF_ERROR(ValidateSetting(spec, setting));
  if (spec.centered && spec.kind != kRmsprop) {
    return UnusedSetting(spec.kind, "centered", OptimizerName(kRmsprop));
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
  for (const OptimizerSetting& setting : kSettings) {
    const double value = spec.*setting.member;
    if (value == 0 && setting.member != &OptimizerSpec::learning_rate) continue;
    absl::StrAppend(&text, std::exchange(separator, ", "), setting.name, "=",
                    base::Shortest(value));
  }
  return absl::StrCat(text, spec.centered ? ", centered=true)" : ")");
}

}  // namespace tensorkeep
