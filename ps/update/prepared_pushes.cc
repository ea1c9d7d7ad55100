#include "ps/update/prepared_pushes.h"

#include <algorithm>
#include <utility>

namespace tensorkeep::ps {

uint64_t PreparedPushes::KeyOf(const Receipt& receipt) {
  return receipt.fingerprint != kNoFingerprint ? receipt.fingerprint : HashOf(receipt.id);
}

const PreparedPushes::Entry* PreparedPushes::Find(const Receipt& receipt) const {
  const auto found = entries_.find(KeyOf(receipt));
  return found == entries_.end() ? nullptr : &found->second;
}

absl::Status PreparedPushes::Add(Entry entry) {
  if (entries_.size() >= kMaxPushes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMaxPushes, " pushes wait for their commit, which is the limit"));
  }
  TK_RETURN_IF_ERROR(journal_.Append(checkpoint::PushPrepared{entry.push}));
  growth_ += entry.growth;
  const uint64_t key = KeyOf(entry.push.receipt());
  entries_.emplace(key, std::move(entry));
  return absl::OkStatus();
}

void PreparedPushes::Erase(const Receipt& receipt) {
  if (const auto erased = entries_.extract(KeyOf(receipt))) growth_ -= erased.mapped().growth;
}

void PreparedPushes::Expire(absl::FunctionRef<bool(const PushId&)> is_used) {
  std::erase_if(entries_, [&](const auto& entry) {
    if (!is_used(entry.second.push.id)) return false;
    growth_ -= entry.second.growth;
    return true;
  });
}

std::vector<Receipt> PreparedPushes::List() const {
  std::vector<Receipt> receipts;
  receipts.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) receipts.push_back(entry.push.receipt());
  return receipts;
}

bool PreparedPushes::has_rivals() const {
  return std::ranges::any_of(
      entries_, [](const auto& entry) { return entry.second.push.fingerprint != kNoFingerprint; });
}

void PreparedPushes::Carry(std::vector<checkpoint::LogRecord>& records) const {
  for (const auto& [key, entry] : entries_)
    records.emplace_back(checkpoint::PushPrepared{entry.push});
}

}  // namespace tensorkeep::ps
