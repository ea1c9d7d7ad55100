#include "model/kernels.h"

#include <vector>

namespace tensorkeep::model {

// The copies of eigen_kernels.cc.
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

std::span<const Kernels> SupportedKernels() {
  static const std::vector<Kernels> supported = [] {
    std::vector<Kernels> levels = {baseline::kKernels};
#ifdef TK_WIDE_KERNELS
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return levels;
    levels.push_back(avx2::kKernels);
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq")) return levels;
    levels.push_back(avx512::kKernels);
#endif
    return levels;
  }();
  return supported;
}

}  // namespace tensorkeep::model
