#include "spill/row_file.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <tuple>
#include <utility>

#include "core/hash.h"

namespace tensorkeep::spill {
namespace {

// A merge takes milliseconds, and the pages that logs are filling take a thousandth of the table.
constexpr size_t kStripeBytes = 4 << 20;
constexpr size_t kMostStripeRecords = 1 << 16;  // A merge has memory for each.
constexpr size_t kLeastPagesToMerge = 16;

constexpr Key kEnd = Key::StartOf(kPartitionCount);

auto StripeOf(auto& stripes, Key key) { return std::prev(stripes.upper_bound(key)); }

Key EndOfStripe(const auto& stripes, Key key) {
  const auto next = stripes.upper_bound(key);
  return next == stripes.end() ? kEnd : next->first;
}

}  // namespace

struct RowFile::Lookup {
  size_t index = 0;  // Among the call's ids.
  int64_t id = 0;
  std::shared_ptr<const Stripe> stripe;
  // The log's records from this one on have been ruled out. Empty: all of them have.
  std::optional<uint32_t> logged = UINT32_MAX;

  // The next records to look at.
  PageAddress page;
  size_t offset = 0;
  size_t records = 0;
};

RowFile::RowFile(Volume& volume, size_t value_bytes, bool keeps_deletions)
    : pages_(std::make_shared<PageFile>(volume, Record::kHeadBytes + value_bytes)),
      keeps_deletions_(keeps_deletions),
      stripes_{{Key::StartOf(0), std::make_shared<Stripe>(pages_)}} {}

size_t RowFile::stripe_records() const {
  return std::min(kMostStripeRecords, 1 + (kStripeBytes / pages_->record_bytes()));
}

// Stripes fill at the same pace. Different shares make them merge at different times. Narrow
// records are cheap to rewrite, and take as much memory in a log as wide ones, so their logs stay
// shorter.
bool RowFile::IsDueToMerge(const Stripe& stripe) const {
  const size_t percent = (25 + (Mix(stripe.log.number()) % 30)) *
                         std::clamp<size_t>(pages_->record_bytes(), 32, 128) / 128;
  return stripe.log.size() >= std::max(kLeastPagesToMerge * pages_->records_per_page(),
                                       stripe.sorted.size() / 100 * percent);
}

absl::Status RowFile::Write(std::span<const int64_t> ids, std::span<const void* const> values) {
  std::map<Key, Stripe*> written;
  std::vector<PageAddress> pages;
  std::vector<std::span<const char>> records;
  {
    const base::WriterLock lock(mutex_);
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto& [begin, stripe] = *StripeOf(stripes_, Key::Of(ids[i]));
      stripe->log.Add(ids[i], values[i]);
      written.try_emplace(begin, stripe.get());
    }
    for (const auto& [begin, stripe] : written)
      TK_RETURN_IF_ERROR(stripe->log.TakeFullPages(pages, records));
  }
  TK_RETURN_IF_ERROR(pages_->Write(pages, [&](size_t i) { return records[i]; }));
  {
    const base::WriterLock lock(mutex_);
    for (const auto& [begin, stripe] : written) stripe->log.Written();
  }
  for (const auto& [begin, stripe] : written) {
    if (IsDueToMerge(*stripe)) TK_RETURN_IF_ERROR(Merge(begin));
  }
  return absl::OkStatus();
}

std::pair<std::shared_ptr<const RowFile::Stripe>, Key> RowFile::Find(Key key,
                                                                     const Snapshot* at) const {
  if (at != nullptr)
    return {StripeOf(at->stripes_, key)->second.stripe, EndOfStripe(at->stripes_, key)};
  const base::ReaderLock lock(mutex_);
  return {StripeOf(stripes_, key)->second, EndOfStripe(stripes_, key)};
}

absl::Status RowFile::Merge(Key begin) {
  const auto [stripe, end] = Find(begin, nullptr);
  const size_t most = stripe->sorted.size() + stripe->log.size();
  Loader merged(*this, begin, 1 + (most / std::max<size_t>(1, most / stripe_records())));
  TK_RETURN_IF_ERROR(Visit(*stripe, {0, kPartitionCount}, [&](Key key, Record record) {
    return merged.Add(key, record.value());
  }));
  return merged.Finish(end);
}

