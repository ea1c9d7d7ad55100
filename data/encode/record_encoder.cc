#include "data/encode/record_encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/hash.h"
#include "data/values/lists.h"
#include "data/values/numbers.h"
#include "data/values/times.h"

namespace tensorkeep::data {
namespace {

// The features of a column that are not categories. Bucket b is kFirstBucket + b.
enum Special : uint64_t { kMissing, kScaledValue, kFirstBucket };

uint64_t SpecialId(uint32_t field, uint64_t special) { return HashCombine(field, special); }

// The features of a time.
enum TimePart : uint64_t { kHour, kWeekday, kDayOfMonth, kMonthOfAYear, kTimeParts };

}  // namespace

// Appends features, without a check for room at each.
class RecordEncoder::Writer {
 public:
  Writer(Minibatch& batch, size_t most) : batch_(batch), size_(batch.ids.size()) { MakeRoom(most); }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() { Resize(size_); }

  void MakeRoom(size_t more) { Resize(batch_.ids.size() + more); }

  void Add(uint64_t id, float value, uint32_t field) {
    batch_.ids[size_] = static_cast<int64_t>(id);
    batch_.values[size_] = value;
    batch_.fields[size_++] = field;
  }

 private:
  void Resize(size_t size) {
    batch_.ids.resize(size);
    batch_.values.resize(size);
    batch_.fields.resize(size);
  }

  Minibatch& batch_;
  size_t size_;
};

RecordEncoder::RecordEncoder(Encoding encoding, double mean_weight)
    : encoding_(std::move(encoding)), mean_weight_(mean_weight) {
  const std::vector<Column>& columns = encoding_.schema().columns;
  uint32_t field_count = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = columns[i];
    if (column.role == ColumnRole::kLabel) label_column_ = i;
    if (column.role == ColumnRole::kWeight) weight_column_ = i;
    const uint32_t number = field_count;
    field_count += column.has_field() ? 1 : 0;
    if (!column.is_feature()) continue;
    Field& field = fields_.emplace_back(Field{.number = number,
                                              .index = i,
                                              .column = &column,
                                              .category_seed = Mix(number),
                                              .missing_id = SpecialId(number, kMissing),
                                              .scaled_value_id = SpecialId(number, kScaledValue)});
    if (column.role != ColumnRole::kNumeric) continue;
    for (size_t bucket = 0; bucket <= column.numeric.bounds.size(); ++bucket) {
      field.bucket_ids.push_back(SpecialId(number, kFirstBucket + bucket));
    }
  }
}

absl::Status RecordEncoder::Append(std::string_view record, const Dialect& dialect,
                                   Minibatch& batch) {
  if (encoding_.schema().format == Format::kTable) {
    TK_RETURN_IF_ERROR(splitter_.Split(record, dialect.separator, dialect.width));
    return Append(splitter_.cells(), dialect, batch);
  }
  TK_ASSIGN_OR_RETURN(const std::string_view label, AppendSparse(record, dialect.purpose, batch));
  return EndRecord(label, dialect.purpose, batch);
}

absl::Status RecordEncoder::Append(std::span<const std::string_view> cells, const Dialect& dialect,
                                   Minibatch& batch) {
  TK_ASSIGN_OR_RETURN(const std::string_view label, AppendRow(cells, dialect, batch));
  return EndRecord(label, dialect.purpose, batch);
}

