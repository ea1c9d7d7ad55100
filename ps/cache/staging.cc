#include "ps/cache/staging.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>

namespace tensorkeep::ps {

void Staging::Fetched::Await() const {
  for (const auto& batch : batches_) disk_->AwaitReads([&] { return batch->unread_runs == 0; });
}

Staging::Fetched Staging::Fetch(std::span<const int64_t> ids) {
  Fetched fetched;
  fetched.disk_ = &disk_;
  if (ids.empty()) return fetched;
  fetched.places_.reserve(ids.size());
  const auto unread = std::make_shared<Batch>();
  unread->rows.reserve(ids.size());  // So that no place moves.
  unread->unread_runs = 1;
  {
    const base::MutexLock lock(mutex_);
    absl::flat_hash_set<const Batch*> held;
    for (const int64_t id : ids) {
      const auto [entry, is_new] = entries_.try_emplace(id, unread.get(), unread->ids.size());
      if (is_new) {
        unread->ids.push_back(id);
        unread->rows.push_back(nullptr);
      }
      const auto [batch, place] = entry->second;
      if (held.insert(batch).second) fetched.batches_.push_back(batch->shared_from_this());
      fetched.places_.push_back(&batch->rows[place]);
    }
  }
  if (!unread->ids.empty()) StartReading(unread);
  return fetched;
}

// In the disk's order, so that the neighbours that a scan asks for share a page.
void Staging::StartReading(const std::shared_ptr<Batch>& batch) {
  const std::vector<int64_t>& ids = batch->ids;
  std::vector<uint32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t place) { return spill::Key::Of(ids[place]); });
  const size_t length = spill::BatchIo::kMostTransfers;
  batch->runs.resize((ids.size() + length - 1) / length);
  batch->unread_runs = batch->runs.size();
  for (size_t run = 0; run < batch->runs.size(); ++run) {
    const auto rest = std::span(order).subspan(run * length);
    const auto own = rest.first(std::min(length, rest.size()));
    disk_.Read(own.size(), [self = shared_from_this(), batch, run,
                            places = std::vector(own.begin(), own.end())] {
      return self->ReadRun(*batch, run, places);
    });
  }
}

absl::Status Staging::ReadRun(Batch& batch, size_t run, std::span<const uint32_t> places) {
  const size_t floats = stored_->floats();
  std::vector<int64_t> ids(places.size());
  std::ranges::transform(places, ids.begin(), [&](uint32_t place) { return batch.ids[place]; });
  std::vector<float>& rows = batch.runs[run];
  TK_RETURN_IF_ERROR(stored_->Get(ids, [&](size_t i, const float* row) {
    rows.reserve(ids.size() * floats);
    batch.rows[places[i]] = rows.data() + rows.size();
    rows.insert(rows.end(), row, row + floats);
  }));
  if (--batch.unread_runs == 0) Settle(batch);
  return absl::OkStatus();
}

void Staging::Put(std::vector<int64_t> ids, std::vector<float> rows) {
  if (ids.empty()) return;
  const size_t bytes = (ids.size() * sizeof(int64_t)) + (rows.size() * sizeof(float));
  const auto batch = std::make_shared<Batch>();
  batch->ids = std::move(ids);
  batch->rows.resize(batch->ids.size());
  for (size_t i = 0; !rows.empty() && i < batch->ids.size(); ++i) {
    batch->rows[i] = &rows[i * stored_->floats()];
  }
  batch->runs.push_back(std::move(rows));
  {
    const base::MutexLock lock(mutex_);
    for (uint32_t i = 0; i < batch->ids.size(); ++i) entries_[batch->ids[i]] = {batch.get(), i};
  }
  disk_.Write(bytes, [self = shared_from_this(), batch] {
    TK_RETURN_IF_ERROR(self->stored_->Write(batch->ids, batch->rows));
    self->Forget(*batch);
    return absl::OkStatus();
  });
}

void Staging::Settle(Batch& batch) {
  constexpr size_t kBytesOfAnEntry = 64;
  size_t bytes = sizeof(Batch) + (batch.ids.size() * kBytesOfAnEntry) +
                 (batch.rows.capacity() * sizeof(float*));
  for (const std::vector<float>& run : batch.runs) bytes += run.capacity() * sizeof(float);
  // A dropped table's file must not wait for this.
  disk_.Stage(bytes, [weak = weak_from_this(), old = batch.shared_from_this()] {
    if (const std::shared_ptr<Staging> self = weak.lock()) self->Forget(*old);
  });
}

void Staging::Forget(const Batch& batch) {
  const base::MutexLock lock(mutex_);
  for (const int64_t id : batch.ids) {
    const auto entry = entries_.find(id);
    if (entry != entries_.end() && entry->second.first == &batch) entries_.erase(entry);
  }
}

}  // namespace tensorkeep::ps
