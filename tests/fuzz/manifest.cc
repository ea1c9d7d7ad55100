// The files that describe a job: sealed JSON, the metrics log, and what Kubernetes is given.

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/store/sealed_json.h"
#include "cli/image/name.h"
#include "core/hash.h"
#include "kubernetes/json.h"
#include "kubernetes/yaml.h"
#include "master/resume/job_record.h"
#include "master/runtime/script_file.h"
#include "metrics/metrics_entry.h"
#include "proto/checkpoint.pb.h"
#include "proto/incarnation.pb.h"
#include "proto/job_record.pb.h"
#include "proto/script.pb.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/fuzz/blocks.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

// Decodes a file's text and encodes it again. Empty if it is refused.
using Recode = std::optional<std::string> (*)(const std::string&);

template <class T>
bool IsRefused(const absl::StatusOr<T>& decoded, Where where = Where::current()) {
  if (decoded.ok()) return false;
  RequireRefusal(decoded.status(),
                 {absl::StatusCode::kDataLoss, absl::StatusCode::kFailedPrecondition}, where);
  return true;
}

template <class File>
File FromJson(const std::string& text) {
  File file;
  Require(google::protobuf::util::JsonStringToMessage(text, &file).ok(), "a writer writes JSON");
  if constexpr (requires { file.clear_checksum(); }) file.clear_checksum();
  return file;
}

// The order of a map, and the sign of a zero, may change.
template <class File>
bool SaysTheSame(const std::string& a, const std::string& b) {
  return a == b || Equivalent(FromJson<File>(a), FromJson<File>(b));
}

// Returns the text as the project's writer spells it, if it is accepted.
template <class File>
std::optional<std::string> CheckReadsBack(const std::string& text, Recode recode) {
  std::optional<std::string> written = recode(text);
  if (!written) return std::nullopt;
  const std::optional<std::string> rewritten = recode(*written);
  Require(rewritten && SaysTheSame<File>(*written, *rewritten), "what is written reads back");
  return written;
}

std::string Resealed(std::string text) {
  constexpr std::string_view kBeforeSeal = R"("checksum": ")";
  constexpr size_t kDigits = 16;
  const size_t field = text.find(kBeforeSeal);
  const size_t seal = field + kBeforeSeal.size();
  if (field == std::string::npos || seal + kDigits > text.size()) return text;
  return text.replace(seal, kDigits,
                      absl::StrFormat("%016x", HashText(text.substr(seal + kDigits))));
}

// A mutation of the binary message is far likelier to reach the checks behind the JSON parser.
enum SealedForm : uint8_t { kAsItIs, kResealed, kBinary, kSealedForms };

template <class File, Recode recode>
bool RunSealed(Input input) {
  const int form = input.Choice() % kSealedForms;
  std::string text(input.Rest());
  if (form == kResealed) text = Resealed(text);
  if (form == kBinary) {
    File file;
    if (!file.ParseFromString(text)) return false;
    file.DiscardUnknownFields();
    text = Must(checkpoint::EncodeSealed(file, 1));
  }
  const std::optional<std::string> written = CheckReadsBack<File>(text, recode);
  if (!written || written->empty()) return written.has_value();

  const uint64_t hash = HashText(text);
  std::string damaged = *written;
  char& byte = damaged[hash % damaged.size()];
  byte = static_cast<char>(byte ^ (1 << (hash >> 61)));
  const std::optional<std::string> read = recode(damaged);
  Require(!read || SaysTheSame<File>(*written, *read), "a flipped bit is refused, or harmless");
  return true;
}

template <class File>
std::vector<std::string> InEachForm(const std::string& text) {
  return {Input::Of({kAsItIs}, {text}), Input::Of({kResealed}, {text}),
          Input::Of({kBinary}, {FromJson<File>(text).SerializeAsString()})};
}

