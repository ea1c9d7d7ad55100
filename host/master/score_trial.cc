#include "host/master/score_trial.h"

#include <algorithm>
#include <vector>

#include "data/batch_reader.h"
#include "worker/model_runner.h"

namespace tensorkeep::host {
namespace {

// Pulls for kEvaluationBatchSize records at a time, however large the run's minibatches are.
absl::Status ScoreTrainingRecords(const master::Workload& workload, Client& client,
                                  int64_t records) {
  const data::Dataset& data = workload.training_data.value();
  TK_ASSIGN_OR_RETURN(data::BatchReader reader,
                      data::BatchReader::Open(data.SerializeSource(), data.encoding()));
  TK_ASSIGN_OR_RETURN(const auto model,
                      worker::ModelRunner::Create(client, workload.model,
                                                  {.field_count = data.encoding().field_count()}));
  std::vector<data::ByteRange> ranges;
  uint32_t room = master::kEvaluationBatchSize;
  const auto score = [&]() -> absl::Status {
    TK_ASSIGN_OR_RETURN(const data::Minibatch batch, reader.Read(ranges));
    records -= master::kEvaluationBatchSize - room;
    room = master::kEvaluationBatchSize;
    ranges.clear();
    return model->Predict(batch, ReadAt::Latest()).status();
  };
  for (uint64_t index = 0; index < data.batch_count() && records > 0; ++index) {
    for (data::ByteRange rest : data.Batch(index, std::nullopt).ranges) {
      while (rest.records > 0 && records > 0) {
        const uint32_t taken = ranges.emplace_back(rest).records = std::min(rest.records, room);
        rest.skip += taken;
        rest.records -= taken;
        room -= taken;
        if (room == 0) TK_RETURN_IF_ERROR(score());
      }
    }
  }
  return ranges.empty() ? absl::OkStatus() : score();
}

}  // namespace

master::ScoreTrial MakeScoreTrial(const master::Workload& workload) {
  return std::bind_front(ScoreTrainingRecords, workload);
}

}  // namespace tensorkeep::host
