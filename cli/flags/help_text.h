#pragma once

#include <array>

// The prose of --help.
namespace tensorkeep::cli::help {

inline constexpr const char* kSummary =
    "Tensorkeep: a parameter server for models with large embedding tables.";

inline constexpr const char* kFooter = R"(Try it on synthetic click data:
  tensorkeep train

`tensorkeep COMMAND --help` lists a command's flags.
Exit codes: 0 done, 1 failed, 2 bad usage or input.)";

inline constexpr const char* kTrainSummary = "Train a model, here or on Kubernetes";

inline constexpr const char* kTrainFooter = R"(Defaults are in brackets.
Files are CSV, TSV, Parquet, Criteo, LIBSVM, libFM or libFFM, by their content.
A COLUMN is a header name or a number from 1.
Optimizers: sgd, momentum, nesterov, adagrad, rowwise-adagrad, rmsprop, adam,
adamw, amsgrad, ftrl.
Without --job-dir, the model is kept in a new folder in ./tensorkeep-jobs.
The same command on an existing --job-dir resumes it, on any --ps and --workers.
With --continue, settings that are left out keep their stored values.
Nodes that die or freeze are relaunched. Ctrl-C and SIGTERM save, then end.
After --, a command of your own runs as the workers, and finds the job through
TENSORKEEP_ADDRESS, TENSORKEEP_RANK and TENSORKEEP_WORKERS.

Examples:
  tensorkeep train --model fm
  tensorkeep train --data a9a --eval-data a9a.t --ps 2 --workers 2
  tensorkeep train --data 'days/*.csv' --label clicked --ignore time \
      --categorical user ad --model deepfm --mode async --json
  tensorkeep train --data ratings.tsv --label 3 --objective regression
  tensorkeep train --job-dir run --data monday.csv --checkpoint-every 1000
  tensorkeep train --job-dir run --data tuesday.csv --continue --lr 0.02
  tensorkeep train --job-dir run --mode async --workers 4 -- ./my_worker
  tensorkeep train --launcher kubernetes --image IMAGE --volume pvc:ml:/ml \
      --job-dir /ml/run --data /ml/clicks --ps 4 --workers 16)";

inline constexpr const char* kEvaluateSummary = "Measure a saved version on labelled records";

inline constexpr const char* kEvaluateFooter = R"(--job-dir is required. Defaults are in brackets.
Writes nothing in the job directory, and works while training runs there.

Example:
  tensorkeep evaluate --job-dir run --version 1000 --data test.csv --json)";

inline constexpr const char* kPredictSummary = "Score records with a saved version";

inline constexpr const char* kPredictFooter = R"(--job-dir is required. Defaults are in brackets.
Gives a score a line, in input order. The records need no label.
Writes nothing in the job directory, and works while training runs there.

Example:
  tensorkeep predict --job-dir run --data new.csv --output scores.txt)";

inline constexpr const char* kClusterSummary = "Run a master and shards for your own workers";

inline constexpr const char* kClusterFooter = R"(--mode is required. Defaults are in brackets.
Prints the address for clients once all shards are ready, then serves until
SIGINT or SIGTERM, and takes a last checkpoint. On an existing --job-dir
it goes on with every acknowledged update, on any --ps.

Example:
  tensorkeep cluster --job-dir run --mode async --ps 4 --port 7070)";

inline constexpr const char* kServeSummary =
    "Answer with scores, rows and neighbours from a job's checkpoints";

inline constexpr const char* kServeFooter = R"(--job-dir is required. Defaults are in brackets.
Prints the address for clients, then serves until SIGINT or SIGTERM.
Writes nothing in the job directory, and works while training runs there.
A built-in model scores records over the Open Inference Protocol.
No call mixes two versions.

Examples:
  tensorkeep serve --job-dir run --follow --port 7080 --http-port 8080
  tensorkeep serve --job-dir run --version best --json)";

inline constexpr const char* kCheckpointSummary =
    "List, inspect, verify, compare, tag, restore or export checkpoints";

inline constexpr const char* kImageSummary = "Build a container image around your model";

struct CommandSummary {
  const char* name;
  const char* summary;
};

// In the order of ControlFlags::Verb.
inline constexpr std::array kControlCommands = {
    CommandSummary{"status", "Show a job's state, nodes and events"},
    CommandSummary{"logs", "Print what a job's nodes have written"},
    CommandSummary{"stop", "Take a checkpoint and end a running job"},
    CommandSummary{"scale", "Change a running job's number of workers"},
    CommandSummary{"restart", "Replace one shard or worker of a running job"}};

}  // namespace tensorkeep::cli::help