std::optional<std::string> RecodeManifest(const std::string& text) {
  const absl::StatusOr<checkpoint::Manifest> manifest = checkpoint::DecodeManifest(text);
  if (IsRefused(manifest)) return std::nullopt;
  for (size_t i = 0; i < manifest->tensors.size(); ++i) {
    const checkpoint::SavedTensor& tensor = manifest->tensors[i];
    Require(Must(manifest->FindTensor(tensor.spec.name)) == i, "a listed tensor is found");
    Require(tensor.blocks() >= 0 && tensor.BlockSize(1) >= sizeof(float), "no count overflows");
  }
  for (const checkpoint::ShardFiles& shard : manifest->shards) {
    for (const checkpoint::SavedFile& file : shard.files) {
      const std::filesystem::path path = std::filesystem::path("/shard") / file.name.c_str();
      Require(path.lexically_normal().parent_path() == "/shard" && path.filename() == file.name,
              "a listed file is in its shard's folder");
    }
  }
  return Must(checkpoint::EncodeManifest(*manifest));
}

std::vector<std::string> ManifestSeeds() {
  const std::vector reports = {SampleReport(0), SampleReport(1)};
  checkpoint::Manifest manifest = Must(checkpoint::AssembleManifest(
      {Mode::kAsync, 2, 7}, reports, absl::FromUnixMillis(1'700'000'000'123)));
  manifest.job = "job";
  manifest.keep = 3;
  manifest.incarnation = 8;
  manifest.job_id = 9;
  manifest.stages = "stages";
  return InEachForm<v1::ManifestFile>(Must(checkpoint::EncodeManifest(manifest)));
}

std::string IncarnationText(const checkpoint::Incarnation& incarnation) {
  checkpoint::FaultFileSystem fs;
  Must(checkpoint::WriteIncarnation(checkpoint::CheckpointStore("/", fs), incarnation));
  return Must(checkpoint::ReadFile(fs, "/incarnation"));
}

std::optional<std::string> RecodeIncarnation(const std::string& text) {
  checkpoint::FaultFileSystem fs;
  Must(checkpoint::WriteFileAtomically(fs, "/incarnation", text));
  const auto incarnation = checkpoint::ReadIncarnation(checkpoint::CheckpointStore("/", fs));
  if (IsRefused(incarnation)) return std::nullopt;
  return IncarnationText(incarnation->value());
}

std::vector<std::string> IncarnationSeeds() {
  return InEachForm<v1::IncarnationFile>(IncarnationText(
      {.id = 8,
       .job_id = 9,
       .state = checkpoint::Incarnation::State::kCheckpointed,
       .origin = checkpoint::RestoreOptions{checkpoint::RestoreOptions::Kind::kNewRun, "/old", 10},
       .job = "job",
       .keep = 3,
       .address = "localhost:1",
       .final_version = 20}));
}

std::optional<std::string> RecodeStages(const std::string& text) {
  const absl::StatusOr<master::ScriptRecord> record = master::DecodeScriptRecord(text, Mode::kSync);
  if (absl::IsInvalidArgument(record.status()) || IsRefused(record)) return std::nullopt;
  return Must(master::EncodeScriptRecord(*record));
}

std::vector<std::string> StagesSeeds() {
  const master::StageRecord stage = {SampleStage(), 1, 5, 12, 160, SampleSums(), "monday"};
  return InEachForm<v1::StagesFile>(Must(master::EncodeScriptRecord({stage})));
}

std::optional<std::string> RecodeJobRecord(const std::string& text) {
  const absl::StatusOr<master::JobRecord> record = master::DecodeJobRecord(text);
  if (IsRefused(record)) return std::nullopt;
  return Must(master::EncodeJobRecord(*record));
}

bool RunJobRecord(Input input) {
  return CheckReadsBack<v1::JobRecord>(std::string(input.Rest()), RecodeJobRecord).has_value();
}

std::vector<std::string> JobRecordSeeds() {
  const master::DataIdentity data = {
      .files = {"/data/caf\xe9.csv"}, .records = 1000, .fingerprint = 5};
  return {Must(master::EncodeJobRecord(
      {.last_version = 40,
       .settings =
           Must(master::WithDefaults({.label = "click", .ignore = {"1"}, .model = ModelKind::kFm})),
       .training_data = data,
       .evaluation_data = data}))};
}

