#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"

// What the C++ contenders of bench/compare share. bench/README.md describes the requests.
namespace tensorkeep::bench {

using Json = nlohmann::json;

class Driver {
 public:
  virtual ~Driver() = default;

  virtual absl::Status Create(const Json& request) = 0;
  virtual absl::StatusOr<Json> Run(const Json& request) = 0;
  virtual absl::StatusOr<std::vector<float>> Read(const Json& request) = 0;
};

// Greets with `versions`, then answers each line of stdin until it ends or a request fails.
absl::Status Serve(Driver& driver, const Json& versions = Json::object());

// Prints a failure, and returns the program's exit code.
int ExitCode(const absl::Status& status);

// The spec of the dense tensor, or of each table, that a "create" request describes.
absl::StatusOr<TensorSpec> SpecOf(const Json& request);

// The ids of a "run" request's batches.
class Batches {
 public:
  static absl::StatusOr<Batches> Load(const Json& request);

  size_t batch_size() const { return batch_size_; }

  // Past the last batch they start again.
  std::span<const int64_t> ForStep(size_t step) const {
    return std::span(ids_).subspan(step * batch_size_ % ids_.size(), batch_size_);
  }

 private:
  std::vector<int64_t> ids_;
  size_t batch_size_ = 0;
};

// The ids of a "read" request's rows.
std::vector<int64_t> IdsToRead(const Json& request);

// The values of a dense tensor that a "read" request names.
std::vector<float> ValuesToRead(const Json& request, std::span<const float> values);

// The same in every step, and the same as compare/arithmetic.py's. A dense tensor's width is 1.
std::vector<float> GradientPattern(size_t rows, size_t width);

class Stopwatch {
 public:
  double ms() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Takes steps until the request's count or time is used up, and returns the reply.
absl::StatusOr<Json> TimeSteps(const Json& request, absl::FunctionRef<absl::Status(size_t)> step);

}  // namespace tensorkeep::bench
