// Data files in every format, and what a scan of them tells the workers.

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <tuple>

#include "data/batch_reader.h"
#include "data/dataset.h"
#include "data/read/source.h"
#include "data/synthetic.h"
#include "data/text/decoder.h"
#include "data/text/gzip.h"
#include "data/text/parquet.h"
#include "data/text/zstandard.h"
#include "tests/fuzz/target.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::fuzz {
namespace {

// Each record's label, and the id, value and field of each of its features.
using Records = std::vector<std::pair<float, std::vector<std::tuple<int64_t, float, uint32_t>>>>;

constexpr uint32_t kUsualBatchSize = 4;

std::string Gzipped(std::string_view text) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream = {};
  Require(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kWithGzipHeader + 12, /*memLevel=*/1,
                       Z_DEFAULT_STRATEGY) == Z_OK,
          "zlib starts");
  std::vector<Bytef> in(text.begin(), text.end());
  std::vector<Bytef> out(deflateBound(&stream, in.size()) + 64);
  stream.next_in = in.data();
  stream.avail_in = in.size();
  stream.next_out = out.data();
  stream.avail_out = out.size();
  const int result = deflate(&stream, Z_FINISH);
  out.resize(stream.total_out);
  Require(deflateEnd(&stream) == Z_OK && result == Z_STREAM_END, "zlib finishes");
  return {out.begin(), out.end()};
}

enum Resaving : uint8_t { kNotResaved, kGzip, kGzipInTwoMembers, kCrLf, kResavings };

// The same records in other bytes, where that can be done.
std::optional<std::string> Resaved(std::string_view text, int resaving) {
  if (resaving == kNotResaved || data::IsGzip(text, "") || data::IsZstd(text, "") ||
      data::IsParquet(text, "")) {
    return std::nullopt;
  }
  if (resaving == kGzip) return Gzipped(text);
  const size_t cut = text.size() / 3;
  if (resaving == kGzipInTwoMembers)
    return Gzipped(text.substr(0, cut)) + Gzipped(text.substr(cut));
  if (text.find('\r') != std::string_view::npos || !data::CharsetOf(text, "").empty())
    return std::nullopt;
  return absl::StrReplaceAll(std::string(text), {{"\n", "\r\n"}});
}

void AppendRecords(const data::Minibatch& batch, const data::Encoding& encoding, Records& records) {
  Require(batch.offsets.size() == batch.size() + 1 && batch.offsets.front() == 0 &&
              std::ranges::is_sorted(batch.offsets) && batch.offsets.back() == batch.ids.size() &&
              batch.values.size() == batch.ids.size() && batch.fields.size() == batch.ids.size(),
          "a minibatch's arrays fit together");
  for (size_t record = 0; record < batch.size(); ++record) {
    const float label = batch.labels[record];
    Require(encoding.objective() == Objective::kBinary ? label == 0 || label == 1
                                                       : std::isfinite(label),
            "a label suits the objective");
    Require(std::isfinite(batch.weight(record)) && batch.weight(record) >= 0, "a weight is usable");
    auto& [kept_label, features] = records.emplace_back();
    kept_label = label;
    for (size_t i = batch.offsets[record]; i < batch.offsets[record + 1]; ++i) {
      Require(std::isfinite(batch.values[i]) && batch.fields[i] < encoding.field_count(),
              "a feature is finite, and in a field");
      features.emplace_back(batch.ids[i], batch.values[i], batch.fields[i]);
    }
  }
}

// As a worker does: from the text that the master sends.
data::BatchReader ReaderOf(const data::Dataset& data) {
  const std::string text = data.encoding().Serialize();
  const data::Encoding encoding = Must(data::Encoding::Parse(text));
  Require(encoding.Serialize() == text && encoding.Describe() == data.encoding().Describe(),
          "an encoding reads back");
  return Must(data::BatchReader::Open(data.SerializeSource(), encoding));
}

// Whatever a scan has accepted can be read.
Records ReadEpoch(const data::Dataset& data, std::optional<uint64_t> shuffle_seed = std::nullopt) {
  data::BatchReader reader = ReaderOf(data);
  Records records;
  for (uint64_t index = 0; index < data.batch_count(); ++index) {
    const data::BatchRanges where = data.Batch(index, shuffle_seed);
    const data::Minibatch batch = Must(reader.Read(where.ranges));
    Require(batch.size() == where.records, "a minibatch has the records that the index says");
    AppendRecords(batch, data.encoding(), records);
  }
  Require(records.size() == data.records(), "an epoch has the records that the scan counted");
  return records;
}

bool Scanned(const absl::StatusOr<data::Dataset>& data, Where where = Where::current()) {
  if (!data.ok()) RequireRefusal(data.status(), {absl::StatusCode::kInvalidArgument}, where);
  return data.ok();
}

