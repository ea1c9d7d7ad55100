#include "ps/update/streams.h"

#include <utility>

namespace tensorkeep::ps {

absl::Status Streams::Open(StreamId stream) {
  TK_RETURN_IF_ERROR(Validate(StreamPosition{stream}, model_.settings().mode));
  const base::MutexLock lock(order_.mutex);
  return order_.streams.Open(stream);
}

absl::StatusOr<StreamMark> Streams::Seal(StreamId stream) {
  const base::MutexLock lock(order_.mutex);
  return order_.streams.Seal(stream);
}

absl::Status Streams::Close(StreamId stream, const StreamMark& last) {
  TK_RETURN_IF_ERROR(Validate(StreamPosition{stream}, model_.settings().mode));
  const base::MutexLock lock(order_.mutex);
  // Even an empty push steps its tensors, so that their step counts agree on all shards.
  TK_ASSIGN_OR_RETURN(ModelUpdate empty,
                      CheckOperations(model_.catalog(), EmptyGradients(last.stepped)));
  TK_ASSIGN_OR_RETURN(const bool lacks_last, order_.streams.Close(stream, last));
  if (lacks_last) model_.Apply({std::move(empty)});
  order_.ExpirePrepared(model_.version());
  return absl::OkStatus();
}

ShardProgress Streams::Progress() const {
  const base::MutexLock lock(order_.mutex);
  return {model_.version(), order_.streams.Save(), order_.streams.Sealed()};
}

}  // namespace tensorkeep::ps
