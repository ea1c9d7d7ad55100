#include "master/resume/run_settings.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "master/state/tasks/task_plan.h"
#include "tensorkeep/push_id.h"

namespace tensorkeep::master {
namespace {

template <class Container>
Container OrElse(const Container& given, const Container& fallback) {
  return given.empty() ? fallback : given;
}

absl::StatusOr<RunSettings> Overlay(RunSettings settings, const job::GivenSettings& given) {
  settings.mode = given.mode.value_or(settings.mode);
  settings.staleness_modulation |= given.staleness_modulation;
  settings.seed = given.seed.value_or(settings.seed);
  settings.batch_size = given.batch_size.value_or(settings.batch_size);
  settings.batches_per_step = given.batches_per_step.value_or(settings.batches_per_step);
  settings.epochs = given.epochs.value_or(settings.epochs);

  ModelConfig& model = settings.model;
  model.objective = given.objective.value_or(model.objective);
  model.dim = given.dim.value_or(model.dim);
  model.hidden = OrElse(given.hidden, model.hidden);
  model.optimizer = given.optimizer.value_or(model.optimizer);
  model.learning_rate = given.learning_rate.value_or(model.learning_rate);
  model.weight_decay = given.weight_decay.value_or(model.weight_decay);
  model.storage = given.storage.value_or(model.storage);
  model.transfer = given.transfer.value_or(model.transfer);
  model.retention = {given.admit_after.value_or(model.retention.admit_after),
                     given.evict_after.value_or(model.retention.evict_after),
                     given.max_rows.value_or(model.retention.max_rows),
                     given.max_counters.value_or(model.retention.max_counters)};

  data::DataOptions& data = settings.data;
  data = {.label = OrElse(given.label, data.label),
          .ignore = OrElse(given.ignore, data.ignore),
          .categorical = OrElse(given.categorical, data.categorical),
          .objective = model.objective,
          .numeric = OrElse(given.numeric, data.numeric),
          .multi_valued = OrElse(given.multi_valued, data.multi_valued),
          .weight = OrElse(given.weight, data.weight),
          .positive = OrElse(given.positive, data.positive)};

  if (given.batches_per_step && settings.mode == Mode::kAsync) {
    return absl::InvalidArgumentError(
        "async mode has no steps: leave out --batches-per-step, or use --mode sync");
  }
  TK_RETURN_IF_ERROR(Validate(settings));
  return settings;
}

std::string OrNone(const std::string& text) { return text.empty() ? "none" : text; }

std::string ColumnsText(const std::vector<std::string>& columns) {
  std::set<std::string> quoted;
  for (const std::string& column : columns) quoted.insert(base::Quote(column));
  return OrNone(absl::StrJoin(quoted, " "));
}

std::string LabelText(const std::string& label) {
  return label.empty() ? "not given" : base::Quote(label);
}

// Collects the settings whose texts differ.
class Comparison {
 public:
  void Fixed(const char* flag, const absl::AlphaNum& stored, const absl::AlphaNum& wanted) {
    PerRun(flag, stored, wanted, /*may_change=*/false);
  }

  void PerRun(const char* flag, const absl::AlphaNum& stored, const absl::AlphaNum& wanted,
              bool may_change = true) {
    if (stored.Piece() == wanted.Piece()) return;
    found_.push_back({flag, std::string(stored.Piece()), std::string(wanted.Piece()), may_change});
  }

  void Add(const data::DataOptions& stored, const data::DataOptions& wanted) {
    Fixed("--label", LabelText(stored.label), LabelText(wanted.label));
    Fixed("--ignore", ColumnsText(stored.ignore), ColumnsText(wanted.ignore));
    Fixed("--categorical", ColumnsText(stored.categorical), ColumnsText(wanted.categorical));
    Fixed("--numeric", ColumnsText(stored.numeric), ColumnsText(wanted.numeric));
    Fixed("--multi-valued", ColumnsText(stored.multi_valued), ColumnsText(wanted.multi_valued));
    Fixed("--weight", LabelText(stored.weight), LabelText(wanted.weight));
    Fixed("--positive", LabelText(stored.positive), LabelText(wanted.positive));
    Fixed("--objective", ObjectiveName(stored.objective), ObjectiveName(wanted.objective));
  }

  void Add(const ClusterSettings& stored, const ClusterSettings& wanted) {
    Fixed("--mode", ModeName(stored.mode), ModeName(wanted.mode));
    Fixed("--seed", stored.seed, wanted.seed);
  }

