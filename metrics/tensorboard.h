#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>

// The bytes of a TensorBoard event file: `Event` messages in TFRecord framing.
namespace tensorkeep::metrics::tensorboard {

// What a file starts with. It tells a running TensorBoard to forget the run's earlier files.
std::string FileStart(absl::Time time);

std::string ScalarsEvent(absl::Time time, int64_t step,
                         std::span<const std::pair<std::string, float>> scalars);

}  // namespace tensorkeep::metrics::tensorboard
