#pragma once

#include "tests/chaos/support/killer.h"
#include "tests/support/program.h"

// Each runs jobs, with `flags` added to their command, until the killer is satisfied or the test
// has failed.
namespace tensorkeep::chaos {

struct ChaosSetup {
  Arguments flags;
  bool mirrored = false;
  // Whether the faults must cause a rollback, which the status reports. Otherwise there must be
  // none, as it could hide a lost update.
  bool rolls_back = false;
  Arguments model_flags;  // For the undisturbed run too.
  int shards = 3;
};

// A sync `train` ends on the digest and the metrics of an undisturbed run.
void CheckSyncTraining(Killer& killer, const ChaosSetup& setup = {});

// An async `train` ends with one version for each minibatch, and counts each record once.
void CheckAsyncTraining(Killer& killer, const Arguments& flags = {});

// An async `cluster`'s clients get no error, and each push takes effect once, both in the live
// model and in the last checkpoint.
void CheckAsyncPushes(Killer& killer, const Arguments& flags = {});

// A sync `cluster` has writers without ids, whose pushes take many megabytes, and who are killed
// and started again. Each acknowledged push takes effect once, and any other wholly or not at all.
// SIGTERM then ends the job with a checkpoint.
void CheckWritersWithoutIds(Killer& killer);

// The flags that all those jobs have.
Arguments ChaosFlags(int shards = 3);

}  // namespace tensorkeep::chaos
