#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/optimizer_spec.h"
#include "tensorkeep/precision.h"
#include "tensorkeep/retention.h"
#include "tensorkeep/status.h"

namespace tensorkeep {

inline constexpr int64_t kMaxRowWidth = 1 << 16;
inline constexpr int64_t kMaxDenseElements = int64_t{1} << 36;
inline constexpr size_t kMaxRank = 16;
inline constexpr size_t kMaxNameBytes = 256;

// An internal tensor is versioned and saved with the model, but is no part of it: digests, exports
// and differences leave it out. The PyTorch layer keeps its workers' state in one.
inline bool IsInternalTensor(std::string_view name) { return name.starts_with("tensorkeep:"); }

// How a value is set before its first update.
struct InitializerSpec {
  enum class Kind : uint8_t { kZeros, kConstant, kUniform, kNormal };

  static InitializerSpec Zeros() { return {}; }
  static InitializerSpec Constant(float value) { return {Kind::kConstant, value, 0}; }
  static InitializerSpec Uniform(float low, float high) { return {Kind::kUniform, low, high}; }
  static InitializerSpec Normal(float mean, float stddev) { return {Kind::kNormal, mean, stddev}; }

  Kind kind = Kind::kZeros;
  float first = 0;   // The constant, the lower bound or the mean.
  float second = 0;  // The upper bound or the standard deviation.

  bool operator==(const InitializerSpec&) const = default;
};

// One named float32 parameter of a model: a dense tensor or an embedding table.
struct TensorSpec {
  enum class Kind : uint8_t { kDense, kTable };

  static TensorSpec Dense(std::string name, std::vector<int64_t> shape, OptimizerSpec optimizer,
                          InitializerSpec initializer = {});
  static TensorSpec Table(std::string name, int64_t dim, OptimizerSpec optimizer,
                          InitializerSpec initializer = {});

  bool is_table() const { return kind == Kind::kTable; }

  // The product of the shape: a dense tensor's size, or a table's row width.
  size_t elements() const;

  std::string name;
  Kind kind = Kind::kDense;
  std::vector<int64_t> shape;  // A table's is {dim}.
  OptimizerSpec optimizer;
  InitializerSpec initializer;
  // Tables only: how weights are kept in memory. Each step rounds 16-bit ones stochastically, as a
  // function of the seed, the table, the id and the step. Optimizer state is always float32.
  Precision storage = Precision::kFloat32;
  Retention retention;  // Tables only.

  bool operator==(const TensorSpec&) const = default;
};

// How many tables of a name have been dropped. It tells the name's present tensor from them.
using Generation = int64_t;
using Generations = std::map<std::string, Generation>;  // Leaves out those that are 0.

inline Generation GenerationIn(const Generations& generations, const std::string& name) {
  const auto found = generations.find(name);
  return found == generations.end() ? 0 : found->second;
}

absl::Status ValidateGeneration(const std::string& name, Generation generation);
absl::Status Validate(const TensorSpec& spec);

struct SpecDifference {
  std::string field;
  std::string before;
  std::string after;
};

// All but the name.
std::vector<SpecDifference> CompareSpecs(const TensorSpec& before, const TensorSpec& after);

// OK if the specs are equal. Otherwise ALREADY_EXISTS, showing each difference.
absl::Status CheckSameSpec(const TensorSpec& declared, const TensorSpec& requested);

std::string ToString(const InitializerSpec& spec);

// For example "[3, 16]".
std::string ShapeToString(std::span<const int64_t> shape);

}  // namespace tensorkeep
