#include "client/push_encoder.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "client/bag_route.h"
#include "core/floats.h"
#include "core/placement.h"
#include "core/text.h"
#include "proto/shard_convert.h"

namespace tensorkeep {
namespace {

absl::Status Refuse(OperationKind kind, const TensorSpec& spec, const std::string& problem) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", OperationName(kind), " for ", Quote(spec.name), " ", problem));
}

// Copying and checking go in runs that stay in the L1 cache.
constexpr size_t kFloatsPerCheck = 2048;

bool CopyIfFinite(std::span<const float> from, float* to) {
  for (size_t at = 0; at < from.size(); at += kFloatsPerCheck) {
    const auto run = from.subspan(at, std::min(kFloatsPerCheck, from.size() - at));
    if (!AllFinite(std::as_bytes(run))) return false;
    std::ranges::copy(run, to + at);
  }
  return true;
}

// Puts one row for each routed id in `out`. False if anything is not finite.
bool GatherRows(const Route& route, OperationKind kind, size_t width, std::span<const float> rows,
                std::span<float> out) {
  const size_t run = std::max<size_t>(1, kFloatsPerCheck / width);
  const auto copy = [&](size_t routed, size_t in_batch, size_t count) {
    CopyFloats(&out[routed * width], &rows[in_batch * width], count * width);
  };
  for (int32_t shard = 0; shard < route.shard_count(); ++shard) {
    for (size_t begin = route.begin(shard); begin < route.end(shard); begin += run) {
      const size_t count = std::min(run, route.end(shard) - begin);
      route.ForEachRun(begin, begin + count, copy);
      if (!AllFinite(std::as_bytes(out.subspan(begin * width, count * width)))) return false;
    }
  }
  for (const Repeat& repeat : route.repeats()) {
    float* merged = &out[route.RoutedAt(repeat.first) * width];
    const std::span<const float> row = rows.subspan(repeat.at * width, width);
    if (kind == OperationKind::kGradient) {
      AddFloats(merged, row.data(), width);
    } else {
      if (!AllFinite(std::as_bytes(row))) return false;
      CopyFloats(merged, row.data(), width);
    }
  }
  // A sum with a term that is not finite is not finite either.
  const auto sum_is_finite = [&](const Repeat& repeat) {
    return AllFinite(std::as_bytes(out.subspan(route.RoutedAt(repeat.first) * width, width)));
  };
  return 4 * route.repeats().size() > route.size()
             ? AllFinite(std::as_bytes(out))
             : std::ranges::all_of(route.repeats(), sum_is_finite);
}

// Sets the operation's scale to suit.
Bytes ForTransfer(FloatBuffer values, Operation& operation) {
  operation.scale = ScaleFor(operation.precision, values.span());
  return ToPrecision(std::move(values).Share(), operation.precision, operation.scale);
}

}  // namespace

PushEncoder::PushEncoder(const RouteCache& routes, Mode mode, Precision transfer)
    : routes_(routes),
      shard_count_(routes.shard_count()),
      mode_(mode),
      transfer_(transfer),
      push_{.shards = std::vector<Outbox>(shard_count_)},
      held_bytes_(shard_count_) {}

absl::StatusOr<EncodedPush> PushEncoder::Encode(const Update& update, uint64_t client,
                                                const RouteCache& routes, Mode mode) {
  std::map<std::string_view, std::optional<double>> rates;
  for (const Update::Rate& rate : update.rates_) {
    TK_RETURN_IF_ERROR(CheckLearningRate(rate.tensor.spec().name, rate.rate));
    rates[rate.tensor.spec().name] = rate.rate;
  }
  // Gradients are summed here, so that a sum that overflows is refused before any shard sees it.
  std::map<std::string_view, std::vector<const Entry*>> gradients;
  PushEncoder encoder(routes, mode, update.transfer_);
  for (const Entry& entry : update.entries_) {
    TK_RETURN_IF_ERROR(Check(entry, client));
    if (entry.kind == OperationKind::kGradient) {
      gradients[entry.tensor.spec().name].push_back(&entry);
    } else {
      const Entry* const edit = &entry;
      TK_RETURN_IF_ERROR(encoder.Add({&edit, 1}, std::nullopt));
    }
  }
  for (const auto& [name, entries] : gradients) {
    TK_RETURN_IF_ERROR(encoder.Add(entries, rates[name]));
  }
  TK_RETURN_IF_ERROR(CheckPushSize(std::ranges::max(encoder.held_bytes_)));
  encoder.push_.has_gradients = !gradients.empty();
  encoder.push_.computed_at = update.computed_at_;
  return std::move(encoder.push_);
}

