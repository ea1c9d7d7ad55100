#pragma once

// Compiles a function's loops for AVX2 too, and picks at load time. A sanitizer is not ready then.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define TK_WIDE_LOOPS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define TK_WIDE_LOOPS
#endif
