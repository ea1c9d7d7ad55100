#include "master/state/tasks/early_stopping.h"

namespace tensorkeep::master {
namespace {

double LossOf(const Evaluation& evaluation) {
  return evaluation.metrics.logloss.value_or(evaluation.metrics.rmse.value_or(0));
}

}  // namespace

EarlyStopping::Start EarlyStopping::StartAt(Version version, const JobShape& shape) {
  if (shape.patience == 0) return {};
  Start start = {.patience = shape.patience, .best = shape.start.best};
  // Only in steps is each multiple sure to have had its evaluation.
  if (start.best && *start.best < version && shape.mode == Mode::kSync) {
    const int64_t every = shape.checkpoints.eval_every;
    start.misses = ((version - 1) / every) - (*start.best / every);
  }
  return start;
}

void EarlyStopping::Judge(const Evaluation& evaluation, Decisions& decisions) {
  if (evaluation.version == tagged_) {
    best_ = evaluation;
  } else if (best_ && LossOf(evaluation) >= LossOf(*best_)) {
    ++misses_;
  } else {
    best_ = evaluation;
    tagged_ = evaluation.version;
    misses_ = 0;
    ++tags_pending_;
    decisions.Do(action::TagBest{evaluation.version});
  }
}

}  // namespace tensorkeep::master