// Reads `path` as evaluation, more training and prediction do. Returns whether any accepts it.
bool ReadWithEncoding(const std::string& path, const data::Encoding& encoding) {
  bool accepted = false;
  for (const auto scan :
       {data::Dataset::ScanWith, data::Dataset::ScanToContinue, data::Dataset::ScanToPredict}) {
    const absl::StatusOr<data::Dataset> data = scan({path}, encoding, kUsualBatchSize, {});
    if (!Scanned(data)) continue;
    ReadEpoch(*data);
    accepted = true;
  }
  return accepted;
}

data::DataOptions OptionsFrom(Input& input) {
  const auto column = [&] {
    const int number = input.Choice() % 8;
    return number == 0 ? std::string() : std::to_string(number);
  };
  data::DataOptions options = {.label = column()};
  if (const std::string name = column(); !name.empty()) options.ignore = {name};
  if (const std::string name = column(); !name.empty()) options.categorical = {name};
  if (input.Flag()) options.objective = Objective::kRegression;
  return options;
}

// Each part is a training file.
bool RunTraining(Input input) {
  const data::DataOptions options = OptionsFrom(input);
  const int resaving = input.Choice() % kResavings;
  const uint32_t batch_size = 1 + input.Choice();
  const ScratchDir dir;
  std::vector<std::string> paths;
  std::vector<std::string> copies;
  for (const std::string_view text : input.Parts()) {
    const std::string name = std::to_string(paths.size());
    paths.push_back(dir.Write(name, text));
    const std::optional<std::string> copy = Resaved(text, resaving);
    copies.push_back(copy ? dir.Write(name + ".copy", *copy) : paths.back());
  }
  const absl::StatusOr<data::Dataset> data =
      data::Dataset::ScanTraining(paths, options, batch_size);
  Records records = Scanned(data) ? ReadEpoch(*data) : Records();
  const absl::StatusOr<data::Dataset> copy =
      copies == paths ? data : data::Dataset::ScanTraining(copies, options, batch_size);
  Require(Scanned(copy) == data.ok(), "saving a file in another way does not change the verdict");
  if (!data.ok()) return false;

  Require(copy->encoding().Serialize() == data->encoding().Serialize(),
          "saving a file in another way does not change the encoding");
  Records shuffled = ReadEpoch(*copy, /*shuffle_seed=*/batch_size);
  std::ranges::sort(records);
  std::ranges::sort(shuffled);
  Require(shuffled == records, "neither that nor shuffling changes the records");
  return true;
}

// The first part is a training file, and the last is evaluated and scored.
bool RunEvaluation(Input input) {
  const data::DataOptions options = OptionsFrom(input);
  const int resaving = input.Choice() % kResavings;
  const std::vector<std::string_view> parts = input.Parts();
  const ScratchDir dir;
  const absl::StatusOr<data::Dataset> training =
      data::Dataset::ScanTraining({dir.Write("train", parts.front())}, options, kUsualBatchSize);
  if (!Scanned(training)) return false;
  const std::string text = Resaved(parts.back(), resaving).value_or(std::string(parts.back()));
  return ReadWithEncoding(dir.Write("test", text), training->encoding());
}