absl::Status PushEncoder::Check(const Entry& entry, uint64_t client) {
  const TensorSpec& spec = entry.tensor.spec();
  if (entry.tensor.client_ != client) {
    return Refuse(entry.kind, spec, "uses another client's tensor; declare it with this client");
  }
  if (spec.is_table() != entry.ids.has_value()) {
    return Refuse(entry.kind, spec,
                  spec.is_table() ? "needs ids: it is a table" : "has ids, but it is dense");
  }
  std::vector<int64_t> shape = spec.shape;
  size_t expected = spec.elements();
  if (entry.ids) {
    const size_t rows = entry.bags ? entry.bags->offsets.size() : entry.ids->size();
    shape.insert(shape.begin(), static_cast<int64_t>(rows));
    expected *= rows;
  }
  if (entry.kind == OperationKind::kDelete || entry.values.size() == expected) {
    return absl::OkStatus();
  }
  return Refuse(entry.kind, spec,
                absl::StrCat("has shape [", entry.values.size(), "], but needs ",
                             ShapeToString(shape), ", which is ", expected, " values"));
}

absl::Status PushEncoder::Add(std::span<const Entry* const> entries,
                              std::optional<double> learning_rate) {
  const Entry& first = *entries.front();
  const TensorSpec& spec = first.tensor.spec();
  Operation blank{.kind = first.kind, .tensor = spec.name, .learning_rate = learning_rate};
  if (first.kind == OperationKind::kGradient) blank.precision = transfer_;
  if (!spec.is_table()) return AddDense(blank, entries);

  const size_t width = first.kind == OperationKind::kDelete ? 0 : spec.elements();
  if (entries.size() == 1 && !first.bags) return AddRows(blank, width, *first.ids, first.values);
  std::vector<int64_t> all_ids;
  std::vector<float> all_values;
  const auto append = [&](std::span<const int64_t> ids, std::span<const float> values) {
    all_ids.insert(all_ids.end(), ids.begin(), ids.end());
    all_values.insert(all_values.end(), values.begin(), values.end());
  };
  for (const Entry* entry : entries) {
    if (!entry->bags) {
      append(*entry->ids, entry->values);
      continue;
    }
    TK_ASSIGN_OR_RETURN(auto spread, AddBags(blank, *entry, entries.size() == 1));
    if (!spread) return absl::OkStatus();
    append(spread->ids, spread->values.span());
  }
  return AddRows(blank, width, all_ids, all_values);
}

absl::StatusOr<std::optional<RowsById>> PushEncoder::AddBags(const Operation& blank,
                                                             const Entry& entry, bool alone) {
  const Bags& bags = *entry.bags;
  const size_t width = entry.tensor.spec().elements();
  TK_ASSIGN_OR_RETURN(const std::vector<uint32_t> sizes, BagSizes(bags, entry.tensor.spec()));
  if (!AllFinite(std::as_bytes(entry.values))) return NotFiniteError(blank.tensor, blank.kind);
  std::vector<float> scaled(entry.values.begin(), entry.values.end());
  for (size_t bag = 0; bag < sizes.size(); ++bag) {
    const float factor = PoolingFactor(bags.pooling, sizes[bag]);
    for (float& value : std::span(scaled).subspan(bag * width, width)) value *= factor;
  }

  // Both sides spread to the same bits, unless the transfer rounds what is between them.
  const size_t spread_bytes = spread_bytes_ + (bags.ids.size() * width * sizeof(float));
  const bool may_send_bags = alone && spread_bytes <= kMaxSpreadBytes &&
                             (mode_ == Mode::kAsync || transfer_ == Precision::kFloat32) &&
                             SumsStayFinite(scaled, bags.ids.size());
  if (!may_send_bags) return SpreadOverIds(bags.ids, sizes, scaled);
  const BagRoute parts(bags.ids, sizes, shard_count_, width);
  if (!parts.Pays(routes_.Find(bags.ids)->size(), transfer_, transfer_)) {
    return SpreadOverIds(bags.ids, sizes, scaled);
  }

  spread_bytes_ = spread_bytes;
  FloatBuffer buffer(parts.bags().size() * width);
  for (size_t part = 0; part < parts.bags().size(); ++part) {
    CopyFloats(buffer.data() + (part * width), &scaled[parts.bags()[part] * width], width);
  }
  Operation operation = blank;
  const Bytes rows = ForTransfer(std::move(buffer), operation);
  const size_t row_bytes = width * BytesPerValue(transfer_);
  for (int32_t shard = 0; shard < shard_count_; ++shard) {
    parts.AddBlocks(shard, push_.shards[shard], [&](size_t first, auto part_sizes, Bytes ids) {
      operation.bag_sizes.assign(part_sizes.begin(), part_sizes.end());
      return MakeBlock(shard, operation, std::move(ids),
                       rows.Slice(first * row_bytes, part_sizes.size() * row_bytes));
    });
  }
  return std::nullopt;
}

