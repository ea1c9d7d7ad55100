#include "inference/service.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>

#include "base/text.h"
#include "data/encode/column_encoder.h"

namespace tensorkeep::inference {
namespace {

absl::Status ReadView(const ps::CheckpointView& view, const TensorSpec& spec,
                      std::span<const int64_t> ids, std::span<float> out) {
  TK_ASSIGN_OR_RETURN(const auto tensor, view.Find(spec.name, std::nullopt));
  if (tensor->spec().kind != spec.kind || tensor->spec().shape != spec.shape) {
    return absl::FailedPreconditionError(
        absl::StrCat("a client has replaced the model's tensor ", base::Quote(spec.name)));
  }
  TK_ASSIGN_OR_RETURN(const base::Bytes weights, tensor->Read(ids));
  weights.CopyTo(out.data());
  return absl::OkStatus();
}

}  // namespace

::inference::ServerMetadataResponse InferenceService::DescribeServer() {
  ::inference::ServerMetadataResponse server;
  server.set_name("tensorkeep");
  server.set_version(TENSORKEEP_VERSION);
  server.add_extensions("binary_tensor_data");
  return server;
}

absl::StatusOr<::inference::ModelMetadataResponse> InferenceService::DescribeModel(ModelPath name) {
  TK_ASSIGN_OR_RETURN(const OpenModel open, Open(name));
  ::inference::ModelMetadataResponse model;
  model.set_name(kModelName);
  model.add_versions(absl::StrCat(open.view->version()));
  model.set_platform("tensorkeep_" + ModelName(open.scorer->config().kind));
  const auto describe = [](auto& tensor, const std::string& column, const char* datatype) {
    tensor.set_name(column);
    tensor.set_datatype(datatype);
    tensor.add_shape(-1);
  };
  for (const std::string& column : data::FeatureColumns(open.scorer->encoding())) {
    describe(*model.add_inputs(), column, "BYTES");
  }
  describe(*model.add_outputs(), kOutputName, "FP32");
  return model;
}

InferenceService::Turn::Turn(InferenceService& service) : service_(service) {
  const base::MutexLock lock(service.mutex_);
  service.turn_ended_.Wait(service.mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(service.mutex_) {
    return service.free_turns_ > 0;
  });
  --service.free_turns_;
}

InferenceService::Turn::~Turn() {
  const base::MutexLock lock(service_.mutex_);
  ++service_.free_turns_;
  service_.turn_ended_.NotifyOne();
}

absl::StatusOr<Scores> InferenceService::Infer(
    const Turn& /*turn*/, ModelPath name, absl::FunctionRef<absl::StatusOr<InferRequest>()> parse) {
  TK_ASSIGN_OR_RETURN(const OpenModel open, Open(name));
  Scores scores = {.version = open.view->version()};
  TK_ASSIGN_OR_RETURN(scores.request, parse());
  TK_ASSIGN_OR_RETURN(scores.values,
                      open.scorer->Score(std::exchange(scores.request.columns, {}),
                                         std::bind_front(ReadView, std::cref(*open.view))));
  return scores;
}

absl::StatusOr<InferenceService::OpenModel> InferenceService::Open(ModelPath name) {
  if (name.name != kModelName) {
    return absl::NotFoundError(absl::StrCat("there is no model ", base::Quote(name.name),
                                            "; the only one is '", kModelName, "'"));
  }
  const base::Deadline no_wait = absl::Now();
  std::optional<serving::Bookmark> bookmark = model_.Current();
  if (Version version = -1; !name.version.empty()) {
    if (!absl::SimpleAtoi(std::string(name.version), &version) || version < 0) {
      return absl::NotFoundError(base::Quote(name.version) + " is not the number of a version");
    }
    TK_ASSIGN_OR_RETURN(bookmark, model_.Choose(ReadAt::Fixed(version), no_wait));
  }
  if (!bookmark) return absl::UnavailableError("the server has loaded no checkpoint yet");
  OpenModel open;
  TK_ASSIGN_OR_RETURN(open.view, model_.Open(*bookmark, no_wait));
  TK_ASSIGN_OR_RETURN(open.scorer, ScorerOf(bookmark->id, *open.view));
  return open;
}

absl::StatusOr<std::shared_ptr<const model::Scorer>> InferenceService::ScorerOf(
    serving::CheckpointId id, const ps::CheckpointView& view) {
  constexpr size_t kScorersKept = 3;
  const auto find = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found =
        std::ranges::find_if(scorers_, [&](auto& entry) { return entry.first == id; });
    if (found == scorers_.end()) return false;
    std::rotate(scorers_.begin(), found, found + 1);
    return true;
  };
  if (const base::MutexLock lock(mutex_); find()) return scorers_.front().second;
  // Outside the lock, as an older version is read from disk.
  TK_ASSIGN_OR_RETURN(auto scorer, model::Scorer::Load(view.manifest().job, date_order_,
                                                       std::bind_front(ReadView, std::cref(view))));
  const base::MutexLock lock(mutex_);
  if (!find()) scorers_.emplace_front(id, std::move(scorer));
  if (scorers_.size() > kScorersKept) scorers_.pop_back();
  return scorers_.front().second;
}

}  // namespace tensorkeep::inference
