#include "data/encode/record_encoder.h"

#include <utility>

#include "core/hash.h"
#include "data/infer/schema.h"

namespace tensorkeep::data {
namespace {

// The features of a column that are not categories. Bucket b is kFirstBucket + b.
enum Special : uint64_t { kMissing, kScaledValue, kFirstBucket };

uint64_t SpecialId(uint32_t field, uint64_t special) { return HashCombine(field, special); }

// Appends up to `most` features, without a check for room at each.
class FeatureWriter {
 public:
  FeatureWriter(Minibatch& batch, size_t most) : batch_(batch), size_(batch.ids.size()) {
    Resize(size_ + most);
  }
  FeatureWriter(const FeatureWriter&) = delete;
  FeatureWriter& operator=(const FeatureWriter&) = delete;
  ~FeatureWriter() { Resize(size_); }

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

}  // namespace

RecordEncoder::RecordEncoder(Encoding encoding) : encoding_(std::move(encoding)) {
  const std::vector<Column>& columns = encoding_.schema().columns;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].role == ColumnRole::kLabel) label_column_ = i;
    if (!columns[i].is_feature()) continue;
    const auto number = static_cast<uint32_t>(fields_.size());
    Field& field = fields_.emplace_back(Field{.column = i,
                                              .category_seed = Mix(number),
                                              .missing_id = SpecialId(number, kMissing),
                                              .scaled_value_id = SpecialId(number, kScaledValue)});
    if (columns[i].role != ColumnRole::kNumeric) continue;
    field.numeric = &columns[i].numeric;
    for (size_t bucket = 0; bucket <= field.numeric->bounds.size(); ++bucket) {
      field.bucket_ids.push_back(SpecialId(number, kFirstBucket + bucket));
    }
  }
}

absl::Status RecordEncoder::Append(std::string_view record, const Dialect& dialect,
                                   Minibatch& batch) {
  const Schema& schema = encoding_.schema();
  TK_ASSIGN_OR_RETURN(const std::string_view text,
                      schema.format == Format::kTable
                          ? AppendRow(record, dialect, batch)
                          : AppendSparse(record, dialect.purpose, batch));
  float label = 0;
  if (dialect.purpose == Purpose::kLabelled) {
    TK_ASSIGN_OR_RETURN(label, schema.label.Encode(text));
  }
  batch.labels.push_back(label);
  batch.offsets.push_back(static_cast<uint32_t>(batch.ids.size()));
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> RecordEncoder::AppendRow(std::string_view record,
                                                          const Dialect& dialect,
                                                          Minibatch& batch) {
  TK_RETURN_IF_ERROR(splitter_.Split(record, dialect.separator, dialect.width));
  const std::span<const std::string_view> cells = splitter_.cells();
  FeatureWriter out(batch, 2 * fields_.size());
  uint32_t number = 0;
  for (const Field& field : fields_) {
    const std::string_view cell = cells[dialect.positions[field.column]];
    if (IsMissing(cell)) {
      out.Add(field.missing_id, 1, number);
    } else if (field.numeric == nullptr) {
      const std::string_view category =
          splitter_.plain() ? CanonicalPlainCategory(cell) : CanonicalCategory(cell, scratch_);
      out.Add(HashText(category, field.category_seed), 1, number);
    } else {
      std::optional<double> value = ParseDigits(cell);
      if (!value) {
        TK_ASSIGN_OR_RETURN(value, UsableCellNumber(cell));
      }
      out.Add(field.bucket_ids[field.numeric->Bucket(*value)], 1, number);
      if (const std::optional<Scaling>& scaling = field.numeric->scaling) {
        out.Add(field.scaled_value_id, scaling->Apply(*value), number);
      }
    }
    ++number;
  }
  return label_column_ ? cells[dialect.positions[*label_column_]] : std::string_view();
}

absl::StatusOr<std::string_view> RecordEncoder::AppendSparse(std::string_view record,
                                                             Purpose purpose, Minibatch& batch) {
  const Schema& schema = encoding_.schema();
  TK_RETURN_IF_ERROR(sparse_.Parse(record, schema.format, purpose));
  FeatureWriter out(batch, sparse_.features.size());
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
