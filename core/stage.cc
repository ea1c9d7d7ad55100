#include "core/stage.h"

#include <absl/strings/str_cat.h>

#include "base/text.h"

namespace tensorkeep {

std::string StageKindName(StageKind kind) {
  if (kind == StageKind::kTrain) return "train";
  return kind == StageKind::kRead ? "read" : "once";
}

absl::StatusOr<StageKind> ParseStageKind(std::string_view name) {
  for (const StageKind kind : {StageKind::kTrain, StageKind::kRead, StageKind::kOnce}) {
    if (name == StageKindName(kind)) return kind;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a stage's kind is train, read or once, not ", base::Quote(name)));
}

std::string ToString(const StageSpec& spec) {
  if (spec.kind == StageKind::kOnce) return "a task for one worker";
  const bool trains = spec.kind == StageKind::kTrain;
  const std::string data = spec.follows ? "followed files" : absl::StrCat(spec.records, " records");
  std::string text = absl::StrCat(trains ? "training on " : "a pass over ", data,
                                  " (batch_size=", spec.batch_size);
  if (trains) {
    absl::StrAppend(&text, ", epochs=", spec.epochs, ", shuffle=", base::Quote(spec.shuffle),
                    ", batches_per_step=", spec.batches_per_step,
                    spec.all_reduce ? ", all-reduce" : "");
  }
  if (spec.batches_per_task > 0) {
    absl::StrAppend(&text, ", batches_per_task=", spec.batches_per_task);
  }
  return text + ")";
}

}  // namespace tensorkeep