bool RunMetricsLine(Input input) {
  const std::optional<metrics::MetricsEntry> entry = metrics::MetricsEntry::Parse(input.Rest());
  if (!entry) return false;
  const std::string line = entry->ToLine();
  Require(line.find('\n') == line.size() - 1, "an entry takes one line");
  const std::optional<metrics::MetricsEntry> read = metrics::MetricsEntry::Parse(line);
  Require(read && read->ToLine() == line && read->evaluation == entry->evaluation,
          "an entry reads back");
  return true;
}

std::vector<std::string> MetricsLineSeeds() {
  metrics::MetricsEntry entry = {
      .version = 4, .records = 400, .time = absl::UnixEpoch(), .loss = 0.5};
  std::vector<std::string> seeds = {entry.ToLine()};
  for (const metrics::Metrics& metrics :
       {metrics::Metrics{.records = 9, .auc = 0.75, .logloss = 0.5, .accuracy = 1},
        metrics::Metrics{.records = 9, .named = {{"recall", 0.25}}}}) {
    entry.evaluation = metrics;
    seeds.push_back(entry.ToLine());
  }
  return seeds;
}

void CheckYamlReadsBack(const kubernetes::Json& value) {
  Require(Must(kubernetes::ParseYaml(kubernetes::ToYaml(value))) == value, "YAML reads back");
}

// The input is a document, and also a string in one.
bool RunYaml(Input input) {
  const std::string text(input.Rest());
  CheckYamlReadsBack(kubernetes::Json::object({{text, text}}));
  if (const auto object = kubernetes::ParseObject(text)) CheckYamlReadsBack(*object);
  const absl::StatusOr<kubernetes::Json> value = kubernetes::ParseYaml(text);
  if (value.ok()) {
    CheckYamlReadsBack(*value);
  } else {
    RequireRefusal(value.status(), {absl::StatusCode::kInvalidArgument});
  }
  return value.ok();
}

std::vector<std::string> YamlSeeds() {
  const std::string json =
      R"({"spec": {"args": ["--lr", "1e3", "a\nb\n", "\u00e9\t"], "n": [-1, 0.5, null, true, {}]}})";
  return {json, kubernetes::ToYaml(kubernetes::Json::parse(json)),
          "base: &b {a: 0x1f, b: 1_000, c: on}\npod:\n  <<: *b\n  d: !!binary /w==\n"};
}

bool RunImageName(Input input) {
  const std::string text(input.Rest());
  const absl::StatusOr<cli::ImageName> name = cli::ImageName::Parse(text);
  if (!name.ok()) {
    RequireRefusal(name.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const auto harmless = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-/:@").find(c) != std::string_view::npos;
  };
  Require(absl::ascii_isalnum(text.at(0)) && std::ranges::all_of(text, harmless),
          "a name is one word, and no flag, variable or path");
  Require(text.starts_with(name->registry) && text.ends_with(name->digest),
          "its parts are its own");
  return true;
}

std::vector<std::string> ImageNameSeeds() {
  return {"localhost:5000/team/model:v1.2", "model@sha256:" + std::string(64, 'a')};
}

}  // namespace

Target ManifestTarget() {
  return {"manifest",
          {{"manifest", RunSealed<v1::ManifestFile, RecodeManifest>, ManifestSeeds},
           {"incarnation", RunSealed<v1::IncarnationFile, RecodeIncarnation>, IncarnationSeeds},
           {"stages", RunSealed<v1::StagesFile, RecodeStages>, StagesSeeds},
           BlocksParser(),
           {"job-record", RunJobRecord, JobRecordSeeds},
           {"metrics-line", RunMetricsLine, MetricsLineSeeds},
           {"yaml", RunYaml, YamlSeeds},
           {"image-name", RunImageName, ImageNameSeeds}}};
}

}  // namespace tensorkeep::fuzz
