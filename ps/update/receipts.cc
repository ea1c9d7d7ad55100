#include "ps/update/receipts.h"

#include <algorithm>

namespace tensorkeep::ps {
namespace {

std::string NameOf(const PushId& id) {
  if (const auto* slot = std::get_if<StepSlot>(&id)) {
    return absl::StrCat("slot ", slot->slot, " of step ", slot->step);
  }
  const auto& position = std::get<StreamPosition>(id);
  return absl::StrCat("position ", position.sequence, " of stream ", position.stream);
}

absl::Status TakenError(const PushId& id) {
  return absl::AlreadyExistsError(absl::StrCat("another push has taken ", NameOf(id)));
}

absl::Status ForgottenError(const PushId& id) {
  return absl::FailedPreconditionError(absl::StrCat(NameOf(id), kReceiptForgotten));
}

}  // namespace

Receipts::Key Receipts::KeyOf(const PushId& id) {
  if (const auto* slot = std::get_if<StepSlot>(&id)) return {slot->step, slot->slot};
  return {std::get<StreamPosition>(id).stream, 0};
}

void Receipts::Add(const Receipt& receipt) {
  const auto* position = std::get_if<StreamPosition>(&receipt.id);
  if (position != nullptr ? !IsLeased(position->stream) : receipt.fingerprint == kNoFingerprint) {
    return;
  }
  entries_.insert_or_assign(KeyOf(receipt.id), Entry{receipt, next_serial_++});
  if (next_serial_ % kKept == 0) ForgetOldest(receipt.id);
}

void Receipts::ForgetOldest(const PushId& newest) {
  if (entries_.size() <= kKept) return;
  if (const auto* slot = std::get_if<StepSlot>(&newest)) {
    const auto oldest_kept = static_cast<Version>(std::prev(entries_.end(), kKept)->first.first);
    first_step_ = std::max(first_step_, std::min(oldest_kept, slot->step - 1));
    entries_.erase(entries_.begin(), entries_.lower_bound({first_step_, 0}));
    return;
  }
  std::vector<uint64_t> serials;
  serials.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) serials.push_back(entry.serial);
  const auto oldest_kept = serials.end() - kKept;
  std::ranges::nth_element(serials, oldest_kept);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.serial < *oldest_kept; });
  lacks_streams_ = true;
}

absl::Status Receipts::CheckRepeat(const Receipt& receipt) const {
  const auto found = entries_.find(KeyOf(receipt.id));
  if (found != entries_.end() && HashOf(found->second.receipt.id) == HashOf(receipt.id)) {
    const bool same = found->second.receipt.fingerprint == receipt.fingerprint;
    return same ? absl::OkStatus() : TakenError(receipt.id);
  }
  if (receipt.fingerprint == kNoFingerprint) return absl::OkStatus();
  const auto* slot = std::get_if<StepSlot>(&receipt.id);
  return slot != nullptr && slot->step >= first_step_ ? TakenError(receipt.id)
                                                      : ForgottenError(receipt.id);
}

absl::Status Receipts::CheckReached(const StreamPosition& position) const {
  const auto found = entries_.find(KeyOf(position));
  if (found == entries_.end() && lacks_streams_) return ForgottenError(position);
  if (found != entries_.end() &&
      position.sequence <= std::get<StreamPosition>(found->second.receipt.id).sequence) {
    return absl::OkStatus();
  }
  return absl::OutOfRangeError(absl::StrCat("the lease of stream ", position.stream,
                                            " has ended, before push ", position.sequence));
}

std::vector<Receipt> Receipts::FromStep(Version step) const {
  std::vector<Receipt> receipts;
  const auto end = entries_.lower_bound({LeasedStream(0), 0});
  for (auto entry = entries_.lower_bound({std::max<Version>(step, 0), 0}); entry != end; ++entry) {
    receipts.push_back(entry->second.receipt);
  }
  return receipts;
}

void Receipts::Carry(std::vector<checkpoint::LogRecord>& records) const {
  if (entries_.empty()) return;
  std::vector<const Entry*> entries;
  entries.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) entries.push_back(&entry);
  std::ranges::sort(entries, {}, &Entry::serial);
  checkpoint::KeptReceipts kept{.first_step = first_step_, .lacks_streams = lacks_streams_};
  for (const Entry* entry : entries) kept.receipts.push_back(entry->receipt);
  records.emplace_back(std::move(kept));
}

void Receipts::Restore(const checkpoint::KeptReceipts& kept) {
  entries_.clear();
  next_serial_ = 0;
  first_step_ = kept.first_step;
  lacks_streams_ = kept.lacks_streams;
  for (const Receipt& receipt : kept.receipts) Add(receipt);
}

}  // namespace tensorkeep::ps
