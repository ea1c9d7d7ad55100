#include "serving/served_source.h"

#include <utility>

namespace tensorkeep::serving {

absl::StatusOr<CheckpointId> ServedSource::Choose(ReadAt at, const base::Deadline& deadline) {
  if (!bookmark_ || at.kind != at_.kind || at.version != at_.version) {
    TK_ASSIGN_OR_RETURN(bookmark_, model_.Choose(at, deadline));
    at_ = at;
  }
  return bookmark_->id;
}

void ServedSource::Resume(ReadAt at, CheckpointId id) {
  at_ = at;
  bookmark_ = model_.Recall(id);
}

absl::StatusOr<std::unique_ptr<ps::CheckpointView>> ServedSource::OpenCheckpoint(
    ReadAt at, const base::Deadline& deadline) {
  TK_RETURN_IF_ERROR(Choose(at, deadline).status());
  return model_.Open(*bookmark_, deadline);
}

absl::StatusOr<ps::VersionSource::Opened> ServedSource::Open(ReadAt at, Purpose /*purpose*/,
                                                             Check /*check*/,
                                                             const base::Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(auto view, OpenCheckpoint(at, deadline));
  return Opened{std::move(view)};
}

}  // namespace tensorkeep::serving