absl::Status PushEncoder::AddRows(Operation blank, size_t width, std::span<const int64_t> ids,
                                  std::span<const float> values) {
  TK_RETURN_IF_ERROR(CheckIdCount(blank.tensor, ids.size()));
  const std::shared_ptr<const Route> found = routes_.Find(ids);
  const Route& route = *found;
  FloatBuffer buffer(route.size() * width);
  if (width > 0 && !GatherRows(route, blank.kind, width, values, buffer.span())) {
    return NotFiniteError(blank.tensor, blank.kind);
  }
  const Bytes rows = ForTransfer(std::move(buffer), blank);
  const size_t row_bytes = width * BytesPerValue(blank.precision);
  for (int32_t shard = 0; shard < shard_count_; ++shard) {
    const size_t begin = route.begin(shard);
    push_.shards[shard].Add(
        route.end(shard) - begin, sizeof(int64_t) + row_bytes, [&](size_t first, size_t count) {
          return MakeBlock(shard, blank, route.Ids(begin + first, count),
                           rows.Slice((begin + first) * row_bytes, count * row_bytes));
        });
  }
  return absl::OkStatus();
}

absl::Status PushEncoder::AddDense(Operation blank, std::span<const Entry* const> entries) {
  const BlockLayout layout(entries.front()->tensor.spec());
  // A buffer for each slice, as the allocator would map and fault in one large one every time.
  std::vector<FloatBuffer> sums;
  blank.scale = 0;
  for (int64_t id = 0; id < layout.slice_count(); ++id) {
    const auto slice_of = [&](const Entry* entry) {
      return entry->values.subspan(id * layout.width(), layout.WidthOf(id));
    };
    const std::span<float> sum = sums.emplace_back(layout.WidthOf(id)).span();
    bool finite = CopyIfFinite(slice_of(entries.front()), sum.data());
    for (const Entry* entry : entries.subspan(1)) {
      if (!finite) break;
      AddFloats(sum.data(), slice_of(entry).data(), sum.size());
      finite = AllFinite(std::as_bytes(sum));
    }
    if (!finite) return NotFiniteError(blank.tensor, blank.kind);
    blank.scale = std::max(blank.scale, ScaleFor(blank.precision, sum));
  }

  const size_t slice_bytes = layout.width() * BytesPerValue(blank.precision);
  for (int32_t shard = 0; shard < shard_count_; ++shard) {
    const std::vector<int64_t> slices = layout.SlicesOf(shard, shard_count_);
    push_.shards[shard].Add(slices.size(), slice_bytes, [&](size_t first, size_t count) {
      const auto ids = std::span(slices).subspan(first, count);
      Bytes values;
      for (const int64_t id : ids) {
        values.Append(ToPrecision(std::move(sums[id]).Share(), blank.precision, blank.scale));
      }
      return MakeBlock(shard, blank, Bytes::Own(std::vector(ids.begin(), ids.end())), values);
    });
  }
  return absl::OkStatus();
}

WireBlock PushEncoder::MakeBlock(int32_t shard, Operation operation, Bytes ids, Bytes values) {
  operation.ids = std::move(ids);
  operation.values = std::move(values);
  held_bytes_[shard] += HeldBytes({&operation, 1});
  return ToWire(std::move(operation));
}

}  // namespace tensorkeep
