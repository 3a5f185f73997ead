// The few vector instructions that product.cpp needs, in AVX-512 or else in AVX2.
// A `count` below LANES touches only the first so many floats in memory, and loads zeros after.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace {

__m256i first_lanes(long count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

#ifdef __AVX512F__

using Vector = __m512;
constexpr long LANES = 16, REGISTERS = 32;

Vector load(const float* from, long count = LANES) {
  return count >= LANES ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps((1 << count) - 1, from);
}

void store(float* to, Vector x, long count = LANES) {
  count >= LANES ? _mm512_storeu_ps(to, x) : _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
}

Vector multiply_add(float a, Vector b, Vector sum) {
  return _mm512_fmadd_ps(_mm512_set1_ps(a), b, sum);
}

uint64_t non_zero_lanes(Vector x) { return _mm512_cmp_ps_mask(x, Vector{}, _CMP_NEQ_UQ); }

#else

using Vector = __m256;
constexpr long LANES = 8, REGISTERS = 16;

Vector load(const float* from, long count = LANES) {
  return count >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

void store(float* to, Vector x, long count = LANES) {
  count >= LANES ? _mm256_storeu_ps(to, x) : _mm256_maskstore_ps(to, first_lanes(count), x);
}

Vector multiply_add(float a, Vector b, Vector sum) {
  return _mm256_fmadd_ps(_mm256_set1_ps(a), b, sum);
}

uint64_t non_zero_lanes(Vector x) {
  return _mm256_movemask_ps(_mm256_cmp_ps(x, Vector{}, _CMP_NEQ_UQ));
}

#endif

// Four rows of eight columns, from a matrix whose columns are contiguous.
void transpose(const float* from, long from_stride, float* to, long to_stride) {
  __m256 x[4];
  for (int i = 0; i < 4; i++)
    x[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride, from + i * from_stride);
  __m256 low01 = _mm256_unpacklo_ps(x[0], x[1]), low23 = _mm256_unpacklo_ps(x[2], x[3]);
  __m256 high01 = _mm256_unpackhi_ps(x[0], x[1]), high23 = _mm256_unpackhi_ps(x[2], x[3]);
  _mm256_store_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
  _mm256_store_ps(to + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
  _mm256_store_ps(to + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
  _mm256_store_ps(to + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
}

}  // namespace
