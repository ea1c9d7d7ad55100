#pragma once

#include <optional>
#include <string>

#include "checkpoint/incarnation.h"
#include "core/status.h"
#include "master/stored_job.h"

// What a command makes of the logs that it finds in its job directory. These are pure decisions.
namespace tensorkeep {

struct Succession {
  // The stored one, brought up to date, or a new one, which has no id yet.
  Incarnation incarnation;
  // Has to run first, until a checkpoint holds what its logs do: they fit only its shards.
  std::optional<Incarnation> unsettled;
  // If not empty, why updates since the newest checkpoint are given up.
  std::string rollback;
};

// `wanted` is the incarnation that the command would start from `newest`, the directory's newest
// checkpoint. Refuses to drop logs that another command could still save, unless NoteFailure()
// has marked them. A settled incarnation counts as open again if the checkpoint that settled it is
// gone.
absl::StatusOr<Succession> DecideSuccession(const Incarnation& wanted,
                                            const std::optional<Incarnation>& stored,
                                            const std::optional<StoredJob>& newest);

// Lets another command give up the logs of a built-in model's run, which may be beyond finishing.
// The run's own command takes the mark off again.
absl::Status NoteFailure(Incarnation& incarnation);

// Makes `incarnation` a new one, with no id yet, that starts from the newest checkpoint.
Incarnation StartingFrom(const std::optional<StoredJob>& newest, Incarnation incarnation);

}  // namespace tensorkeep
