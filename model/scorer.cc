#include "model/scorer.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "core/id_set.h"
#include "core/placement.h"
#include "data/encode/column_encoder.h"
#include "model/model.h"
#include "model/tensors.h"
#include "proto/job_convert.h"

namespace tensorkeep::model {

// The memory of one call, which later calls reuse.
struct Scorer::Workspace {
  explicit Workspace(const Scorer& scorer)
      : encoder(scorer.encoding_, scorer.date_order_),
        model(scorer.config_, scorer.encoding_.field_count()),
        rows(scorer.tensors_.size()) {}

  data::ColumnEncoder encoder;
  Model model;
  std::vector<std::vector<float>> rows;  // By tensor. Empty for a dense one.
  DistinctIds ids;
};

Scorer::Scorer() = default;
Scorer::~Scorer() = default;

absl::StatusOr<std::shared_ptr<const Scorer>> Scorer::Load(const std::string& job_record,
                                                           std::optional<DateOrder> date_order,
                                                           Read read) {
  if (job_record.empty()) {
    return absl::FailedPreconditionError(
        "only a built-in model can score records, and this one is a script's or a client's; score "
        "with its own code, through tk.torch.load");
  }
  TK_ASSIGN_OR_RETURN(const v1::JobRecord record, proto::ParseJobRecord(job_record));
  std::shared_ptr<Scorer> scorer(new Scorer());
  scorer->date_order_ = date_order;
  TK_ASSIGN_OR_RETURN(scorer->config_, proto::FromProto(record.model()));
  TK_ASSIGN_OR_RETURN(scorer->encoding_, data::Encoding::Parse(record.encoding()));
  TK_ASSIGN_OR_RETURN(scorer->tensors_,
                      ModelTensors(scorer->config_, scorer->encoding_.field_count()));
  for (const TensorSpec& spec : scorer->tensors_) {
    std::vector<float>& values = scorer->dense_.emplace_back(spec.is_table() ? 0 : spec.elements());
    if (!spec.is_table()) TK_RETURN_IF_ERROR(read(spec, BlockLayout(spec).SlicesOf(0, 1), values));
  }
  return scorer;
}

absl::StatusOr<std::vector<float>> Scorer::Score(std::span<const data::TextColumn> columns,
                                                 Read read) const {
  constexpr size_t kRecordsAtATime = 1024;
  std::unique_ptr<Workspace> work = TakeWorkspace();
  const absl::Cleanup give_back = [&] {
    const base::MutexLock lock(mutex_);
    spare_.push_back(std::move(work));
  };
  TK_ASSIGN_OR_RETURN(const size_t records, work->encoder.Start(columns));
  std::vector<float> scores;
  scores.reserve(records);
  for (size_t begin = 0; begin < records; begin += kRecordsAtATime) {
    const size_t end = std::min(begin + kRecordsAtATime, records);
    TK_RETURN_IF_ERROR(ScoreSome(begin, end, read, *work, scores));
  }
  return scores;
}

std::unique_ptr<Scorer::Workspace> Scorer::TakeWorkspace() const {
  {
    const base::MutexLock lock(mutex_);
    if (!spare_.empty()) {
      std::unique_ptr<Workspace> work = std::move(spare_.back());
      spare_.pop_back();
      return work;
    }
  }
  return std::make_unique<Workspace>(*this);
}

absl::Status Scorer::ScoreSome(size_t begin, size_t end, Read read, Workspace& work,
                               std::vector<float>& scores) const {
  constexpr size_t kMostRowFloats = size_t{1} << 26;
  TK_ASSIGN_OR_RETURN(const data::Minibatch batch, work.encoder.Encode(begin, end));
  work.ids.Find(batch.ids);
  if (work.ids.ids().size() * config_.dim > kMostRowFloats) {
    return absl::InvalidArgumentError(
        "these records' embeddings take over 256 MiB; give fewer records, or shorter lists");
  }
  std::vector<std::span<const float>> parameters(dense_.begin(), dense_.end());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!tensors_[i].is_table()) continue;
    work.rows[i].resize(work.ids.ids().size() * tensors_[i].elements());
    TK_RETURN_IF_ERROR(read(tensors_[i], work.ids.ids(), work.rows[i]));
    parameters[i] = work.rows[i];
  }
  const std::span<const float> outputs =
      work.model.Forward({batch, work.ids.positions(), parameters});
  TK_ASSIGN_OR_RETURN(
      const std::vector<double> exact,
      ScoresOf(outputs, config_, {encoding_.label_mean(), encoding_.label_scale()}));
  for (const double score : exact) scores.push_back(static_cast<float>(score));
  return absl::OkStatus();
}

}  // namespace tensorkeep::model
