#include "ps/read/read.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/parallel.h"
#include "base/text.h"
#include "core/bags.h"
#include "core/floats.h"
#include "core/operation.h"
#include "core/search_query.h"
#include "proto/framing.h"

namespace tensorkeep::ps {
namespace {

using Purpose = VersionSource::Purpose;

// Leaves room in a message for what surrounds the values.
constexpr size_t kMaxPullBytes = kMaxMessageBytes / 2;

struct CheckedRead {
  const ReadBlocks* wanted = nullptr;
  std::unique_ptr<TensorView> tensor;
  std::vector<int64_t> ids;
  size_t bytes = 0;  // Of the result, before any pooling.
};

absl::StatusOr<CheckedRead> CheckRead(const VersionSource& source, const ReadBlocks& wanted,
                                      std::unique_ptr<TensorView> tensor) {
  const TensorSpec& spec = tensor->spec();
  const BlockLayout layout(spec);
  TK_ASSIGN_OR_RETURN(std::vector<int64_t> ids,
                      CheckIds(spec, layout, wanted.ids, source.shard(), source.shard_count()));
  if (!wanted.stamps.empty() && (spec.is_table() || wanted.stamps.size() != ids.size())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a pull of ", base::Quote(spec.name), " may have a stamp for each dense slice, or none"));
  }
  if (!wanted.bag_sizes.empty()) TK_RETURN_IF_ERROR(CheckBags(spec, ids.size(), wanted.bag_sizes));
  const size_t floats = std::max(layout.TotalWidth(ids), layout.width() * wanted.bag_sizes.size());
  return CheckedRead{&wanted, std::move(tensor), std::move(ids), floats * sizeof(float)};
}

// Fills `reads`, and returns their bytes. A read that is there already, and was checked against the
// very same tensor, is only pointed at the new view.
absl::StatusOr<size_t> CheckPull(const VersionSource& source, std::span<const ReadBlocks> wanted,
                                 const ModelView& view, std::vector<CheckedRead>& reads) {
  size_t bytes = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    TK_ASSIGN_OR_RETURN(auto tensor, view.Find(wanted[i].tensor, wanted[i].generation));
    if (i == reads.size()) reads.emplace_back();
    if (reads[i].tensor && &reads[i].tensor->spec() == &tensor->spec()) {
      reads[i].tensor = std::move(tensor);
    } else {
      TK_ASSIGN_OR_RETURN(reads[i], CheckRead(source, wanted[i], std::move(tensor)));
    }
    bytes += reads[i].bytes;
    if (bytes > kMaxPullBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a pull request may ask for ", kMaxPullBytes >> 20, " MiB; split it into several"));
    }
  }
  return bytes;
}

absl::Status ReadChangedSlices(const CheckedRead& read, ReadBlocks& result) {
  const std::vector<uint64_t>& held = read.wanted->stamps;
  std::vector<int64_t> changed;
  for (size_t i = 0; i < read.ids.size(); ++i) {
    const uint64_t stamp = read.tensor->StampOf(read.ids[i]);
    if (stamp != kNoStamp && !held.empty() && held[i] == stamp) continue;
    changed.push_back(read.ids[i]);
    result.stamps.push_back(stamp);
  }
  TK_ASSIGN_OR_RETURN(result.values, read.tensor->Read(changed));
  result.ids = base::Bytes::Own(std::move(changed));
  return absl::OkStatus();
}

// From memory it reads and sums in parallel runs of bags, whose rows stay in the cache.
absl::StatusOr<base::Bytes> ReadPooled(const CheckedRead& read, bool on_disk) {
  const std::span<const uint32_t> bags = read.wanted->bag_sizes;
  const size_t run = on_disk ? bags.size() : 48;
  const size_t width = read.tensor->spec().elements();
  std::vector<size_t> starts = {0};
  for (const uint32_t size : bags) starts.push_back(starts.back() + size);
  FloatBuffer sums(bags.size() * width);
  std::vector<absl::Status> outcomes((bags.size() + run - 1) / run);
  base::ParallelFor(bags.size(), run, [&](size_t begin, size_t end) {
    const absl::StatusOr<base::Bytes> rows =
        read.tensor->Read(std::span(read.ids).subspan(starts[begin], starts[end] - starts[begin]));
    outcomes[begin / run] = rows.status();
    if (!rows.ok()) return;
    SumBags(*rows, width, bags.subspan(begin, end - begin),
            sums.span().subspan(begin * width, (end - begin) * width));
  });
  for (const absl::Status& outcome : outcomes) TK_RETURN_IF_ERROR(outcome);
  return std::move(sums).Share();
}

absl::StatusOr<ReadBlocks> Answer(const CheckedRead& read, const VersionSource::Opened& opened) {
  ReadBlocks result{.tensor = read.wanted->tensor, .precision = read.wanted->precision};
  if (!read.tensor->spec().is_table()) {
    TK_RETURN_IF_ERROR(ReadChangedSlices(read, result));
  } else if (!read.wanted->bag_sizes.empty()) {
    TK_ASSIGN_OR_RETURN(result.values, ReadPooled(read, opened.view->is_on_disk()));
  } else {
    TK_ASSIGN_OR_RETURN(result.values, read.tensor->Read(read.ids));
  }
  result.values =
      ReplyBudget::Tie(ToPrecision(std::move(result.values), result.precision), opened.share);
  return result;
}

}  // namespace

