#include "ps/update/stream_table.h"

#include <algorithm>

namespace tensorkeep::ps {
namespace {

absl::Status EndedError(StreamId id) {
  return absl::FailedPreconditionError(
      absl::StrCat("stream ", id, " has ended: its task is finished, or its lease is over"));
}

}  // namespace

absl::Status StreamTable::Open(StreamId id) {
  if (const auto found = streams_.find(id); found != streams_.end()) {
    return found->second.sealed ? EndedError(id) : absl::OkStatus();
  }
  if (IsClosed(id)) return EndedError(id);
  if (streams_.size() >= kMaxOpenStreams) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMaxOpenStreams, " streams are open, which is the limit; close some clients"));
  }
  TK_RETURN_IF_ERROR(journal_.Append(checkpoint::StreamOpened{id}));
  streams_.emplace(id, Stream{});
  return absl::OkStatus();
}

absl::StatusOr<bool> StreamTable::IsNext(const StreamPosition& position) const {
  const auto found = streams_.find(position.stream);
  if (found == streams_.end() && !IsClosed(position.stream)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "stream ", position.stream, " is unknown: the master has to open it before a push"));
  }
  if (found == streams_.end() || found->second.sealed) return EndedError(position.stream);
  const int64_t next = found->second.mark.sequence + 1;
  if (position.sequence > next) {
    return absl::FailedPreconditionError(absl::StrCat("push ", position.sequence, " of stream ",
                                                      position.stream,
                                                      " is out of order: send push ", next));
  }
  return position.sequence == next;
}

bool StreamTable::HasEnded(StreamId id) const {
  const auto found = streams_.find(id);
  return found == streams_.end() ? IsClosed(id) : found->second.sealed;
}

absl::StatusOr<StreamMark> StreamTable::Seal(StreamId id) {
  const auto found = streams_.find(id);
  if (found == streams_.end()) return StreamMark();
  if (!found->second.sealed) TK_RETURN_IF_ERROR(journal_.Append(checkpoint::StreamSealed{id}));
  found->second.sealed = true;
  return found->second.mark;
}

absl::StatusOr<bool> StreamTable::Close(StreamId id, const StreamMark& last) {
  const int64_t sequence = last.sequence;
  if (IsClosed(id)) return false;
  const auto found = streams_.find(id);
  const int64_t own = found == streams_.end() ? 0 : found->second.mark.sequence;
  if (sequence != own && sequence != own + 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        "stream ", id, " cannot end at push ", sequence, ": this shard has ", own,
        " of its pushes. Its sender must wait for all shards before it sends the next push"));
  }
  TK_RETURN_IF_ERROR(journal_.Append(checkpoint::StreamClosed{id, last}, sequence - own));
  streams_.erase(id);
  AddClosed(id);
  return sequence != own;
}

checkpoint::SavedStreams StreamTable::Save() const {
  checkpoint::SavedStreams saved{.closed = closed_};
  for (const auto& [id, stream] : streams_) saved.open.emplace(id, stream.mark);
  return saved;
}

std::vector<StreamId> StreamTable::Sealed() const {
  std::vector<StreamId> sealed;
  for (const auto& [id, stream] : streams_) {
    if (stream.sealed) sealed.push_back(id);
  }
  std::ranges::sort(sealed);
  return sealed;
}

void StreamTable::Restore(const checkpoint::SavedStreams& saved, bool with_leases) {
  for (const auto& [id, mark] : saved.open) {
    if (with_leases || !IsLeased(id)) streams_.emplace(id, Stream{mark});
  }
  closed_ = {saved.closed.begin(),
             with_leases ? saved.closed.end() : saved.closed.lower_bound(LeasedStream(0))};
}

bool StreamTable::HasReached(const std::map<StreamId, int64_t>& sequences) const {
  return std::ranges::all_of(sequences, [&](const auto& wanted) {
    const auto found = streams_.find(wanted.first);
    if (found == streams_.end()) return wanted.second == 0 || IsClosed(wanted.first);
    return found->second.mark.sequence >= wanted.second;
  });
}

bool StreamTable::IsClosed(StreamId id) const {
  const auto after = closed_.upper_bound(id);
  return after != closed_.begin() && id <= std::prev(after)->second;
}

void StreamTable::AddClosed(StreamId id) {
  StreamId last = id;
  auto after = closed_.upper_bound(id);
  if (after != closed_.end() && after->first == id + 1) {
    last = after->second;
    after = closed_.erase(after);
  }
  if (after != closed_.begin() && std::prev(after)->second == id - 1) {
    std::prev(after)->second = last;
  } else {
    closed_.emplace(id, last);
  }
}

}  // namespace tensorkeep::ps
