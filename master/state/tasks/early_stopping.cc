#include "master/state/tasks/early_stopping.h"

namespace tensorkeep::master {
namespace {

double LossOf(const Evaluation& evaluation) {
  return evaluation.metrics.logloss.value_or(evaluation.metrics.rmse.value_or(0));
}

}  // namespace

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