absl::StatusOr<PullResult> Pull(VersionSource& source, std::span<const ReadBlocks> wanted,
                                ReadAt at, const base::Deadline& deadline) {
  std::vector<CheckedRead> reads;
  const auto check = [&](const ModelView& view) { return CheckPull(source, wanted, view, reads); };
  const Purpose purpose =
      wanted.empty() || wanted.front().generation ? Purpose::kTrainingPull : Purpose::kPull;
  source.FetchColdRows(wanted, at, /*waits=*/true);
  TK_ASSIGN_OR_RETURN(const auto opened, source.Open(at, purpose, check, deadline));
  TK_ASSIGN_OR_RETURN(const size_t bytes, check(*opened.view));
  uint64_t rows = 0;
  for (const CheckedRead& read : reads)
    rows += read.tensor->spec().is_table() ? read.ids.size() : 0;
  source.CountPull(rows);

  std::vector<absl::StatusOr<ReadBlocks>> answers(reads.size());
  base::ForEachTensor(reads.size(), opened.view->is_on_disk() ? 0 : bytes,
                      [&](size_t i) { answers[i] = Answer(reads[i], opened); });
  PullResult result{.version = opened.view->version()};
  for (absl::StatusOr<ReadBlocks>& answer : answers) {
    TK_ASSIGN_OR_RETURN(result.blocks.emplace_back(), std::move(answer));
  }
  return result;
}

absl::StatusOr<ScanPage> Scan(VersionSource& source, const std::string& table, ScanCursor cursor,
                              size_t max_rows, ReadAt at, const base::Deadline& deadline) {
  if (cursor.partition < 0 || cursor.partition >= kPartitionCount) {
    return absl::InvalidArgumentError(absl::StrCat("there is no partition ", cursor.partition));
  }
  const auto one_chunk = [](const ModelView&) { return proto::kChunkBytes; };
  TK_ASSIGN_OR_RETURN(const auto opened, source.Open(at, Purpose::kScan, one_chunk, deadline));
  TK_ASSIGN_OR_RETURN(const auto tensor, opened.view->Find(table, std::nullopt));
  if (!tensor->spec().is_table()) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(table), " is a dense tensor, so it has no rows to scan"));
  }
  TK_ASSIGN_OR_RETURN(ScannedRows rows, tensor->Scan(cursor, std::max<size_t>(1, max_rows)));
  return ScanPage{opened.view->version(),
                  {.tensor = table,
                   .ids = base::Bytes::Own(std::move(rows.ids)),
                   .values = ReplyBudget::Tie(rows.values, opened.share)},
                  rows.next};
}

absl::StatusOr<SearchResult> Search(VersionSource& source, const std::string& table,
                                    std::optional<Generation> generation, const SearchQuery& query,
                                    ReadAt at, const base::Deadline& deadline) {
  const auto check = [&](const ModelView& view) -> absl::StatusOr<size_t> {
    TK_ASSIGN_OR_RETURN(const auto tensor, view.Find(table, generation));
    TK_RETURN_IF_ERROR(Validate(query, tensor->spec()));
    return query.vectors.size() / tensor->spec().elements() * query.k * sizeof(Neighbour);
  };
  TK_ASSIGN_OR_RETURN(const auto opened, source.Open(at, Purpose::kSearch, check, deadline));
  ModelView& view = *opened.view;
  TK_RETURN_IF_ERROR(check(view).status());
  TK_ASSIGN_OR_RETURN(const auto tensor, view.Find(table, generation));
  const RowSweep sweep = tensor->Sweep();
  view.LetGo();

  const std::thread::id caller = std::this_thread::get_id();
  const auto take = [&](int32_t partition,
                        search::Rows& rows) -> absl::StatusOr<const search::Rows*> {
    constexpr int32_t kPartitionsPerLook = 16;  // Only the caller's thread may look, which is slow.
    const bool looks = partition % kPartitionsPerLook == 0 && deadline.abandoned &&
                       std::this_thread::get_id() == caller;
    if (absl::Now() > deadline.time || (looks && deadline.abandoned())) {
      return absl::DeadlineExceededError("the search took too long; send fewer queries at a time");
    }
    TK_RETURN_IF_ERROR(sweep(partition, rows));
    return &rows;
  };
  SearchResult result = {.version = view.version()};
  TK_ASSIGN_OR_RETURN(result.neighbours, search::Search(query, tensor->spec().elements(), take,
                                                        /*parallel=*/!view.is_on_disk()));
  return result;
}

absl::StatusOr<ShardDescription> Describe(VersionSource& source, const std::string& tensor,
                                          Detail detail, ReadAt at,
                                          const base::Deadline& deadline) {
  const auto no_values = [](const ModelView&) { return size_t{0}; };
  TK_ASSIGN_OR_RETURN(const auto opened, source.Open(at, Purpose::kDescribe, no_values, deadline));
  const ModelView& view = *opened.view;
  ShardDescription description{.version = view.version()};
  if (tensor.empty()) description.generations = view.LiveGenerations();
  for (const std::string& name : tensor.empty() ? view.Names() : std::vector{tensor}) {
    TK_ASSIGN_OR_RETURN(const auto found, view.Find(name, std::nullopt));
    TK_ASSIGN_OR_RETURN(description.tensors.emplace_back(), found->Summarize(detail));
  }
  return description;
}

}  // namespace tensorkeep::ps
