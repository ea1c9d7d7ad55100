#include "client/push/encoder.h"

#include <algorithm>
#include <bit>
#include <map>
#include <string_view>

#include "base/loops.h"
#include "base/parallel.h"
#include "base/text.h"
#include "client/routing/bag_route.h"
#include "core/bags.h"
#include "core/floats.h"
#include "core/hash.h"
#include "core/placement.h"
#include "core/precision.h"
#include "proto/shard_convert.h"

namespace tensorkeep::client {
namespace {

absl::Status Refuse(OperationKind kind, const TensorSpec& spec, const std::string& problem) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", OperationName(kind), " for ", base::Quote(spec.name), " ", problem));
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

// Adds up each id's rows in one pass over the batch, which memory streams best.
TK_WIDE_LOOPS void SumRows(const Route& route, size_t row_width, std::span<const float> rows,
                           std::span<float> out) {
  std::ranges::fill(out, -0.0F);  // Adding to this changes no bit.
  base::WithConstantWidth(row_width, [&](auto width) {
    const size_t count = rows.size() / width;
    for (size_t i = 0; i < count; ++i) {
      AddFloats(&out[route.RoutedAt(i) * width], &rows[i * width], width);
    }
  });
}

// Puts one row for each routed id in `out`. False if anything is not finite.
bool GatherRows(const Route& route, OperationKind kind, size_t width, std::span<const float> rows,
                std::span<float> out) {
  // A sum with a term that is not finite is not finite either.
  if (kind == OperationKind::kGradient && 4 * route.repeats().size() > route.size()) {
    SumRows(route, width, rows, out);
    return AllFinite(std::as_bytes(out));
  }
  const size_t run = std::max<size_t>(1, kFloatsPerCheck / width);
  const auto copy = [&](size_t routed, size_t in_batch, size_t count) {
    CopyFloats(&out[routed * width], &rows[in_batch * width], count * width);
  };
  for (int32_t shard = 0; shard < route.shard_count(); ++shard) {
    const size_t base = route.begin(shard);
    const auto gather = [&](size_t first, size_t last) {
      for (size_t begin = base + first; begin < base + last; begin += run) {
        const size_t count = std::min(run, base + last - begin);
        route.ForEachRun(begin, begin + count, copy);
        if (!AllFinite(std::as_bytes(out.subspan(begin * width, count * width)))) return false;
      }
      return true;
    };
    if (!base::AllShares(route.end(shard) - base, width * sizeof(float), gather)) return false;
  }
  return std::ranges::all_of(route.repeats(), [&](const Repeat& repeat) {
    const std::span<float> merged = out.subspan(route.RoutedAt(repeat.at) * width, width);
    if (kind == OperationKind::kGradient) {
      AddFloats(merged.data(), &rows[repeat.at * width], width);
    } else {
      CopyFloats(merged.data(), &rows[repeat.at * width], width);
    }
    return AllFinite(std::as_bytes(merged));
  });
}

// Sets the operation's scale to suit.
base::Bytes ForTransfer(FloatBuffer values, Operation& operation) {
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
  PushEncoder encoder(routes, mode, update.transfer_);
  TK_ASSIGN_OR_RETURN(const std::vector<Part> parts, encoder.Group(update, client));
  size_t bytes = 0;
  for (const Entry& entry : update.entries_) {
    bytes += entry.values.size_bytes() + (entry.ids ? entry.ids->size_bytes() : 0);
    encoder.push_.has_gradients |= entry.kind == OperationKind::kGradient;
    encoder.push_.only_deletes &= entry.kind == OperationKind::kDelete;
    if (entry.kind == OperationKind::kDelete && mode == Mode::kSync && entry.ids)
      encoder.push_.copied_bytes +=
          entry.ids->size() * entry.tensor.spec().elements() * sizeof(float);
    encoder.push_.tensors.push_back(entry.tensor);
  }
  std::vector<absl::StatusOr<Packing>> packings(parts.size());
  base::ForEachTensor(parts.size(), bytes / base::kCopiesPerLookup,
                      [&](size_t i) { packings[i] = encoder.Prepare(parts[i]); });
  for (const absl::StatusOr<Packing>& pack : packings) {
    TK_RETURN_IF_ERROR(pack.status());
    (*pack)(encoder);
  }
  encoder.push_.largest_part = std::ranges::max(encoder.held_bytes_);
  TK_RETURN_IF_ERROR(CheckPushSize(encoder.push_.largest_part));
  encoder.push_.computed_at = update.computed_at_;
  return std::move(encoder.push_);
}

uint64_t PushEncoder::Hash(const Update& update) {
  auto hash = static_cast<uint64_t>(update.transfer_);
  for (const Entry& entry : update.entries_) {
    hash = HashText(entry.tensor.spec().name, HashCombine(hash, static_cast<uint64_t>(entry.kind)));
    hash = HashBytes(std::as_bytes(entry.ids.value_or(std::span<const int64_t>())), hash);
    hash = HashBytes(std::as_bytes(entry.values), HashCombine(hash, entry.tensor.generation_));
    if (!entry.bags) continue;
    hash = HashBytes(std::as_bytes(entry.bags->offsets),
                     HashCombine(hash, static_cast<uint64_t>(entry.bags->pooling)));
  }
  for (const Update::Rate& rate : update.rates_) {
    hash = HashText(rate.tensor.spec().name, HashCombine(hash, std::bit_cast<uint64_t>(rate.rate)));
  }
  return hash;
}

absl::StatusOr<std::vector<PushEncoder::Part>> PushEncoder::Group(const Update& update,
                                                                  uint64_t client) const {
  std::map<std::string_view, std::optional<double>> rates;
  for (const Update::Rate& rate : update.rates_) {
    TK_RETURN_IF_ERROR(CheckLearningRate(rate.tensor.spec().name, rate.rate));
    rates[rate.tensor.spec().name] = rate.rate;
  }
  // Gradients are summed here, so that a sum that overflows is refused before any shard sees it.
  std::map<std::string_view, std::vector<const Entry*>> gradients;
  std::vector<Part> parts;
  for (const Entry& entry : update.entries_) {
    TK_RETURN_IF_ERROR(Check(entry, client));
    if (entry.kind == OperationKind::kGradient) {
      gradients[entry.tensor.spec().name].push_back(&entry);
    } else {
      parts.push_back({{&entry}});
    }
  }
  size_t spread_bytes = 0;
  for (auto& [name, entries] : gradients) {
    Part& part = parts.emplace_back(Part{std::move(entries), rates[name]});
    const Entry& first = *part.entries.front();
    // Both sides spread to the same bits, unless the transfer rounds what is between them.
    if (part.entries.size() > 1 || !first.bags ||
        (mode_ == Mode::kSync && transfer_ != Precision::kFloat32)) {
      continue;
    }
    const size_t own = first.bags->ids.size() * first.tensor.spec().elements() * sizeof(float);
    part.may_send_bags = spread_bytes + own <= kMaxSpreadBytes;
    if (part.may_send_bags) spread_bytes += own;
  }
  return parts;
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

absl::StatusOr<PushEncoder::Packing> PushEncoder::Prepare(const Part& part) const {
  const Entry& first = *part.entries.front();
  const TensorSpec& spec = first.tensor.spec();
  Operation blank{.kind = first.kind,
                  .tensor = spec.name,
                  .learning_rate = part.learning_rate,
                  .generation = first.tensor.generation_};
  if (first.kind == OperationKind::kGradient) blank.precision = transfer_;
  if (!spec.is_table()) return PrepareDense(blank, part.entries);

  const size_t width = first.kind == OperationKind::kDelete ? 0 : spec.elements();
  std::vector<int64_t> all_ids;
  std::vector<float> all_values;
  for (const Entry* entry : part.entries) {
    std::span<const int64_t> ids = *entry->ids;
    std::span<const float> values = entry->values;
    RowsById spread;
    if (entry->bags) {
      TK_ASSIGN_OR_RETURN(const std::vector<uint32_t> sizes, BagSizes(*entry->bags, spec));
      if (!AllFinite(std::as_bytes(values))) return NotFiniteError(blank.tensor, blank.kind);
      std::vector<float> scaled(values.begin(), values.end());
      ScaleBags(entry->bags->pooling, sizes, scaled);
      if (part.may_send_bags && SumsStayFinite(scaled, ids.size())) {
        if (Packing pack = PrepareBags(blank, *entry->bags, sizes, scaled)) return pack;
      }
      spread = SpreadOverIds(ids, sizes, scaled);
      ids = spread.ids;
      values = spread.values.span();
    }
    if (part.entries.size() == 1) return PrepareRows(blank, width, ids, values);
    all_ids.insert(all_ids.end(), ids.begin(), ids.end());
    all_values.insert(all_values.end(), values.begin(), values.end());
  }
  return PrepareRows(blank, width, all_ids, all_values);
}

PushEncoder::Packing PushEncoder::PrepareBags(Operation blank, const Bags& bags,
                                              std::span<const uint32_t> sizes,
                                              std::span<const float> scaled) const {
  if (bags.ids.empty()) return nullptr;
  const size_t width = scaled.size() / sizes.size();
  BagRoute parts(bags.ids, sizes, shard_count_, width);
  if (!parts.Pays(routes_.Find(bags.ids)->size(), transfer_, transfer_)) return nullptr;
  FloatBuffer buffer(parts.bags().size() * width);
  for (size_t part = 0; part < parts.bags().size(); ++part) {
    CopyFloats(buffer.data() + (part * width), &scaled[parts.bags()[part] * width], width);
  }
  const base::Bytes rows = ForTransfer(std::move(buffer), blank);
  const size_t row_bytes = width * BytesPerValue(transfer_);
  return [=, parts = std::move(parts)](PushEncoder& to) {
    Operation operation = blank;
    for (int32_t shard = 0; shard < to.shard_count_; ++shard) {
      parts.AddBlocks(
          shard, to.push_.shards[shard], [&](size_t first, auto part_sizes, base::Bytes ids) {
            operation.bag_sizes.assign(part_sizes.begin(), part_sizes.end());
            return to.MakeBlock(shard, operation, std::move(ids),
                                rows.Slice(first * row_bytes, part_sizes.size() * row_bytes));
          });
    }
  };
}

absl::StatusOr<PushEncoder::Packing> PushEncoder::PrepareRows(Operation blank, size_t width,
                                                              std::span<const int64_t> ids,
                                                              std::span<const float> values) const {
  TK_RETURN_IF_ERROR(CheckIdCount(blank.tensor, ids.size()));
  const std::shared_ptr<const Route> route = routes_.Find(ids);
  FloatBuffer buffer(route->size() * width);
  if (width > 0 && !GatherRows(*route, blank.kind, width, values, buffer.span())) {
    return NotFiniteError(blank.tensor, blank.kind);
  }
  const base::Bytes rows = ForTransfer(std::move(buffer), blank);
  const size_t row_bytes = width * BytesPerValue(blank.precision);
  return [=](PushEncoder& to) {
    for (int32_t shard = 0; shard < to.shard_count_; ++shard) {
      const size_t begin = route->begin(shard);
      to.push_.shards[shard].Add(
          route->end(shard) - begin, sizeof(int64_t) + row_bytes, [&](size_t first, size_t count) {
            return to.MakeBlock(shard, blank, route->Ids(begin + first, count),
                                rows.Slice((begin + first) * row_bytes, count * row_bytes));
          });
    }
  };
}

absl::StatusOr<PushEncoder::Packing> PushEncoder::PrepareDense(
    Operation blank, std::span<const Entry* const> entries) {
  const BlockLayout layout(entries.front()->tensor.spec());
  const auto slice_count = static_cast<size_t>(layout.slice_count());
  // A buffer for each slice, as the allocator would map and fault in one large one every time.
  std::vector<FloatBuffer> sums;
  sums.reserve(slice_count);
  for (int64_t id = 0; id < layout.slice_count(); ++id) sums.emplace_back(layout.WidthOf(id));
  std::vector<float> scales(slice_count);
  const auto sum_slices = [&](size_t begin, size_t end) {
    for (size_t id = begin; id < end; ++id) {
      const std::span<float> sum = sums[id].span();
      const auto slice_of = [&](const Entry* entry) {
        return entry->values.subspan(id * layout.width(), sum.size());
      };
      if (!CopyIfFinite(slice_of(entries.front()), sum.data())) return false;
      for (const Entry* entry : entries.subspan(1)) {
        AddFloats(sum.data(), slice_of(entry).data(), sum.size());
        if (!AllFinite(std::as_bytes(sum))) return false;
      }
      scales[id] = ScaleFor(blank.precision, sum);
    }
    return true;
  };
  if (!base::AllShares(slice_count, layout.width() * sizeof(float), sum_slices)) {
    return NotFiniteError(blank.tensor, blank.kind);
  }
  blank.scale = std::ranges::max(scales);
  std::vector<base::Bytes> slices;
  slices.reserve(slice_count);
  for (FloatBuffer& sum : sums) {
    slices.push_back(ToPrecision(std::move(sum).Share(), blank.precision, blank.scale));
  }

  return [=, slices = std::move(slices)](PushEncoder& to) {
    const size_t slice_bytes = layout.width() * BytesPerValue(blank.precision);
    for (int32_t shard = 0; shard < to.shard_count_; ++shard) {
      const std::vector<int64_t> own = layout.SlicesOf(shard, to.shard_count_);
      to.push_.shards[shard].Add(own.size(), slice_bytes, [&](size_t first, size_t count) {
        const auto ids = std::span(own).subspan(first, count);
        base::Bytes values;
        for (const int64_t id : ids) values.Append(slices[id]);
        return to.MakeBlock(shard, blank, base::Bytes::Own(std::vector(ids.begin(), ids.end())),
                            values);
      });
    }
  };
}

proto::WireBlock PushEncoder::MakeBlock(int32_t shard, Operation operation, base::Bytes ids,
                                        base::Bytes values) {
  operation.ids = std::move(ids);
  operation.values = std::move(values);
  held_bytes_[shard] += HeldBytes({&operation, 1});
  return proto::ToWire(std::move(operation));
}

}  // namespace tensorkeep::client