RowFile::Loader::Loader(RowFile& file, Key begin, size_t stripe_records)
    : file_(file),
      stripe_records_(stripe_records),
      stripes_{{begin, std::make_shared<Stripe>(file.pages_)}} {}

absl::Status RowFile::Loader::Add(Key key, const void* value) {
  SortedRun* run = &stripes_.rbegin()->second->sorted;
  if (run->size() == stripe_records_) {
    TK_RETURN_IF_ERROR(run->Finish());
    run = &(stripes_[key] = std::make_shared<Stripe>(file_.pages_))->sorted;
  }
  return run->Add(key, value);
}

absl::Status RowFile::Loader::Finish(Key end) {
  TK_RETURN_IF_ERROR(stripes_.rbegin()->second->sorted.Finish());
  const base::WriterLock lock(file_.mutex_);
  if (end < kEnd && !file_.stripes_.contains(end))
    file_.stripes_[end] = std::make_shared<Stripe>(file_.pages_);
  // The old stripe gives its space back after the lock.
  for (auto& [begin, stripe] : stripes_) file_.stripes_[begin].swap(stripe);
  return absl::OkStatus();
}

std::vector<RowFile::Lookup> RowFile::Plan(std::vector<Lookup> lookups,
                                           absl::FunctionRef<void(size_t, Record)> found) const {
  const auto plan = [&](Lookup& lookup) {
    const Stripe& stripe = *lookup.stripe;
    while ((lookup.logged = stripe.log.Find(lookup.id, lookup.logged.value()))) {
      const RecordLog::Place place = stripe.log.PlaceOf(*lookup.logged);
      if (place.bytes == nullptr) {
        std::tie(lookup.page, lookup.offset, lookup.records) =
            std::tuple(place.page, place.offset, 1);
        return true;
      }
      if (const Record record(place.bytes); record.id() == lookup.id) {
        found(lookup.index, record);
        return false;
      }
    }
    const std::optional<SortedRun::Page> page = stripe.sorted.PageOf(Key::Of(lookup.id));
    if (page)
      std::tie(lookup.page, lookup.offset, lookup.records) =
          std::tuple(page->address, 0, page->records);
    return page.has_value();
  };
  std::vector<Lookup> planned;
  planned.reserve(lookups.size());
  const base::ReaderLock lock(mutex_);
  for (Lookup& lookup : lookups) {
    if (!lookup.stripe) lookup.stripe = StripeOf(stripes_, Key::Of(lookup.id))->second;
    if (plan(lookup)) planned.push_back(std::move(lookup));
  }
  return planned;
}

absl::Status RowFile::Get(std::span<const int64_t> ids,
                          absl::FunctionRef<void(size_t, const char*)> found) const {
  const auto give = [&](size_t index, Record record) {
    if (keeps_deletions_ || record.value() != nullptr) found(index, record.value());
  };
  std::vector<Lookup> lookups(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) lookups[i] = {i, ids[i]};
  // A second round is for the ids that share half a hash with another in their log.
  while (!(lookups = Plan(std::move(lookups), give)).empty()) {
    std::vector<PageAddress> pages;
    for (const Lookup& lookup : lookups) {
      if (pages.empty() || pages.back() != lookup.page) pages.push_back(lookup.page);
    }
    std::vector<Lookup> again;
    auto next = lookups.begin();
    TK_RETURN_IF_ERROR(pages_->Read(pages, [&](size_t page, const char* records) {
      for (; next != lookups.end() && next->page == pages[page]; ++next) {
        const char* record = records + next->offset;
        const char* const end = record + (next->records * pages_->record_bytes());
        while (record != end && Record(record).id() != next->id) record += pages_->record_bytes();
        if (record != end) {
          give(next->index, Record(record));
        } else if (next->logged) {
          again.push_back(*next);
        }
      }
      return absl::OkStatus();
    }));
    lookups = std::move(again);
  }
  return absl::OkStatus();
}

