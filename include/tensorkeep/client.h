#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "tensorkeep/credentials.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/search.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/update.h"
#include "tensorkeep/version.h"

namespace tensorkeep {

// What to read of one tensor.
struct ModelPart {
  std::string tensor;
  // Chosen rows of a table; one that does not exist has its first value. Empty: all that exist.
  std::vector<int64_t> ids;
};

// A few MiB of one tensor's weights, valid during the visit.
struct ModelChunk {
  const TensorSpec& spec;
  Version version;
  std::span<const int64_t> ids;  // A table's rows. May be empty, as for a table that has none.
  size_t offset;                 // A dense tensor's first element here, flattened.
  std::span<const float> values;
};

using ModelVisitor = std::function<absl::Status(const ModelChunk&)>;

struct ClientOptions {
  // The deadline of each call, retries and waits for a version included.
  absl::Duration timeout = absl::Minutes(5);
  // How long Connect waits for the master and the shards to come up.
  absl::Duration connect_timeout = absl::Seconds(60);
  // A request to stop ends all of the client's calls, present and future, with CANCELLED.
  std::stop_token stop;
  // By default, from the files that the environment names: see credentials.h.
  std::optional<Credentials> credentials;
};

// Whether no shard has a push that ended so: it is invalid, a shard lacks the memory, or another
// push has its slot (ALREADY_EXISTS).
bool WasRefused(const absl::Status& status);

struct UpcomingRows {
  Tensor table;
  std::span<const int64_t> ids;
};

// A connection to a job's shards. Thread-safe. Each call reaches all the shards it needs at once.
//
// A push ends in one of three ways. OK: every shard has it, and it takes effect once.
// WasRefused(): nothing changed. Anything else names its cause and leaves it undecided: some shards
// may have it, and sending it again completes it.
//
// Calls wait, within their timeout, for a shard or a master that is being relaunched. ABORTED means
// that the job has rolled back to a checkpoint: the client is of no more use, so connect again.
class Client {
 public:
  // `address` is the master's. Waits until all shards are up. A refused token, or a server's
  // certificate that is not trusted, is UNAUTHENTICATED at once.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const std::string& address,
                                                         const ClientOptions& options = {});

  // Finishes the asynchronous calls, then gives back the client's stream. An undecided push on it
  // stays on the shards that have it, and counts as empty on the rest.
  absl::Status Close();

  // Closes, if that has not been done.
  ~Client();

  const ClusterSettings& settings() const;

  // Creates a tensor, or finds it if it exists with the same spec. Another spec is ALREADY_EXISTS.
  // `initial_values` replace a dense tensor's initializer; the first declaration's values win.
  absl::StatusOr<Tensor> Declare(const TensorSpec& spec,
                                 std::span<const float> initial_values = {});

  // Removes a table with its rows, and frees its name. A push that another client has under way
  // takes effect without its part for the table. Repeating the call completes one that failed.
  absl::Status Drop(const std::string& table);

  // Returns the lowest version that was read. A pull creates no rows.
  absl::StatusOr<Version> Pull(const Reads& reads, ReadAt at = ReadAt::Latest());

  // Has the shards start to read rows that a pull will soon ask for, if they are in a --spill-dir.
  // It changes no result. Returns whether any shard that was asked has rows on disk.
  absl::StatusOr<bool> LookAhead(std::span<const UpcomingRows> rows);

  // The lowest version that any shard is at. It does not count as a pull.
  absl::StatusOr<Version> LowestVersion();

  // Pushes under an identity that the caller chose. Returns the lowest version that a shard had
  // afterwards. To complete an undecided push, repeat the call.
  absl::StatusOr<Version> Push(const Update& update, const PushId& id);

  // Pushes on a stream that the client leases, or in sync mode as a whole step, the next that is
  // free. After an undecided push, further ones are refused with FAILED_PRECONDITION until Resend
  // has completed it.
  absl::StatusOr<Version> Push(const Update& update);
  absl::StatusOr<Version> Resend();

  // Pull and Push in the background. Pulls run in the order of their calls, and so do pushes. A
  // call blocks while several of its kind are already queued. A push with an `id` that is likely
  // to be refused, as while a shard is short of memory, has ended by the time that it returns.
  std::future<absl::StatusOr<Version>> PullAsync(Reads reads, ReadAt at = ReadAt::Latest());
  std::future<absl::StatusOr<Version>> PushAsync(const Update& update, const PushId& id);
  std::future<absl::StatusOr<Version>> PushAsync(const Update& update);

  // Saves the job's present version while pushes go on, and returns it once it is committed. A
  // tagged checkpoint is never pruned. A tag that another version has is ALREADY_EXISTS, and
  // nothing is saved, unless `move` is set.
  absl::StatusOr<Version> Checkpoint(const std::string& tag = "", bool move = false);

  // Visits the whole model, or the parts given, in bounded chunks and no particular order. At a
  // FIXED version it is exactly that version; otherwise each chunk says which it is from. The model
  // is whole only if the result is OK. An error from `visit` ends the call. The timeout is for each
  // chunk.
  absl::Status GetModel(ReadAt at, const ModelVisitor& visit,
                        std::span<const ModelPart> parts = {});

  // The tensors that any client has declared.
  absl::StatusOr<std::vector<TensorSpec>> Tensors();

  absl::StatusOr<int64_t> CountRows(const Tensor& table, ReadAt at = ReadAt::Latest());

  // Visits a table's rows in bounded chunks, in no particular order. A row that exists throughout
  // is visited exactly once, even while training goes on. An error from `visit` ends the scan.
  using RowVisitor =
      std::function<absl::Status(std::span<const int64_t> ids, std::span<const float> rows)>;
  absl::Status ScanRows(const Tensor& table, const RowVisitor& visit, ReadAt at = ReadAt::Latest());

  // The exact nearest neighbours among a table's written rows. Pushes go on meanwhile, and change
  // nothing in the result.
  absl::StatusOr<SearchResult> Search(const Tensor& table, const SearchQuery& query,
                                      ReadAt at = ReadAt::Latest());

  // A hash of all weights that does not depend on the sharding, prefixed with its scheme's name.
  absl::StatusOr<std::string> ModelDigest(ReadAt at = ReadAt::Latest());

 private:
  struct State;
  explicit Client(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep
