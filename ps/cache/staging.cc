#include "ps/cache/staging.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>

namespace tensorkeep::ps {

void Staging::Fetched::Await() const {
  for (const auto& batch : batches_) disk_->AwaitReads([&] { return batch->unread_runs == 0; });
}

Staging::Fetched Staging::Find(std::span<const int64_t> ids, bool leaves) {
  Fetched fetched;
  fetched.disk_ = &disk_;
  if (ids.empty()) return fetched;
  fetched.places_.reserve(ids.size());
  const auto unread = std::make_shared<Batch>();
  unread->unread_runs = 1;
  {
    const base::MutexLock lock(mutex_);
    absl::flat_hash_set<const Batch*> held;
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto [found, is_new] = entries_.try_emplace(ids[i]);
      Entry& entry = found->second;
      if (is_new) {
        if (unread->ids.empty()) unread->rows.reserve(ids.size() - i);  // So that no place moves.
        unread->ids.push_back(ids[i]);
        entry = {unread, &unread->rows.emplace_back()};
      }
      if (held.insert(entry.batch.get()).second) fetched.batches_.push_back(entry.batch);
      fetched.places_.push_back(entry.place);
      if (leaves && entry.batch->is_on_disk) entries_.erase(found);
    }
  }
  if (!unread->ids.empty()) StartReading(unread, /*stays=*/!leaves);
  return fetched;
}

// In the disk's order, so that the neighbours that a scan asks for share a page.
void Staging::StartReading(const std::shared_ptr<Batch>& batch, bool stays) {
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
    disk_.Read(own.size(), [self = shared_from_this(), batch, run, stays,
                            places = std::vector(own.begin(), own.end())] {
      TK_RETURN_IF_ERROR(self->ReadRun(*batch, run, places));
      if (--batch->unread_runs == 0 && stays) self->Settle(batch);
      return absl::OkStatus();
    });
  }
}

absl::Status Staging::ReadRun(Batch& batch, size_t run, std::span<const uint32_t> places) {
  const size_t floats = stored_->floats();
  std::vector<int64_t> ids(places.size());
  std::ranges::transform(places, ids.begin(), [&](uint32_t place) { return batch.ids[place]; });
  std::vector<float>& rows = batch.runs[run];
  return stored_->Get(ids, [&](size_t i, const float* row) {
    rows.reserve(ids.size() * floats);
    batch.rows[places[i]] = rows.data() + rows.size();
    rows.insert(rows.end(), row, row + floats);
  });
}

void Staging::Put(std::vector<int64_t> ids, std::vector<float> rows) {
  if (ids.empty()) return;
  const auto batch = std::make_shared<Batch>();
  batch->is_on_disk = false;
  batch->ids = std::move(ids);
  batch->rows.resize(batch->ids.size());
  for (size_t i = 0; !rows.empty() && i < batch->ids.size(); ++i) {
    batch->rows[i] = &rows[i * stored_->floats()];
  }
  batch->runs.push_back(std::move(rows));
  {
    const base::MutexLock lock(mutex_);
    for (size_t i = 0; i < batch->ids.size(); ++i)
      entries_[batch->ids[i]] = {batch, &batch->rows[i]};
  }
  disk_.Write(batch->ids.size() * row_bytes(), [self = shared_from_this(), batch] {
    TK_RETURN_IF_ERROR(self->stored_->Write(batch->ids, batch->rows));
    self->Forget(*batch);
    return absl::OkStatus();
  });
}

void Staging::Settle(const std::shared_ptr<const Batch>& batch) {
  size_t bytes = sizeof(Batch) + (batch->ids.size() * kBytesOfAnEntry) +
                 (batch->rows.capacity() * sizeof(float*));
  for (const std::vector<float>& run : batch->runs) bytes += run.capacity() * sizeof(float);
  // Neither a dropped table's file nor a batch whose rows have been taken waits for this.
  disk_.Stage(bytes, [staging = weak_from_this(), weak = std::weak_ptr(batch)] {
    const std::shared_ptr<Staging> self = staging.lock();
    if (const auto old = weak.lock(); self && old) self->Forget(*old);
  });
}

void Staging::Forget(const Batch& batch) {
  const base::MutexLock lock(mutex_);
  for (const int64_t id : batch.ids) {
    const auto entry = entries_.find(id);
    if (entry != entries_.end() && entry->second.batch.get() == &batch) entries_.erase(entry);
  }
}

}  // namespace tensorkeep::ps