RowFile::Snapshot RowFile::TakeSnapshot() const {
  Snapshot snapshot;
  const base::ReaderLock lock(mutex_);
  for (const auto& [begin, stripe] : stripes_) {
    const Key end = EndOfStripe(stripes_, begin);
    Snapshot::Kept& kept = snapshot.stripes_[begin];
    kept.stripe = stripe;
    kept.partitions = end.partition - begin.partition + (end > Key::StartOf(end.partition) ? 1 : 0);
    snapshot.mark_[stripe->log.number()] = stripe->log.size();
  }
  return snapshot;
}

void RowFile::Snapshot::Release(int32_t partition) const {
  const auto end = stripes_.lower_bound(Key::StartOf(partition + 1));
  for (auto kept = StripeOf(stripes_, Key::StartOf(partition)); kept != end; ++kept) {
    if (--kept->second.partitions == 0) kept->second.stripe.reset();
  }
}

absl::Status RowFile::Scan(Key from, const Snapshot* at, const Mark* since, Visitor visit) const {
  bool more = true;
  for (const int32_t partition = from.partition; more && from.partition == partition;) {
    const auto [stripe, end] = Find(from, at);
    Selection wanted = {partition, partition + 1};
    if (at != nullptr) wanted.end_logged = at->mark_.at(stripe->log.number());
    if (since != nullptr && since->contains(stripe->log.number())) {
      wanted.first_logged = since->at(stripe->log.number());
      wanted.has_sorted = false;
    }
    TK_RETURN_IF_ERROR(Visit(*stripe, wanted, [&](Key key, Record record) {
      if (more && key >= from) more = visit(key.id, record.value());
      return absl::OkStatus();
    }));
    from = end;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<char>> RowFile::ReadLogged(const Stripe& stripe,
                                                      const Selection& wanted) const {
  const size_t bytes = pages_->record_bytes();
  std::vector<char> records;
  std::vector<RecordLog::Place> on_disk;  // They come before those in memory.
  std::vector<PageAddress> pages;
  {
    const base::ReaderLock lock(mutex_);
    const std::vector<uint32_t> numbers =
        stripe.log.Select(wanted.begin, wanted.end, wanted.first_logged, wanted.end_logged);
    records.resize(numbers.size() * bytes);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const RecordLog::Place place = stripe.log.PlaceOf(numbers[i]);
      if (place.bytes != nullptr) {
        std::copy_n(place.bytes, bytes, &records[i * bytes]);
        continue;
      }
      on_disk.push_back(place);
      if (pages.empty() || pages.back() != place.page) pages.push_back(place.page);
    }
  }
  size_t next = 0;
  TK_RETURN_IF_ERROR(pages_->Read(pages, [&](size_t page, const char* read) {
    for (; next < on_disk.size() && on_disk[next].page == pages[page]; ++next) {
      std::copy_n(read + on_disk[next].offset, bytes, &records[next * bytes]);
    }
    return absl::OkStatus();
  }));
  return records;
}

absl::Status RowFile::Visit(const Stripe& stripe, const Selection& wanted,
                            absl::FunctionRef<absl::Status(Key, Record)> visit) const {
  TK_ASSIGN_OR_RETURN(const std::vector<char> records, ReadLogged(stripe, wanted));
  std::vector<std::pair<Key, size_t>> logged;  // With each one's offset, so the latest comes last.
  for (size_t offset = 0; offset < records.size(); offset += pages_->record_bytes()) {
    logged.emplace_back(Key::Of(Record(&records[offset]).id()), offset);
  }
  std::ranges::sort(logged);

  size_t next = 0;
  const auto visit_logged_through = [&](Key last) {
    for (; next < logged.size() && logged[next].first <= last; ++next) {
      const auto& [key, offset] = logged[next];
      const Record record(&records[offset]);
      const bool is_latest = next + 1 == logged.size() || logged[next + 1].first != key;
      if (is_latest && (keeps_deletions_ || record.value() != nullptr))
        TK_RETURN_IF_ERROR(visit(key, record));
    }
    return absl::OkStatus();
  };
  if (wanted.has_sorted) {
    TK_RETURN_IF_ERROR(stripe.sorted.Scan(wanted.begin, wanted.end, [&](Key key, Record record) {
      TK_RETURN_IF_ERROR(visit_logged_through(key));
      return next > 0 && logged[next - 1].first == key ? absl::OkStatus() : visit(key, record);
    }));
  }
  return visit_logged_through(kEnd);
}

}  // namespace tensorkeep::spill
