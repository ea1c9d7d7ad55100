#include "master/runtime/model_check.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "core/errors.h"
#include "core/floats.h"

namespace tensorkeep::master {
namespace {

// An overflow comes from the dense layers, which any records show, or from a huge row, which only
// its own records do. So a sample will do, unless a weight is far beyond a healthy model's.
constexpr int64_t kTrialRecords = 4096;
constexpr float kSuspectWeight = 1000;

}  // namespace

absl::Status CheckForDivergence(Client& client, const ScoreTrial& trial) {
  bool suspect = false;
  const absl::Status read = client.GetModel(ReadAt::Latest(), [&](const ModelChunk& chunk) {
    if (!AllFinite(std::as_bytes(chunk.values))) {
      return DivergedError(absl::StrCat("the model has diverged: ", base::Quote(chunk.spec.name),
                                        " holds NaN or Inf; train again with a lower learning rate",
                                        trial ? " (--lr)" : ", in a new --job-dir"));
    }
    suspect = suspect || std::ranges::any_of(chunk.values, [](float weight) {
                return std::abs(weight) > kSuspectWeight;
              });
    return absl::OkStatus();
  });
  // A worker command need not have declared anything.
  if (!absl::IsNotFound(read)) TK_RETURN_IF_ERROR(read);
  if (!trial) return absl::OkStatus();
  return trial(client, suspect ? std::numeric_limits<int64_t>::max() : kTrialRecords);
}

}  // namespace tensorkeep::master
