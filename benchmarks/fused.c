/* The benchmark's formulas as plain loops: the limit that a fused kernel is held against. */
#include <math.h>
#include <stdint.h>

void chain(const float *restrict x, const float *restrict y, float *restrict out, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++) {
        float b = x[i] * 0.5f + y[i];
        out[i] = sqrtf(fabsf(b * b - x[i])) * y[i] + 0.5f;
    }
}

void normalise(const uint8_t *restrict images, float *restrict out, int64_t n, int64_t pixels) {
#pragma omp parallel for
    for (int64_t image = 0; image < n; image++) {
        const uint8_t *in = images + image * pixels * 3;
        float *red = out + image * pixels * 3, *green = red + pixels, *blue = green + pixels;
#pragma omp simd
        for (int64_t i = 0; i < pixels; i++) {
            red[i] = (in[3 * i] / 255.0f - 0.485f) / 0.229f;
            green[i] = (in[3 * i + 1] / 255.0f - 0.456f) / 0.224f;
            blue[i] = (in[3 * i + 2] / 255.0f - 0.406f) / 0.225f;
        }
    }
}

void bucket(const uint64_t *restrict keys, uint64_t *restrict out, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++) {
        uint64_t h = (keys[i] ^ (keys[i] >> 30)) * 0xBF58476D1CE4E5B9u;
        h = (h ^ (h >> 27)) * 0x94D049BB133111EBu;
        out[i] = (h ^ (h >> 31)) % 1000003u;
    }
}

/* The squares are taken as doubles, so that the magnitude neither overflows nor underflows. */
void magnitude(const float *restrict a, const float *restrict b, float *restrict out, int64_t n) {
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++) {
        double real = a[2 * i] * b[2 * i] - a[2 * i + 1] * b[2 * i + 1];
        double imaginary = a[2 * i] * b[2 * i + 1] + a[2 * i + 1] * b[2 * i];
        out[i] = (float)sqrt(real * real + imaginary * imaginary);
    }
}
