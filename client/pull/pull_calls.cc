#include "client/pull/pull_calls.h"

#include <algorithm>
#include <atomic>

#include "base/loops.h"
#include "base/parallel.h"
#include "base/text.h"
#include "core/bags.h"
#include "core/floats.h"
#include "core/operation.h"
#include "core/placement.h"
#include "proto/convert.h"
#include "proto/methods.h"

namespace tensorkeep::client {
namespace {

absl::Status BadReply() { return absl::InternalError("a pull's reply does not match its request"); }

TK_WIDE_LOOPS void CopyRepeats(std::span<const Repeat> repeats, size_t row_width, float* rows) {
  base::WithConstantWidth(row_width, [&](auto width) {
    for (const Repeat& repeat : repeats) {
      CopyFloats(rows + (repeat.at * width), rows + (repeat.first * width), width);
    }
  });
}

void FillRepeats(const Route& route, size_t width, std::span<float> out) {
  base::ForEachShare(route.repeats().size(), width * sizeof(float), [&](size_t begin, size_t end) {
    CopyRepeats(route.repeats().subspan(begin, end - begin), width, out.data());
  });
}

proto::WireBlock RowRequest(const Tensor& table, base::Bytes ids, Precision precision) {
  proto::WireBlock block{.ids = std::move(ids)};
  block.header.set_tensor(table.spec().name);
  block.header.set_generation(table.generation());
  block.header.set_precision(proto::ToProto(precision));
  return block;
}

absl::Status CheckRowRead(const TensorSpec& spec, size_t rows, std::span<float> out) {
  if (!spec.is_table()) {
    return absl::InvalidArgumentError(absl::StrCat(
        base::Quote(spec.name), " is dense and has no rows; pull it into a DenseCopy"));
  }
  TK_RETURN_IF_ERROR(CheckIdCount(spec.name, rows));
  if (out.size() == rows * spec.elements()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the buffer for ", base::Quote(spec.name),
                                                 " has shape [", out.size(), "], but needs [", rows,
                                                 ", ", spec.elements(), "]"));
}

}  // namespace

absl::StatusOr<PullCalls::Result> PullCalls::Run(const Reads& reads, ReadAt at, ShardSet& shards,
                                                 RouteCache& routes, absl::Time deadline) {
  PullCalls pull(shards.settings(), reads.transfer_);
  TK_RETURN_IF_ERROR(pull.Plan(reads, routes));

  // Asking for a version asks about the whole model, so even a shard with nothing to read answers.
  const bool ask_all =
      at.kind == ReadAt::Kind::kFixed || at.version > 0 ||
      std::ranges::all_of(pull.plans_, [](const ShardPlan& plan) { return plan.outbox.empty(); });
  v1::PullRequest head;
  *head.mutable_at() = proto::ToProto(at);
  std::vector<ShardCall> calls;
  for (int32_t shard = 0; shard < shards.size(); ++shard) {
    ShardPlan& plan = pull.plans_[shard];
    if (plan.outbox.empty() && !ask_all) continue;
    calls.push_back(
        {shard,
         {.method = proto::methods::kPull,
          .requests = plan.outbox.ToMessages(head),
          .on_reply = [&](const base::Bytes& reply) { return pull.Receive(plan, reply); },
          .one_reply = plan.targets.size() == 1}});
  }
  TK_RETURN_IF_ERROR(shards.Run(calls, deadline));
  Version lowest = INT64_MAX;
  for (const ShardCall& call : calls) {
    const ShardPlan& plan = pull.plans_[call.shard];
    if (plan.answered != plan.targets.size()) return BadReply();
    lowest = std::min(lowest, plan.lowest_version);
  }
  pull.Finish(reads);
  return Result{lowest, std::ssize(calls) == shards.size()};
}

void PullCalls::ShardPlan::Expect(Target target) {
  targets.resize(outbox.current_message() + 1);
  targets.back().push_back(target);
}

