#pragma once

#include <span>

#include "tensorkeep/optimizer_spec.h"

namespace tensorkeep {

// A numeric field of OptimizerSpec.
struct OptimizerSetting {
  struct Range {
    double lowest;
    double highest;
    const char* description;
  };

  const char* name;  // The field's name in C++, in the proto and in Python's _core.
  double OptimizerSpec::*member;
  Range range;
};

std::span<const OptimizerSetting> OptimizerSettings();

// Whether a rule reads a setting. One that it does not read must be zero.
bool UsesSetting(OptimizerKind kind, double OptimizerSpec::*member);

}  // namespace tensorkeep
