#include <absl/strings/escaping.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

// One or two edits. The first byte stays, and so does the parser that it chooses.
std::string Mutated(std::string bytes, std::mt19937_64& random) {
  for (uint64_t edits = 1 + (random() % 2); edits > 0 && bytes.size() > 1; --edits) {
    const size_t at = 1 + (random() % (bytes.size() - 1));
    const size_t length = 1 + (random() % 8);
    switch (random() % 8) {
      case 0:
        bytes.resize(at);
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(at, bytes.substr(random() % bytes.size(), length));
        break;
      case 3:
        bytes[at] = static_cast<char>(random());
        break;
      default:
        bytes[at] = static_cast<char>(bytes[at] ^ (1 << (length - 1)));
    }
  }
  return bytes;
}

class FuzzTarget : public testing::TestWithParam<const char*> {
 protected:
  bool Accepts(const std::string& bytes) const {
    bool accepted = false;
    EXPECT_NO_THROW(accepted = target_.Run(bytes)) << absl::CEscape(bytes);
    return accepted;
  }

  const Target target_ = TargetNamed(GetParam());
};

TEST_P(FuzzTarget, HoldsOnItsSeedsAndOnTheirMutations) {
  constexpr size_t kMutationsPerParser = 100;
  for (size_t parser = 0; parser < target_.parsers.size(); ++parser) {
    SCOPED_TRACE(target_.parsers[parser].name);
    const std::vector<std::string> seeds = target_.Seeds(parser);
    ASSERT_FALSE(seeds.empty());
    for (const std::string& seed : seeds) EXPECT_TRUE(Accepts(seed)) << absl::CEscape(seed);
    Accepts(seeds[0].substr(0, 1));

    std::mt19937_64 random(parser);
    size_t accepted = 0;
    for (size_t i = 0; i < kMutationsPerParser; ++i) {
      if (Accepts(Mutated(seeds[i % seeds.size()], random))) ++accepted;
    }
    EXPECT_GT(accepted, 0) << "no mutation got past the first checks";
    EXPECT_LT(accepted, kMutationsPerParser) << "no mutation was noticed";
  }
}

INSTANTIATE_TEST_SUITE_P(Each, FuzzTarget,
                         testing::Values("wire", "log", "manifest", "readers", "requests"),
                         [](const auto& target) { return std::string(target.param); });

}  // namespace
}  // namespace tensorkeep::fuzz
