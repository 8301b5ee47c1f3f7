/* All that differs between compilers and processors. The rest is standard C11 and the processors' own intrinsics. */
#ifndef HEADRACE_PROCESSOR_H
#define HEADRACE_PROCESSOR_H

#include <stdint.h>

/* An INLINE function is compiled once into each caller, for that caller's instruction set. */
#if defined(__GNUC__) || defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(condition, 0)
#define PREFETCH(address) __builtin_prefetch(address)
#define FOR_PROCESSORS_WITH(features) __attribute__((target(features)))
#else
#ifdef _MSC_VER
#define INLINE static __forceinline
#else
#define INLINE static inline
#endif
#define UNLIKELY(condition) (condition)
#define PREFETCH(address) ((void)0)
#define FOR_PROCESSORS_WITH(features)
#endif

/* A function marked VECTORS may run only if `has_vectors()`. Every 64-bit Arm processor has NEON. */
#if defined(__aarch64__) || defined(_M_ARM64)
#include <arm_neon.h>
#define HAVE_VECTORS "neon"
#define HAVE_NEON 1
#define VECTORS
static inline int has_vectors(void) { return 1; }

#elif defined(_MSC_VER) && defined(_M_X64)
#include <immintrin.h>
#include <intrin.h>
#define HAVE_VECTORS "avx2"
#define HAVE_AVX2 1
#define VECTORS FOR_PROCESSORS_WITH("avx2,bmi,bmi2")
/* It remembers, since a virtual machine takes microseconds to answer. */
FOR_PROCESSORS_WITH("xsave") static inline int has_vectors(void) {
    static int answer = -1;
    enum { SAVES_REGISTERS = 1 << 27, AVX2_AND_BMI2 = 1 << 5 | 1 << 8 };
    int basic[4], extended[4];
    if (answer >= 0) return answer;
    __cpuid(basic, 1), __cpuidex(extended, 7, 0);
    return answer = basic[2] & SAVES_REGISTERS && (_xgetbv(0) & 6) == 6 && (extended[1] & AVX2_AND_BMI2) == AVX2_AND_BMI2;
}

#elif defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#define HAVE_VECTORS "avx2"
#define HAVE_AVX2 1
#define VECTORS FOR_PROCESSORS_WITH("avx2,bmi,bmi2")
static inline int has_vectors(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

#else
static inline int has_vectors(void) { return 0; }
#endif

/* The upper half of the 128-bit product. */
static inline uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __SIZEOF_INT128__
    return (uint64_t)((__uint128_t)a * b >> 64);
#else
    uint64_t a0 = (uint32_t)a, b0 = (uint32_t)b, middle = (a >> 32) * b0 + (a0 * b0 >> 32);
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a0 * (b >> 32) + (uint32_t)middle) >> 32);
#endif
}

#endif
