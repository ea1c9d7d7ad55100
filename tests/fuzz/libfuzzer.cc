// What libFuzzer calls. $TENSORKEEP_FUZZ_TARGET names the target, and its seeds are written into
// the folder $TENSORKEEP_FUZZ_SEEDS, if that is set.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

const Target& ChosenTarget() {
  static const Target kChosen = [] {
    const char* name = std::getenv("TENSORKEEP_FUZZ_TARGET");
    return TargetNamed(name == nullptr ? "" : name);
  }();
  return kChosen;
}

void WriteSeeds(const Target& target, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  for (size_t parser = 0; parser < target.parsers.size(); ++parser) {
    int number = 0;
    for (const std::string& seed : target.Seeds(parser)) {
      std::ofstream file(folder / absl::StrCat(target.parsers[parser].name, "-", ++number));
      file.exceptions(std::ios::failbit | std::ios::badbit);
      file << seed << std::flush;
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const Target& target = ChosenTarget();
  if (const char* folder = std::getenv("TENSORKEEP_FUZZ_SEEDS")) WriteSeeds(target, folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ChosenTarget().Run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace tensorkeep::fuzz
