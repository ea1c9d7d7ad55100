#include "master/state/stages/all_reduce_group.h"

#include <algorithm>
#include <utility>

namespace tensorkeep::master {

void AllReduceGroup::Join(const GroupRequest& request) {
  if (PlaceFor(request)) return;
  waiting_[request.call.worker] = {request.store_address, request.state_version};
}

void AllReduceGroup::Remove(int32_t worker) {
  std::erase(members_, worker);
  waiting_.erase(worker);
}

bool AllReduceGroup::is_due() const {
  return has_waiters() && std::ranges::all_of(members_, [this](int32_t member) {
           return waiting_.contains(member);
         });
}

bool AllReduceGroup::Form(Version version) {
  std::vector<int32_t> ranked = members_;
  for (const auto& [worker, offer] : waiting_) {
    if (std::ranges::count(members_, worker) == 0) ranked.push_back(worker);
  }
  // Some may have finished an all-reduce that failed for the rest, and are one step ahead.
  const auto state_of = [this](int32_t worker) { return waiting_.at(worker).state_version; };
  const auto furthest = std::ranges::max_element(ranked, {}, state_of);
  const bool has_state = state_of(*furthest) >= version;
  if (!has_state && version != stored_version_) return false;

  group_ = {.generation = group_.generation + 1,
            .size = static_cast<int32_t>(ranked.size()),
            .store_address = waiting_.at(ranked.front()).store_address,
            .version = version};
  if (has_state) {
    group_.source = static_cast<int32_t>(furthest - ranked.begin());
    group_.version = state_of(*furthest).value();
  }
  founders_ = members_ = ranked;
  waiting_.clear();
  waited_ = absl::ZeroDuration();
  return true;
}

std::vector<int32_t> AllReduceGroup::Pass(absl::Duration elapsed, absl::Duration timeout) {
  // A newcomer waits for the end of a step, however long that is.
  const auto waits = [this](int32_t member) { return waiting_.contains(member); };
  if (std::ranges::none_of(members_, waits)) return {};
  waited_ += elapsed;
  if (waited_ < timeout) return {};
  std::vector<int32_t> removed = members_;
  std::erase_if(removed, waits);
  std::erase_if(members_, [&](int32_t member) { return !waits(member); });
  return removed;
}

std::optional<GroupPlace> AllReduceGroup::PlaceFor(const GroupRequest& request) const {
  const int32_t worker = request.call.worker;
  if (group_.generation == request.after || std::ranges::count(members_, worker) == 0) {
    return std::nullopt;
  }
  GroupPlace place = group_;
  place.rank = static_cast<int32_t>(std::ranges::find(founders_, worker) - founders_.begin());
  return place;
}

void AllReduceGroup::DecideOnSaving(Version step, bool save) {
  if (std::exchange(decided_step_, step) != step && save) saving_step_ = step;
}

void AllReduceGroup::StepFinished(Version step) {
  if (Saves(step)) stored_version_ = step + 1;
}

}  // namespace tensorkeep::master
