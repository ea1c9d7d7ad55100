#include "proto/job_convert.h"

#include <absl/strings/str_format.h>
#include <google/protobuf/util/json_util.h>

#include <string>

#include "base/text.h"
#include "proto/convert.h"

namespace tensorkeep::proto {
namespace {

constexpr size_t kMaxErrorBytes = 4096;

absl::StatusOr<Objective> ParseObjective(const std::string& name) {
  for (const Objective objective : {Objective::kBinary, Objective::kRegression}) {
    if (name == ObjectiveName(objective)) return objective;
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown objective ", base::Quote(name)));
}

}  // namespace

v1::ModelConfig ToProto(const ModelConfig& config) {
  v1::ModelConfig message;
  message.set_kind(ModelName(config.kind));
  message.set_objective(ObjectiveName(config.objective));
  message.set_dim(config.dim);
  message.mutable_hidden()->Add(config.hidden.begin(), config.hidden.end());
  message.set_optimizer(OptimizerName(config.optimizer));
  message.set_learning_rate(config.learning_rate);
  message.set_weight_decay(config.weight_decay);
  message.set_storage(ToProto(config.storage));
  message.set_transfer(ToProto(config.transfer));
  if (config.retention.is_set()) *message.mutable_retention() = ToProto(config.retention);
  return message;
}

absl::StatusOr<ModelConfig> FromProto(const v1::ModelConfig& config) {
  ModelConfig result = {.dim = config.dim(),
                        .hidden = {config.hidden().begin(), config.hidden().end()},
                        .learning_rate = config.learning_rate(),
                        .weight_decay = config.weight_decay(),
                        .retention = FromProto(config.retention())};
  TK_ASSIGN_OR_RETURN(result.kind, ParseModelKind(config.kind()));
  TK_ASSIGN_OR_RETURN(result.objective, ParseObjective(config.objective()));
  TK_ASSIGN_OR_RETURN(result.optimizer, ParseOptimizerKind(config.optimizer()));
  TK_ASSIGN_OR_RETURN(result.storage, FromProto(config.storage()));
  TK_ASSIGN_OR_RETURN(result.transfer, FromProto(config.transfer()));
  TK_RETURN_IF_ERROR(Validate(result));
  return result;
}

absl::StatusOr<v1::JobRecord> ParseJobRecord(const std::string& json) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  v1::JobRecord record;
  if (!google::protobuf::util::JsonStringToMessage(json, &record, options).ok()) {
    return absl::DataLossError("the job record is damaged: it does not parse");
  }
  if (record.format_version() <= kJobRecordFormat) return record;
  return absl::FailedPreconditionError(
      absl::StrFormat("the job record has format %d, and this build reads %d; use a newer one",
                      record.format_version(), kJobRecordFormat));
}

v1::TaskReport::Error EncodeError(const absl::Status& error) {
  v1::TaskReport::Error message;
  message.set_code(error.raw_code());
  message.set_message(std::string(error.message().substr(0, kMaxErrorBytes)));
  return message;
}

absl::Status DecodeError(const v1::TaskReport::Error& error) {
  const bool known =
      error.code() > 0 && error.code() <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  return {known ? static_cast<absl::StatusCode>(error.code()) : absl::StatusCode::kUnknown,
          error.message().substr(0, kMaxErrorBytes)};
}

}  // namespace tensorkeep::proto
