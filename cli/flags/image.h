#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "cli/flags/flags.h"
#include "cli/image/name.h"

namespace tensorkeep::cli {

enum class ImageTool : uint8_t { kDocker, kBuildah };

// Also the name of its program.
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

using ImageRequest = std::variant<TextToPrint, UsageError, ImageFlags>;

// `words` follow "image".
ImageRequest ParseImageFlags(std::span<const std::string> words);

}  // namespace tensorkeep::cli
