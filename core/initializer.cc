#include "core/initializer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/hash.h"
#include "core/precision.h"

namespace tensorkeep {
namespace {

// The top 24 bits as a float in [0, 1).
float UnitInterval(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

// Fills `out` two values at a time, from the two halves of each word of a SplitMix64 sequence.
template <class MakePair>
void FillPairs(uint64_t state, std::span<float> out, MakePair make_pair) {
  for (size_t i = 0; i < out.size(); i += 2, state += kGoldenGamma) {
    const uint64_t bits = Mix(state);
    const auto [first, second] = make_pair(UnitInterval(static_cast<uint32_t>(bits >> 32)),
                                           UnitInterval(static_cast<uint32_t>(bits)));
    out[i] = first;
    if (i + 1 < out.size()) out[i + 1] = second;
  }
}

void RoundToNearest(Precision precision, std::span<float> values) {
  constexpr size_t kRun = 256;
  std::array<std::byte, kRun * sizeof(float)> stored;
  for (size_t begin = 0; begin < values.size(); begin += kRun) {
    const std::span<float> run = values.subspan(begin, std::min(kRun, values.size() - begin));
    Narrow(precision, run, stored.data());
    Widen(precision, stored.data(), run);
  }
}

}  // namespace

Initializer::Initializer(const TensorSpec& spec, uint64_t seed)
    : spec_(spec.initializer), storage_(spec.storage), key_(HashText(spec.name, seed)) {}

void Initializer::Fill(int64_t id, std::span<float> out) const {
  Draw(id, out);
  if (storage_ != Precision::kFloat32) RoundToNearest(storage_, out);
}

void Initializer::Draw(int64_t id, std::span<float> out) const {
  const uint64_t state = HashCombine(key_, static_cast<uint64_t>(id));
  switch (spec_.kind) {
    case InitializerSpec::Kind::kZeros:
    case InitializerSpec::Kind::kConstant:
      std::ranges::fill(out, spec_.first);
      return;
    case InitializerSpec::Kind::kUniform:
      FillPairs(state, out, [low = spec_.first, high = spec_.second](float u, float v) {
        return std::pair(std::min(high, low + (u * (high - low))),
                         std::min(high, low + (v * (high - low))));
      });
      return;
    case InitializerSpec::Kind::kNormal:
      // Box-Muller.
      FillPairs(state, out, [mean = spec_.first, stddev = spec_.second](float u, float v) {
        const float radius = stddev * std::sqrt(-2 * std::log(1 - u));
        const float angle = 2 * std::numbers::pi_v<float> * v;
        return std::pair(mean + (radius * std::cos(angle)), mean + (radius * std::sin(angle)));
      });
      return;
  }
}

}  // namespace tensorkeep
