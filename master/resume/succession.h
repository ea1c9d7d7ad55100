#pragma once

#include <optional>
#include <string>

#include "checkpoint/log/incarnation.h"
#include "master/resume/stored_job.h"
#include "tensorkeep/status.h"

// What a command makes of the logs that it finds in its job directory. These are pure decisions.
namespace tensorkeep::master {

struct Succession {
  // The stored one, brought up to date, or a new one, which has no id yet.
  checkpoint::Incarnation incarnation;
  // Has to run first, until a checkpoint holds what its logs do: they fit only its shards.
  std::optional<checkpoint::Incarnation> unsettled;
  // If not empty, why updates since the newest checkpoint are given up.
  std::string rollback;
};

// `wanted` is the incarnation that the command would start from `newest`, the directory's newest
// checkpoint. Refuses to drop logs that another command could still save, unless NoteFailure()
// has marked them. A settled incarnation counts as open again if the checkpoint that settled it is
// gone.
absl::StatusOr<Succession> DecideSuccession(const checkpoint::Incarnation& wanted,
                                            const std::optional<checkpoint::Incarnation>& stored,
                                            const std::optional<StoredJob>& newest);

// Lets another command give up the logs of a built-in model's run, which may be beyond finishing.
// The run's own command takes the mark off again.
absl::Status NoteFailure(checkpoint::Incarnation& incarnation);

// Makes `incarnation` a new one, with no id yet, that starts from the newest checkpoint.
checkpoint::Incarnation StartingFrom(const std::optional<StoredJob>& newest,
                                     checkpoint::Incarnation incarnation);

}  // namespace tensorkeep::master
