#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/diff.h"
#include "checkpoint/tools/export.h"
#include "ps/recovery/point_in_time.h"

// What each checkpoint tool has to say, as text and as JSON. Neither ends with a line end.
namespace tensorkeep::cli {

struct Listing {
  std::string job_dir;
  std::vector<checkpoint::CheckpointInfo> checkpoints;
  std::optional<ps::StepRange> logged_steps;
};

struct Inspection {
  checkpoint::CheckpointInfo info;  // With a manifest.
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
  std::vector<checkpoint::TensorDiff> tensors;
};

struct Tagging {
  Version version = 0;
  std::string tag;
  bool removed = false;
};

struct Restoration {
  std::string job_dir;
  checkpoint::Manifest manifest;
};

struct Exportation {
  Version version = 0;
  std::optional<Version> since;
  checkpoint::ExportResult result;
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

}  // namespace tensorkeep::cli
