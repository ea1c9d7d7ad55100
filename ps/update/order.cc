#include "ps/update/order.h"

#include <vector>

#include "ps/update/async_sequencer.h"
#include "ps/update/sync_sequencer.h"

namespace tensorkeep::ps {
namespace {

std::unique_ptr<Sequencer> MakeSequencer(const LiveModel& model, StreamTable& streams) {
  const ClusterSettings& settings = model.settings();
  if (settings.mode == Mode::kSync) return std::make_unique<SyncSequencer>();
  return std::make_unique<AsyncSequencer>(streams, model.meter(), settings.staleness_modulation);
}

}  // namespace

UpdateOrder::UpdateOrder(LiveModel& model)
    : versions_agree(model.settings().mode == Mode::kSync),
      journal(model),
      declarations(model.catalog(), journal),
      streams(journal),
      prepared(journal),
      sequencer(MakeSequencer(model, streams)) {}

bool UpdateOrder::PassesFence(const PushId& id) const {
  return !fence || (fence->cut && sequencer->BelongsTo(*fence->cut, id));
}

void UpdateOrder::AwaitFence(const PushId& id) {
  const auto passes = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) { return PassesFence(id); };
  while (!passes()) {
    if (absl::Now() < fence->expiry) {
      fence_changed.Wait(mutex, fence->expiry, passes);
    } else {
      LowerFence();
    }
  }
}

void UpdateOrder::LowerFence() {
  fence.reset();
  fence_changed.NotifyAll();
}

void UpdateOrder::ExpirePrepared(Version now) {
  const Sequencer& identities = *sequencer;
  prepared.Expire([&](const PushId& id) { return identities.IsUsed(id, now); });
}

absl::StatusOr<uint64_t> UpdateOrder::RollLog() {
  std::vector<checkpoint::LogRecord> carried;
  declarations.Carry(carried);
  sequencer->Carry(carried);
  prepared.Carry(carried);
  for (const StreamId stream : streams.Sealed()) {
    carried.emplace_back(checkpoint::StreamSealed{stream});
  }
  return journal.Roll(carried);
}

}  // namespace tensorkeep::ps
