#include "client/push/precheck.h"

#include <absl/strings/cord.h>

#include <algorithm>

#include "base/text.h"
#include "proto/methods.h"

namespace tensorkeep::client {
namespace {

constexpr const char* kRefusedMark = "tensorkeep/refused";

}  // namespace

void Precheck::NoteGeneration(const std::string& name, Generation generation) {
  if (generation <= 0) return;
  const base::MutexLock lock(mutex_);
  generations_[name] = std::max(generations_[name], generation);
}

absl::Status Precheck::CheckNotDropped(const EncodedPush& push) {
  const base::MutexLock lock(mutex_);
  for (const Tensor& tensor : push.tensors) {
    if (tensor.generation() >= GenerationIn(generations_, tensor.spec().name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        base::Quote(tensor.spec().name), " has been dropped; declare it again, or leave it out"));
  }
  return absl::OkStatus();
}

bool Precheck::MayRefuse(const EncodedPush& push) {
  return short_of_memory_ || IsLarge(push) || !CheckNotDropped(push).ok();
}

absl::Status Precheck::Check(const EncodedPush& push, absl::Time deadline) {
  TK_RETURN_IF_ERROR(CheckNotDropped(push));
  if (push.only_deletes || !short_of_memory_) return absl::OkStatus();
  const absl::Status room = shards_.ThroughMoves([&](ShardSet& shards) {
    return shards.AskAll<v1::Empty>(proto::methods::kCheckMemory, v1::Empty(), deadline).status();
  });
  if (room.ok()) short_of_memory_ = false;
  // The push itself meets any other trouble, and reports it as a push does.
  return absl::IsResourceExhausted(room) ? Refusal(room) : absl::OkStatus();
}

void Precheck::NoteMemoryBudget(uint64_t bytes) {
  const base::MutexLock lock(mutex_);
  if (bytes > 0 && bytes < least_budget_) least_budget_ = bytes;
}

bool Precheck::IsLarge(const EncodedPush& push) const {
  // With its new rows and their copies a push takes up to 9 times its size, and such a shard has
  // 15% of its budget to spare.
  constexpr uint64_t kPushesPerBudget = 128;
  if (short_of_memory_ && push.copied_bytes > 0) return true;
  return std::max(push.only_deletes ? 0 : push.largest_part, push.copied_bytes) >
         least_budget_ / kPushesPerBudget;
}

absl::Status Precheck::Refusal(const absl::Status& cause) {
  absl::Status refusal = WithContext(cause, "the push was refused, and nothing changed");
  refusal.SetPayload(kRefusedMark, absl::Cord());
  return refusal;
}

bool Precheck::HasRefused(const absl::Status& status) {
  return status.GetPayload(kRefusedMark).has_value();
}

}  // namespace tensorkeep::client
