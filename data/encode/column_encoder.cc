#include "data/encode/column_encoder.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/text.h"
#include "data/infer/column_profile.h"
#include "data/infer/matching.h"
#include "data/read/sparse_record.h"

namespace tensorkeep::data {
namespace {

// The schema's columns, under the names by which they are given.
std::vector<Column> NamedColumns(const Schema& schema) {
  if (schema.format != Format::kTable) return {{"features", ColumnRole::kCategorical}};
  std::vector<Column> columns;
  columns.reserve(schema.columns.size());
  for (const Column& column : schema.columns) {
    columns.push_back(
        {column.name.empty() ? std::to_string(columns.size() + 1) : column.name, column.role});
  }
  return columns;
}

Place RecordOf(size_t record) { return {.line = record + 1}; }

absl::Status CheckText(const TextColumn& column) {
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  if (std::ranges::count_if(column.text(), is_ascii) == std::ssize(column.text())) {
    return absl::OkStatus();
  }
  for (size_t record = 0; record < column.size(); ++record) {
    if (base::IsUtf8(column[record])) continue;
    return BadInput("%s: column %s is not UTF-8 text", RecordOf(record).ToString(),
                    base::Quote(column.name()));
  }
  return absl::OkStatus();
}

// A line may begin with a label, which is ignored. A damaged first feature must not pass for one.
absl::Status CheckFirstWord(std::string_view line, Format format) {
  const std::string_view word = FirstWord(line);
  if (word.find(':') == std::string_view::npos || IsFeature(word, format)) return absl::OkStatus();
  return BadInput("%s is neither a label nor a feature", base::Quote(word));
}

}  // namespace

std::vector<std::string> FeatureColumns(const Encoding& encoding) {
  std::vector<std::string> names;
  for (const Column& column : NamedColumns(encoding.schema())) {
    if (column.is_feature()) names.push_back(column.name);
  }
  return names;
}

ColumnEncoder::ColumnEncoder(const Encoding& encoding, std::optional<DateOrder> date_order)
    : encoding_(encoding), date_order_(date_order), encoder_(encoding, /*mean_weight=*/1) {}

absl::StatusOr<size_t> ColumnEncoder::Start(std::span<const TextColumn> columns) {
  columns_ = columns;
  if (!names_ || !std::ranges::equal(*names_, columns, {}, {}, &TextColumn::name)) {
    TK_RETURN_IF_ERROR(Match());
  }
  const TextColumn& first = columns.front();
  for (const TextColumn& column : columns) {
    if (column.size() == first.size()) continue;
    return BadInput("column %s has %d values, and column %s has %d; give each one for every record",
                    base::Quote(column.name()), column.size(), base::Quote(first.name()),
                    first.size());
  }
  TK_RETURN_IF_ERROR(Check());
  return first.size();
}

absl::Status ColumnEncoder::Match() {
  names_.reset();
  if (columns_.size() > kMaxColumns) return BadInput("there are over %d columns", kMaxColumns);
  const Schema named = {.columns = NamedColumns(encoding_.schema()), .has_header = true};
  FileHead head = {.width = static_cast<uint32_t>(columns_.size()), .has_header = true};
  absl::flat_hash_map<std::string, int> unused;  // Training data may repeat a name.
  for (const Column& column : named.columns) ++unused[column.name];
  for (const TextColumn& column : columns_) {
    head.names.push_back(column.name());
    if (const auto known = unused.find(column.name());
        known != unused.end() && known->second-- == 0) {
      return BadInput("column %s is given twice", base::Quote(column.name()));
    }
  }
  TK_ASSIGN_OR_RETURN(dialect_, MatchColumns(named, head, Purpose::kScoring));
  names_ = std::move(head.names);
  return absl::OkStatus();
}

absl::Status ColumnEncoder::Check() {
  const std::vector<Column>& known = encoding_.schema().columns;
  std::vector<ColumnProfile> profiles;
  profiles.reserve(known.size());
  ColumnProfile::FileEvidence evidence;
  for (size_t i = 0; i < dialect_.positions.size(); ++i) {
    if (dialect_.positions[i] == kNoCell) continue;
    const TextColumn& column = columns_[dialect_.positions[i]];
    TK_RETURN_IF_ERROR(CheckText(column));
    if (known.empty()) continue;
    if (column.has_rounded_floats() && known[i].role >= ColumnRole::kCategorical &&
        known[i].role <= ColumnRole::kList) {
      return BadInput("column %s has ids that a float cannot hold; give them as text or integers",
                      base::Quote(column.name()));
    }
    // A few records may well have only new categories.
    ColumnProfile& profile =
        profiles.emplace_back(known[i], ColumnName(known, i), ColumnProfile::NewCategories::kAllow);
    for (size_t record = 0; record < column.size(); ++record) {
      profile.Add(TrimCell(column[record]), RecordOf(record), /*label_class=*/0);
    }
    profile.AddEvidenceTo(evidence);
  }
  auto profile = profiles.begin();
  for (size_t i = 0; i < known.size(); ++i) {
    if (dialect_.positions[i] == kNoCell) continue;
    TK_RETURN_IF_ERROR(WithContext((profile++)->EndFile(evidence, /*separator=*/","),
                                   "column " + ColumnName(known, i)));
  }
  const absl::StatusOr<DateOrder> order = evidence.dates.Decide(date_order_);
  if (order.ok()) dialect_.date_order = *order;
  std::string times;
  for (size_t i = 0; !order.ok() && i < known.size(); ++i) {
    if (known[i].role != ColumnRole::kTime) continue;
    absl::StrAppend(&times, times.empty() ? "column " : " or ", ColumnName(known, i));
  }
  return WithContext(order.status(), times);
}

absl::StatusOr<Minibatch> ColumnEncoder::Encode(size_t begin, size_t end) {
  const Format format = encoding_.schema().format;
  Minibatch batch;
  const auto append_line = [&](std::string_view line) -> absl::Status {
    TK_RETURN_IF_ERROR(CheckFirstWord(line, format));
    return encoder_.Append(line, dialect_, batch);
  };
  std::vector<std::string_view> cells(columns_.size());
  for (size_t record = begin; record < end; ++record) {
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = TrimCell(columns_[i][record]);
    const absl::Status encoded =
        format == Format::kTable
            ? encoder_.Append(cells, dialect_, batch)
            : WithContext(append_line(cells[dialect_.positions[0]]), "column features");
    if (!encoded.ok()) return WithContext(encoded, RecordOf(record).ToString());
    if (batch.ids.size() > kMaxFeaturesPerBatch) {
      return BadInput("%d records have over %d features", batch.size(), kMaxFeaturesPerBatch);
    }
  }
  return batch;
}

}  // namespace tensorkeep::data