absl::Status RecordEncoder::EndRecord(std::string_view label, Purpose purpose,
                                      Minibatch& batch) const {
  float value = 0;
  if (purpose == Purpose::kLabelled) {
    TK_ASSIGN_OR_RETURN(value, encoding_.schema().label.Encode(label));
  }
  batch.labels.push_back(value);
  batch.offsets.push_back(static_cast<uint32_t>(batch.ids.size()));
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> RecordEncoder::AppendRow(std::span<const std::string_view> cells,
                                                          const Dialect& dialect,
                                                          Minibatch& batch) {
  const auto cell_of = [&](size_t column) {
    const uint32_t at = dialect.positions[column];
    return at == kNoCell ? std::string_view() : cells[at];
  };
  Writer out(batch, 2 * fields_.size());
  for (const Field& field : fields_) {
    const Column& column = *field.column;
    const std::string_view cell = cell_of(field.index);
    if (IsMissing(cell, column.spelling)) {
      out.Add(field.missing_id, 1, field.number);
    } else if (column.role == ColumnRole::kCategorical) {
      out.Add(HashText(CategoryIn(column, cell, scratch_), field.category_seed), 1, field.number);
    } else if (column.role == ColumnRole::kNumeric) {
      TK_RETURN_IF_ERROR(AppendNumber(field, cell, out));
    } else if (column.role == ColumnRole::kTime) {
      TK_RETURN_IF_ERROR(AppendTime(field, cell, dialect.date_order, out));
    } else {
      AppendList(field, cell, out);
    }
  }
  if (weight_column_) {
    const std::optional<double> weight = ParseCellNumber(cell_of(*weight_column_));
    batch.weights.push_back(weight ? static_cast<float>(*weight / mean_weight_) : 1);
  }
  return cell_of(label_column_);
}

absl::Status RecordEncoder::AppendNumber(const Field& field, std::string_view cell, Writer& out) {
  std::optional<double> value = ParseDigits(cell);
  if (!value) {
    TK_ASSIGN_OR_RETURN(value, QuantityIn(*field.column, cell));
  }
  const NumericCoding& coding = field.column->numeric;
  out.Add(field.bucket_ids[coding.Bucket(*value)], 1, field.number);
  if (coding.scaling) out.Add(field.scaled_value_id, coding.scaling->Apply(*value), field.number);
  return absl::OkStatus();
}

absl::Status RecordEncoder::AppendTime(const Field& field, std::string_view cell, DateOrder order,
                                       Writer& out) {
  absl::CivilMinute minute;
  if (const std::optional<Time> time = ParseTime(cell, order)) {
    minute = time->minute;
  } else {
    TK_ASSIGN_OR_RETURN(const double number, UsableCellNumber(cell));
    minute = TimeOfNumber(number);
  }
  const auto add = [&](TimePart part, int64_t value) {
    out.Add(HashCombine(HashCombine(field.category_seed, part), value), 1, field.number);
  };
  out.MakeRoom(kTimeParts);
  add(kHour, minute.hour());
  add(kWeekday, static_cast<int>(absl::GetWeekday(minute)));
  add(kDayOfMonth, minute.day());
  add(kMonthOfAYear, (12 * minute.year()) + minute.month());
  return absl::OkStatus();
}

// An item has the id that it would have as a category. The values' squares add up to 1.
void RecordEncoder::AppendList(const Field& field, std::string_view cell, Writer& out) {
  item_ids_.clear();
  ForEachItem(cell, field.column->splits_at_spaces, [&](std::string_view item) {
    item_ids_.push_back(HashText(CategoryIn(*field.column, item, scratch_), field.category_seed));
  });
  if (item_ids_.empty()) item_ids_.push_back(field.missing_id);
  out.MakeRoom(item_ids_.size());
  const float value = 1 / std::sqrt(static_cast<float>(item_ids_.size()));
  for (const uint64_t id : item_ids_) out.Add(id, value, field.number);
}

absl::StatusOr<std::string_view> RecordEncoder::AppendSparse(std::string_view record,
                                                             Purpose purpose, Minibatch& batch) {
  const Schema& schema = encoding_.schema();
  TK_RETURN_IF_ERROR(sparse_.Parse(record, schema.format, purpose));
  Writer out(batch, sparse_.features.size());
  for (const auto& [index, value, field] : sparse_.features) {
    if (field >= schema.field_count) return BadInput("field %d is not in the encoding", field);
    const auto found =
        schema.scalings.empty() ? schema.scalings.end() : schema.scalings.find(index);
    const Scaling scaling = found == schema.scalings.end() ? Scaling{} : found->second;
    out.Add(static_cast<uint64_t>(index), scaling.Apply(value), field);
  }
  return sparse_.label;
}

}  // namespace tensorkeep::data