  // Each model has all the tensors of the one before it, so a new run may move up and add the rest.
  void Add(const ModelConfig& stored, const ModelConfig& wanted) {
    const auto dim = [](int32_t width) { return width > 0 ? absl::StrCat(width) : "none"; };
    PerRun("--model", ModelName(stored.kind), ModelName(wanted.kind), wanted.kind > stored.kind);
    PerRun("--dim", dim(stored.dim), dim(wanted.dim), stored.dim == 0);
    PerRun("--hidden", OrNone(absl::StrJoin(stored.hidden, " ")),
           OrNone(absl::StrJoin(wanted.hidden, " ")), stored.hidden.empty());
    Fixed("--optimizer", OptimizerName(stored.optimizer), OptimizerName(wanted.optimizer));
    PerRun("--lr", base::Shortest(stored.learning_rate), base::Shortest(wanted.learning_rate));
    Fixed("--weight-decay", base::Shortest(stored.weight_decay),
          base::Shortest(wanted.weight_decay));
    PerRun("--row-storage", PrecisionName(stored.storage), PrecisionName(wanted.storage),
           stored.dim == 0);
    PerRun("--transfer", PrecisionName(stored.transfer), PrecisionName(wanted.transfer));
    Fixed("--admit-after", stored.retention.admit_after, wanted.retention.admit_after);
    Fixed("--evict-after", stored.retention.evict_after, wanted.retention.evict_after);
    Fixed("--max-rows", stored.retention.max_rows, wanted.retention.max_rows);
    Fixed("--max-counters", stored.retention.max_counters, wanted.retention.max_counters);
  }

  std::vector<Difference> Take() { return std::move(found_); }

 private:
  std::vector<Difference> found_;
};

}  // namespace

absl::StatusOr<RunSettings> WithDefaults(const job::GivenSettings& given) {
  return InheritingColumns({}, given);
}

absl::StatusOr<RunSettings> Inheriting(const RunSettings& stored, const job::GivenSettings& given) {
  RunSettings base = stored;
  ModelConfig& model = base.model;
  model.kind = given.model.value_or(model.kind);
  const ModelConfig usual = DefaultModelConfig(model.kind);
  if (model.dim == 0 || usual.dim == 0) model.dim = usual.dim;
  if (usual.dim == 0) model.storage = usual.storage;
  if (model.hidden.empty() || usual.hidden.empty()) model.hidden = usual.hidden;
  return Overlay(base, given);
}

absl::StatusOr<RunSettings> InheritingColumns(const data::DataOptions& stored,
                                              const job::GivenSettings& given) {
  return Overlay({.data = stored,
                  .model = DefaultModelConfig(given.model.value_or(ModelKind::kLr),
                                              given.objective.value_or(stored.objective),
                                              given.optimizer.value_or(kDefaultOptimizerKind))},
                 given);
}

absl::Status Validate(const RunSettings& settings) {
  const auto within = [](int32_t value, int32_t most) { return value >= 1 && value <= most; };
  if (!within(settings.batch_size, kMaxBatchSize) || !within(settings.epochs, kMaxEpochs) ||
      !within(settings.batches_per_step, kMaxSlotsPerStep)) {
    return absl::InvalidArgumentError(
        "--batch-size, --batches-per-step or --epochs is out of range");
  }
  TK_RETURN_IF_ERROR(ValidateStaleness(settings.Cluster(/*shards=*/1)));
  return Validate(settings.model);
}

absl::Status ValidateStaleness(const ClusterSettings& cluster) {
  if (!cluster.staleness_modulation || cluster.mode == Mode::kAsync) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "nothing is stale in sync mode: leave out --staleness-modulation, or use --mode async");
}

std::vector<Difference> Differences(const RunSettings& stored, const RunSettings& wanted) {
  const auto state = [](bool on) { return on ? "on" : "off"; };
  Comparison comparison;
  comparison.Add(stored.data, wanted.data);
  comparison.Add(stored.model, wanted.model);
  comparison.PerRun("--batch-size", stored.batch_size, wanted.batch_size);
  if (stored.mode == wanted.mode) {
    comparison.PerRun("--batches-per-step", stored.batches_per_step, wanted.batches_per_step);
  }
  comparison.PerRun("--epochs", stored.epochs, wanted.epochs);
  comparison.Add(stored.Cluster(/*shards=*/1), wanted.Cluster(/*shards=*/1));
  comparison.PerRun("--staleness-modulation", state(stored.staleness_modulation),
                    state(wanted.staleness_modulation));
  return comparison.Take();
}

std::vector<Difference> Differences(const data::DataOptions& stored,
                                    const data::DataOptions& wanted) {
  Comparison comparison;
  comparison.Add(stored, wanted);
  return comparison.Take();
}

std::vector<Difference> Differences(const ClusterSettings& stored, const ClusterSettings& wanted) {
  Comparison comparison;
  comparison.Add(stored, wanted);
  return comparison.Take();
}

std::string ListDifferences(const std::vector<Difference>& differences) {
  std::string text;
  for (const Difference& difference : differences) {
    absl::StrAppendFormat(&text, "\n  %s: was %s, now %s", difference.flag, difference.stored,
                          difference.wanted);
  }
  return text;
}

}  // namespace tensorkeep::master