absl::Status PullCalls::Plan(const Reads& reads, RouteCache& routes) {
  std::vector<RouteCache::Batch> batches;
  for (const Reads::RowRead& read : reads.rows_) {
    TK_RETURN_IF_ERROR(CheckRowRead(read.table.spec(), read.ids.size(), read.out));
    batches.push_back({read.table.spec().name, read.ids});
  }
  for (const Reads::PooledRead& read : reads.pooled_) {
    const TensorSpec& spec = read.table.spec();
    TK_RETURN_IF_ERROR(CheckRowRead(spec, read.bags.offsets.size(), read.out));
    pooled_.push_back({read.bags.pooling, spec.elements(), read.out});
    TK_ASSIGN_OR_RETURN(pooled_.back().sizes, BagSizes(read.bags, spec));
    batches.push_back({spec.name, read.bags.ids});
  }
  routes_ = routes.Remember(batches);

  auto route = routes_.begin();
  for (const Reads::RowRead& read : reads.rows_) {
    const TensorSpec& spec = read.table.spec();
    PlanRows(read.table, **route, {read.out, spec.elements(), transfer_, route->get()});
    ++route;
  }
  for (size_t i = 0; i < pooled_.size(); ++i) {
    pooled_[i].route = *route++;
    Plan(pooled_[i], reads.pooled_[i]);
  }
  for (DenseCopy* copy : reads.dense_) TK_RETURN_IF_ERROR(Plan(*copy));
  return absl::OkStatus();
}

void PullCalls::Plan(PooledPull& pooled, const Reads::PooledRead& read) {
  const size_t width = pooled.width;
  const int32_t shard_count = pooled.route->shard_count();
  // A sum of rows that float16 holds may be past its range.
  const Precision of_sums = transfer_ == Precision::kFloat16 ? Precision::kFloat32 : transfer_;
  if (mode_ == Mode::kAsync) {
    BagRoute parts(read.bags.ids, pooled.sizes, shard_count, width);
    if (parts.Pays(pooled.route->size(), transfer_, of_sums)) pooled.parts = std::move(parts);
  }
  pooled.received =
      FloatBuffer(width * (pooled.parts ? pooled.parts->bags().size() : pooled.route->size()));
  if (!pooled.parts)
    return PlanRows(read.table, *pooled.route, {pooled.received.span(), width, transfer_});
  for (int32_t shard = 0; shard < shard_count; ++shard) {
    if (pooled.route->begin(shard) == pooled.route->end(shard)) continue;
    ShardPlan& plan = plans_[shard];
    pooled.parts->AddBlocks(shard, plan.outbox, [&](size_t first, auto sizes, base::Bytes ids) {
      plan.Expect({pooled.received.span(), width, of_sums, nullptr, first, sizes.size()});
      proto::WireBlock block = RowRequest(read.table, std::move(ids), of_sums);
      block.header.mutable_bag_sizes()->Add(sizes.begin(), sizes.end());
      return block;
    });
  }
}

void PullCalls::PlanRows(const Tensor& table, const Route& route, Target where) {
  const size_t bytes_per_id = sizeof(int64_t) + (where.width * sizeof(float));
  for (int32_t shard = 0; shard < route.shard_count(); ++shard) {
    const size_t begin = route.begin(shard);
    if (begin == route.end(shard)) continue;
    ShardPlan& plan = plans_[shard];
    plan.outbox.Add(route.end(shard) - begin, bytes_per_id, [&](size_t first, size_t count) {
      plan.Expect({where.out, where.width, where.precision, where.route, begin + first, count});
      return RowRequest(table, route.Ids(begin + first, count), where.precision);
    });
  }
}

absl::Status PullCalls::Plan(DenseCopy& copy) {
  const TensorSpec& spec = copy.tensor().spec();
  if (spec.is_table()) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(spec.name), " is a table; pull its rows by id"));
  }
  const BlockLayout layout(spec);
  copy.stamps_.resize(layout.slice_count());
  const auto shard_count = static_cast<int32_t>(plans_.size());
  for (int32_t shard = 0; shard < shard_count; ++shard) {
    const std::vector<int64_t> slices = layout.SlicesOf(shard, shard_count);
    if (slices.empty()) continue;
    ShardPlan& plan = plans_[shard];
    plan.outbox.Add(slices.size(), layout.width() * sizeof(float), [&](size_t first, size_t count) {
      plan.Expect({.dense = &copy});
      const auto ids = std::span(slices).subspan(first, count);
      proto::WireBlock block{.ids = base::Bytes::Own(std::vector(ids.begin(), ids.end()))};
      block.header.set_tensor(spec.name);
      block.header.set_generation(copy.tensor().generation());
      for (const int64_t id : ids) block.header.add_stamps(copy.stamps_[id]);
      return block;
    });
  }
  return absl::OkStatus();
}

