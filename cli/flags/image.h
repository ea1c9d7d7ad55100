#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cli/image/name.h"

namespace tensorkeep::cli {

enum class ImageTool : uint8_t { kDocker, kBuildah };

// The name of the tool's program.
std::string ImageToolName(ImageTool tool);

// What the project's Dockerfile is to be built as.
std::string DefaultBaseImage();

struct ImageFlags {
  std::filesystem::path folder;  // Exists. It is absolute, so it reads as no flag and no URL.
  ImageName tag;
  ImageName base;
  std::optional<ImageTool> builder;
  bool push = false;
  bool insecure_registry = false;
  bool json = false;
};

}  // namespace tensorkeep::cli
