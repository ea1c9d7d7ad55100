#include "master/resume/job_record.h"

#include <absl/strings/escaping.h>
#include <google/protobuf/util/json_util.h>

#include "proto/job_convert.h"
#include "proto/job_record.pb.h"

namespace tensorkeep::master {
namespace {

using Texts = google::protobuf::RepeatedPtrField<std::string>;

// A task's stream id has 23 bits for the run's number.
constexpr uint32_t kMaxRun = (1U << 23) - 1;

void Escape(const std::vector<std::string>& texts, Texts& escaped) {
  for (const std::string& text : texts) escaped.Add(absl::CEscape(text));
}

absl::StatusOr<std::string> Unescape(const std::string& escaped) {
  std::string text;
  if (absl::CUnescape(escaped, &text)) return text;
  return absl::InvalidArgumentError("a name is badly escaped");
}

absl::StatusOr<std::vector<std::string>> Unescape(const Texts& escaped) {
  std::vector<std::string> texts;
  for (const std::string& text : escaped) {
    TK_ASSIGN_OR_RETURN(texts.emplace_back(), Unescape(text));
  }
  return texts;
}

void WriteData(const DataIdentity& data, v1::JobRecord::Data& message) {
  Escape(data.files, *message.mutable_files());
  message.set_synthetic(data.synthetic);
  message.set_records(data.records);
  message.set_fingerprint(data.fingerprint);
  message.set_followed(data.followed);
}

absl::StatusOr<DataIdentity> ReadData(const v1::JobRecord::Data& message) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> files, Unescape(message.files()));
  return DataIdentity{files, message.synthetic(), message.records(), message.fingerprint(),
                      message.followed()};
}

void WriteSettings(const RunSettings& settings, v1::JobRecord& message) {
  message.set_mode(ModeName(settings.mode));
  message.set_staleness_modulation(settings.staleness_modulation);
  message.set_seed(settings.seed);
  *message.mutable_model() = proto::ToProto(settings.model);
  message.set_batch_size(settings.batch_size);
  message.set_batches_per_step(settings.batches_per_step);
  message.set_epochs(settings.epochs);
  message.set_label(absl::CEscape(settings.data.label));
  Escape(settings.data.ignore, *message.mutable_ignore());
  Escape(settings.data.categorical, *message.mutable_categorical());
  Escape(settings.data.numeric, *message.mutable_numeric());
  Escape(settings.data.multi_valued, *message.mutable_multi_valued());
  message.set_weight(absl::CEscape(settings.data.weight));
  message.set_positive(absl::CEscape(settings.data.positive));
}

absl::StatusOr<RunSettings> ReadSettings(const v1::JobRecord& message) {
  RunSettings settings = {
      .mode = message.mode() == ModeName(Mode::kSync) ? Mode::kSync : Mode::kAsync,
      .staleness_modulation = message.staleness_modulation(),
      .seed = message.seed(),
      .batch_size = message.batch_size(),
      .batches_per_step = message.batches_per_step(),
      .epochs = message.epochs()};
  if (message.mode() != ModeName(settings.mode)) return absl::InvalidArgumentError("unknown mode");
  TK_ASSIGN_OR_RETURN(settings.model, proto::FromProto(message.model()));
  settings.data.objective = settings.model.objective;
  TK_ASSIGN_OR_RETURN(settings.data.label, Unescape(message.label()));
  TK_ASSIGN_OR_RETURN(settings.data.ignore, Unescape(message.ignore()));
  TK_ASSIGN_OR_RETURN(settings.data.categorical, Unescape(message.categorical()));
  TK_ASSIGN_OR_RETURN(settings.data.numeric, Unescape(message.numeric()));
  TK_ASSIGN_OR_RETURN(settings.data.multi_valued, Unescape(message.multi_valued()));
  TK_ASSIGN_OR_RETURN(settings.data.weight, Unescape(message.weight()));
  TK_ASSIGN_OR_RETURN(settings.data.positive, Unescape(message.positive()));
  TK_RETURN_IF_ERROR(Validate(settings));
  return settings;
}

absl::StatusOr<JobRecord> ReadRecord(const v1::JobRecord& message) {
  JobRecord record = {.run = message.run(),
                      .first_version = message.first_version(),
                      .last_version = message.last_version(),
                      .served = message.served(),
                      .failed = message.failed()};
  if (message.format_version() < 1 || record.run < 1 || record.run > kMaxRun ||
      record.first_version < 0 || record.last_version <= record.first_version) {
    return absl::InvalidArgumentError("its format, run or versions are out of range");
  }
  TK_ASSIGN_OR_RETURN(record.settings, ReadSettings(message));
  TK_ASSIGN_OR_RETURN(record.init_from, Unescape(message.init_from()));
  TK_ASSIGN_OR_RETURN(record.training_data, ReadData(message.training_data()));
  if (message.has_evaluation_data()) {
    TK_ASSIGN_OR_RETURN(record.evaluation_data, ReadData(message.evaluation_data()));
  }
  TK_ASSIGN_OR_RETURN(record.encoding, data::Encoding::Parse(message.encoding()));
  return record;
}

}  // namespace

absl::StatusOr<std::string> EncodeJobRecord(const JobRecord& record) {
  v1::JobRecord message;
  message.set_format_version(proto::kJobRecordFormat);
  message.set_run(record.run);
  message.set_first_version(record.first_version);
  message.set_last_version(record.last_version);
  message.set_served(record.served);
  message.set_failed(record.failed);
  WriteSettings(record.settings, message);
  message.set_init_from(absl::CEscape(record.init_from));
  WriteData(record.training_data, *message.mutable_training_data());
  if (record.evaluation_data) {
    WriteData(*record.evaluation_data, *message.mutable_evaluation_data());
  }
  message.set_encoding(record.encoding.Serialize());

  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string text;
  const auto printed = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (printed.ok()) return text;
  return absl::InternalError("cannot encode the job record: " + printed.ToString());
}

absl::StatusOr<JobRecord> DecodeJobRecord(const std::string& text) {
  TK_ASSIGN_OR_RETURN(const v1::JobRecord message, proto::ParseJobRecord(text));
  absl::StatusOr<JobRecord> record = ReadRecord(message);
  if (record.ok()) return record;
  return absl::DataLossError(
      absl::StrCat("the job record is damaged: ", record.status().message()));
}

}  // namespace tensorkeep::master
