/* Standard normal noise, drawn from a table of its quantiles. */
#include "kernels.h"

#include <math.h>

#define BITS 12

static float quantiles[1 << BITS];

void headrace_prepare_noise(void) {
    double x = 0;
    for (int i = 1 << (BITS - 1); i < 1 << BITS; i++) {
        for (int round = 0; round < 6; round++) /* Newton's method, from the quantile before */
            x += ((i + 0.5) / (1 << BITS) - 0.5 * erfc(-x / sqrt(2))) * 2.5066282746310002 * exp(x * x / 2);
        quantiles[i] = (float)x, quantiles[(1 << BITS) - 1 - i] = (float)-x;
    }
}

/* Each hash, which is that of core/keys.py, gives four values. */
void headrace_noise(float *values, size_t count, uint64_t key) {
    for (size_t i = 0; i < count; i += 4, key += 0x9E3779B97F4A7C15u) {
        uint64_t x = (key ^ key >> 30) * 0xBF58476D1CE4E5B9u;
        x = (x ^ x >> 27) * 0x94D049BB133111EBu, x ^= x >> 31;
        for (size_t k = 0; k < 4 && i + k < count; k++) values[i + k] = quantiles[(uint16_t)(x >> 16 * k) >> (16 - BITS)];
    }
}