// The first part is an encoding, as a checkpoint holds it, and the last is a file for it.
bool RunEncoding(Input input) {
  const std::vector<std::string_view> parts = input.Parts();
  const absl::StatusOr<data::Encoding> encoding = data::Encoding::Parse(parts.front());
  if (!encoding.ok()) {
    RequireRefusal(encoding.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const ScratchDir dir;
  return ReadWithEncoding(dir.Write("test", parts.back()), *encoding);
}

// It opens no reader, so that no path from the fuzzer is followed.
bool RunSource(Input input) {
  const absl::StatusOr<data::DataSource> source = data::DataSource::Parse(input.Rest());
  if (!source.ok()) {
    RequireRefusal(source.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const std::string text = source->Serialize();
  Require(Must(data::DataSource::Parse(text)).Serialize() == text, "a list of files reads back");
  return true;
}

// A worker is told to read a range of a LIBSVM file that no scan has cut.
bool RunRange(Input input) {
  const data::ByteRange range = {.file = input.Choice() / 128U,
                                 .offset = input.Choice(),
                                 .length = input.Choice(),
                                 .skip = input.Choice() % 4U,
                                 .records = input.Choice() % 4U};
  const int resaving = input.Choice() % kResavings;
  const ScratchDir dir;
  const std::string text = Resaved(input.Rest(), resaving).value_or(std::string(input.Rest()));
  const absl::StatusOr<data::Dataset> data =
      data::Dataset::ScanTraining({dir.Write("train", text)}, {}, kUsualBatchSize);
  if (!Scanned(data)) return false;
  data::BatchReader reader = ReaderOf(*data);
  const std::vector<data::ByteRange> sound = data->Batch(0, std::nullopt).ranges;
  Records before;
  AppendRecords(Must(reader.Read(sound)), data->encoding(), before);

  const absl::StatusOr<data::Minibatch> batch = reader.Read({&range, 1});
  if (batch.ok()) {
    Records records;
    AppendRecords(*batch, data->encoding(), records);
    Require(records.size() == range.records, "a range gives its records, or an error");
  } else {
    RequireRefusal(batch.status(),
                   {absl::StatusCode::kInvalidArgument, absl::StatusCode::kFailedPrecondition});
  }
  Records after;
  AppendRecords(Must(reader.Read(sound)), data->encoding(), after);
  Require(after == before, "a bad range does not spoil the reader");
  return batch.ok();
}

constexpr const char* kLibsvmSample =
    "# two classes\n+1 3:1 17:0.5\n-1 qid:2 3:250 -4:1e-3\n1 9:1 # the last\n";

std::string SyntheticClicks() {
  const ScratchDir dir;
  std::ifstream file(
      Must(data::WriteSyntheticClicks(dir.path(), {.train_records = 8, .test_records = 1})).train);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string CriteoSample() {
  std::string text;
  for (int row = 0; row < 3; ++row) {
    const std::vector<int> integers(13, row * row);
    const std::vector<std::string> hashes(26, absl::StrCat("a", row, "0b1c2d"));
    absl::StrAppend(&text, row % 2, "\t", absl::StrJoin(integers, "\t"), "\t",
                    absl::StrJoin(hashes, "\t"), "\n");
  }
  return text;
}

// Each trains without options.
std::vector<std::string> SampleFiles() {
  return {kLibsvmSample,
          "1 0:3:1 2:17:0.5\n0 1:4:2001\n",
          SyntheticClicks(),
          CriteoSample(),
          ("\ufeffsep=;\r\nSales in May\r\nuserId;price;city;Label;\r\n7.0;1,5;Köln;yes;\r\n"
           "8;\u22122,25;\"a;\"\"b\"\"\r\nc\";No.;\r\n;;;;\r\n9;NA; Oslo ;YES;\r\n"),
          "|y|cost|tag\r0|>50K|3|$1,200\r1|<=50K|4|a\r2|>50K|5.5|b\r",
          "sep=§\nlabel§x\n1§red\n0§tan\n",
          ("label::at::tags::sample_weight::new::user_idx::later\n1::25/03/24 9:30 "
           "PM::a|B::2::yes::1e+05::\n"
           "0::45355.5::['c']::0.5::N::007::\nTotal::::::2.5::::::\n"),
          "label\ttext\n1\t\"a\" b\n0\t\"c\\\"d\"\n",
          std::string("\xff\xfey\0 \0x\0\n\0001\0 \0\xe9\0\n\0000\0 \0b\0", 24)};
}

std::vector<std::string> TrainingSeeds() {
  std::vector<std::string> seeds;
  for (const std::string& text : SampleFiles()) {
    for (const uint8_t resaving : {kGzip, kGzipInTwoMembers, kCrLf}) {
      seeds.push_back(Input::Of({0, 0, 0, 0, resaving, 1}, {text}));
    }
    seeds.push_back(Input::Of({0, 0, 0, 0, kNotResaved, 2}, {text, Gzipped(text)}));
  }
  seeds.push_back(Input::Of({2, 1, 3, 1, kCrLf, 0}, {"a,0.5,7,1\nb,-3,8,2\nc,40,7,4\n"}));
  return seeds;
}

std::vector<std::string> EvaluationSeeds() {
  std::vector<std::string> seeds;
  for (const std::string& text : SampleFiles()) {
    seeds.push_back(Input::Of({0, 0, 0, 0, kGzip}, {text, text}));
  }
  // Without labels.
  for (const char* text : {"3:1\n17:2\n", "? 3:1\n? 17:2\n"}) {
    seeds.push_back(Input::Of({0, 0, 0, 0, kNotResaved}, {kLibsvmSample, text}));
  }
  seeds.push_back(Input::Of({2, 0, 0, 0, kNotResaved}, {"a,1,2\nb,0,3\nc,1,5\n", "a,4\nc,\n"}));
  return seeds;
}

std::vector<std::string> EncodingSeeds() {
  const ScratchDir dir;
  std::vector<std::string> seeds;
  for (const std::string& text : SampleFiles()) {
    const data::Dataset data = Must(data::Dataset::ScanTraining({dir.Write("train", text)}, {}, 1));
    seeds.push_back(Input::Of({}, {data.encoding().Serialize(), text}));
  }
  return seeds;
}

std::vector<std::string> SourceSeeds() {
  const ScratchDir dir;
  const std::vector paths = {dir.Write("plain", kLibsvmSample),
                             dir.Write("packed", Gzipped(kLibsvmSample))};
  return {Must(data::Dataset::ScanTraining(paths, {}, 1)).SerializeSource()};
}

std::vector<std::string> RangeSeeds() {
  return {Input::Of({0, 14, 40, 0, 1, kNotResaved}, {kLibsvmSample}),
          Input::Of({0, 0, 60, 1, 1, kGzip}, {kLibsvmSample})};
}

}  // namespace

Target ReadersTarget() {
  return {"readers",
          {{"training", RunTraining, TrainingSeeds},
           {"evaluation", RunEvaluation, EvaluationSeeds},
           {"encoding", RunEncoding, EncodingSeeds},
           {"source", RunSource, SourceSeeds},
           {"range", RunRange, RangeSeeds}}};
}

}  // namespace tensorkeep::fuzz
