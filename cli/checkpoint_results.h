#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/diff.h"
#include "checkpoint/export.h"
#include "checkpoint/store.h"
#include "ps/point_in_time.h"

// What each checkpoint tool has to say, as text and as JSON. Neither ends with a line end.
namespace tensorkeep {

struct Listing {
  std::string job_dir;
  std::vector<CheckpointInfo> checkpoints;
  std::optional<StepRange> logged_steps;
};

struct Inspection {
  CheckpointInfo info;  // With a manifest.
  std::optional<std::string> digest;
};

struct Verification {
  struct Verdict {
    Version version = 0;
    absl::StatusOr<std::string> digest;
  };

  std::vector<Verdict> verdicts;
  absl::Status status;  // An error if any version is damaged.
};

struct Comparison {
  Version since = 0;
  Version version = 0;
  std::vector<TensorDiff> tensors;
};

struct Tagging {
  Version version = 0;
  std::string tag;
  bool removed = false;
};

struct Restoration {
  std::string job_dir;
  Manifest manifest;
};

struct Exportation {
  Version version = 0;
  std::optional<Version> since;
  ExportResult result;
};

std::string ToText(const Listing& listing);
std::string ToText(const Inspection& inspection);
std::string ToText(const Verification& verification);
std::string ToText(const Comparison& comparison);
std::string ToText(const Tagging& tagging);
std::string ToText(const Restoration& restoration);
std::string ToText(const Exportation& exportation);

std::string ToJson(const Listing& listing);
std::string ToJson(const Inspection& inspection);
std::string ToJson(const Verification& verification);
std::string ToJson(const Comparison& comparison);
std::string ToJson(const Tagging& tagging);
std::string ToJson(const Restoration& restoration);
std::string ToJson(const Exportation& exportation);

}  // namespace tensorkeep
