#include "data/synthetic.h"

#include <absl/strings/str_format.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <numbers>
#include <string_view>
#include <system_error>

#include "core/hash.h"

namespace tensorkeep::data {
namespace {

constexpr uint64_t kUsers = 10'000;
constexpr uint64_t kItems = 5'000;
constexpr uint64_t kSegments = 12;
constexpr uint64_t kGenres = 16;
constexpr uint64_t kSites = 50;
constexpr uint64_t kRank = 3;
constexpr std::array<std::string_view, 4> kDevices = {"phone", "desktop", "tablet", "tv"};

// SplitMix64. The standard library's distributions differ between its implementations.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits() { return Mix(state_ += kGoldenGamma); }
  double Uniform() { return (static_cast<double>(Bits() >> 12) + 0.5) * 0x1p-52; }
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }
  // Below `count`, with k about as likely as 1 / (k + 1).
  uint64_t Zipf(uint64_t count) {
    return static_cast<uint64_t>(std::pow(static_cast<double>(count + 1), Uniform())) - 1;
  }

 private:
  uint64_t state_;
};

struct Impression {
  uint64_t user, segment, item, genre, site, device, hour;
  double price;
};

// The planted truth, which the training and test files share.
class World {
 public:
  explicit World(uint64_t seed) : seed_(seed) {}

  Impression Draw(Random& random) const {
    Impression seen{};
    seen.user = random.Zipf(kUsers);
    seen.segment = Of(kUser, seen.user).Bits() % kSegments;
    seen.item = random.Zipf(kItems);
    seen.genre = Of(kItem, seen.item).Bits() % kGenres;
    seen.site = random.Zipf(kSites);
    seen.device = random.Zipf(kDevices.size());
    seen.hour = random.Bits() % 24;
    seen.price = std::exp(3 + random.Normal());
    return seen;
  }

  double ClickProbability(const Impression& seen) const {
    const double linear = 0.7 * Of(kUserBias, seen.user).Normal() +
                          0.8 * Of(kItemBias, seen.item).Normal() +
                          0.4 * Of(kSiteBias, seen.site).Normal() +
                          0.4 * std::sin(static_cast<double>(seen.hour) * std::numbers::pi / 12) -
                          0.6 * (std::log(seen.price) - 3);
    const double pairwise = 1.4 * Affinity(Of(kSegment, seen.segment), Of(kGenre, seen.genre)) +
                            0.7 * Affinity(Of(kDevice, seen.device), Of(kSite, seen.site));
    return 1 / (1 + std::exp(1.7 - linear - pairwise));
  }

 private:
  enum Trait { kUser, kItem, kUserBias, kItemBias, kSiteBias, kSegment, kGenre, kDevice, kSite };

  Random Of(Trait trait, uint64_t id) const {
    return Random(HashCombine(HashCombine(seed_, trait), id));
  }

  // The dot product of two latent vectors, scaled to variance 1.
  static double Affinity(Random a, Random b) {
    double sum = 0;
    for (uint64_t i = 0; i < kRank; ++i) sum += a.Normal() * b.Normal();
    return sum / std::sqrt(kRank);
  }

  uint64_t seed_;
};

absl::Status WriteClicks(const std::string& path, uint64_t records, const World& world,
                         Random random) {
  std::ofstream out(path, std::ios::binary);
  out << "click,user_id,segment,item_id,genre,site,device,hour,price\n";
  for (uint64_t i = 0; i < records && out; ++i) {
    const Impression seen = world.Draw(random);
    const bool click = random.Uniform() < world.ClickProbability(seen);
    out << absl::StreamFormat("%d,%d,segment%d,%d,genre%d,site%d,%s,%d,%.2f\n", click, seen.user,
                              seen.segment, seen.item, seen.genre, seen.site, kDevices[seen.device],
                              seen.hour, seen.price);
  }
  out.close();
  return out ? absl::OkStatus() : absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
}

}  // namespace

absl::StatusOr<SyntheticFiles> WriteSyntheticClicks(const std::filesystem::path& folder,
                                                    const SyntheticOptions& options) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + folder.string());
  Random seeds(options.seed);
  const World world(seeds.Bits());
  SyntheticFiles files{.train = folder / "train.csv", .test = folder / "test.csv"};
  TK_RETURN_IF_ERROR(WriteClicks(files.train, options.train_records, world, Random(seeds.Bits())));
  TK_RETURN_IF_ERROR(WriteClicks(files.test, options.test_records, world, Random(seeds.Bits())));
  return files;
}

}  // namespace tensorkeep::data