absl::Status PullCalls::Receive(ShardPlan& plan, const base::Bytes& message) {
  v1::PullReply reply;
  const absl::StatusOr<std::vector<proto::WireBlock>> blocks = proto::Unframe(message, reply);
  // A call that is repeated starts again from request 0.
  const auto request = static_cast<size_t>(reply.request());
  if (!blocks.ok() || request > plan.answered || request >= plan.targets.size() ||
      blocks->size() != plan.targets[request].size()) {
    return BadReply();
  }
  std::atomic<bool> matches = true;
  // The same copy may be asked for twice, so its blocks are stored one after the other.
  const std::vector<Target>& targets = plan.targets[request];
  size_t row_bytes = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].dense == nullptr) {
      row_bytes += (*blocks)[i].values.size();
    } else if (!StoreSlices(*targets[i].dense, (*blocks)[i])) {
      return BadReply();
    }
  }
  base::ForEachTensor(targets.size(), row_bytes / base::kCopiesPerLookup, [&](size_t i) {
    if (targets[i].dense == nullptr && !StoreRows(targets[i], (*blocks)[i].values)) matches = false;
  });
  if (!matches) return BadReply();
  plan.answered = request + 1;
  plan.lowest_version =
      request == 0 ? reply.version() : std::min(plan.lowest_version, reply.version());
  return absl::OkStatus();
}

void PullCalls::Finish(const Reads& reads) {
  const size_t row_reads = reads.rows_.size();
  size_t bytes = 0;
  for (size_t i = 0; i < row_reads; ++i) {
    bytes += routes_[i]->repeats().size() * reads.rows_[i].table.spec().elements() * sizeof(float);
  }
  for (PooledPull& pooled : pooled_) bytes += pooled.received.span().size_bytes();
  base::ForEachTensor(row_reads + pooled_.size(), bytes / base::kCopiesPerLookup, [&](size_t i) {
    if (i >= row_reads) return pooled_[i - row_reads].Finish();
    FillRepeats(*routes_[i], reads.rows_[i].table.spec().elements(), reads.rows_[i].out);
  });
}

bool PullCalls::StoreRows(const Target& target, const base::Bytes& values) {
  const size_t width = target.width;
  const size_t row_bytes = width * BytesPerValue(target.precision);
  if (values.size() != target.count * row_bytes) return false;
  base::ForEachShare(target.count, width * sizeof(float), [&](size_t begin, size_t end) {
    base::BytesReader reader(values);
    reader.Skip(begin * row_bytes);
    std::vector<std::byte> scratch;
    const auto store = [&](size_t /*routed*/, size_t at, size_t count) {
      const std::span<float> rows = target.out.subspan(at * width, count * width);
      if (target.precision == Precision::kFloat32 && count == 1) {
        CopyFloats(rows.data(), reader.View(rows.size_bytes(), scratch), width);
      } else {
        ReadFloats(reader, target.precision, rows);
      }
    };
    if (target.route == nullptr) return store(0, target.first + begin, end - begin);
    target.route->ForEachRun(target.first + begin, target.first + end, store);
  });
  return true;
}

bool PullCalls::StoreSlices(DenseCopy& copy, const proto::WireBlock& block) {
  const BlockLayout layout(copy.tensor().spec());
  const std::vector<int64_t> ids = block.ids.ToVector<int64_t>();
  const auto is_slice = [&](int64_t id) { return id >= 0 && id < layout.slice_count(); };
  if (std::ssize(ids) != block.header.stamps_size() || !std::ranges::all_of(ids, is_slice) ||
      block.values.size() != layout.TotalWidth(ids) * sizeof(float)) {
    return false;
  }
  // Each slice's place in the copy must be its own, as they are stored in parallel.
  if (std::ranges::adjacent_find(ids, std::greater_equal()) != ids.end()) return false;
  base::ForEachShare(ids.size(), layout.width() * sizeof(float), [&](size_t begin, size_t end) {
    base::BytesReader reader(block.values);
    reader.Skip(layout.TotalWidth(std::span(ids).first(begin)) * sizeof(float));
    for (size_t i = begin; i < end; ++i) {
      reader.Read(&copy.values_[ids[i] * layout.width()], layout.WidthOf(ids[i]) * sizeof(float));
      copy.stamps_[ids[i]] = block.header.stamps(static_cast<int>(i));
    }
  });
  return true;
}

void PooledPull::Finish() {
  const auto row = [&](size_t index) { return received.data() + (index * width); };
  if (parts) {
    std::ranges::fill(out, 0.0F);
    for (size_t part = 0; part < parts->bags().size(); ++part) {
      AddFloats(&out[parts->bags()[part] * width], row(part), width);
    }
  } else {
    size_t next = 0;
    SumBags(
        sizes, width, [&] { return row(route->RoutedAt(next++)); }, out);
  }
  ScaleBags(pooling, sizes, out);
}

}  // namespace tensorkeep::client
