// A product with very few columns, such as a layer's for one observation, as dot products.
// Its vectors have eight lanes on AVX-512 too, so that both builds add up in the same order.
#pragma once

#include "multiply.h"

namespace {

constexpr long MAX_DOT_COLUMNS = 4;

// Four rows at a time. The rows of A and the columns of B must be contiguous.
void dots(Matrix a, Matrix b, Target c, long rows, long depth) {
  long whole = (depth - 1) / 8 * 8;
  __m256i rest = first_lanes(depth - whole);
  for (long i = 0; i < rows; i += 4) {
    const float* row[4];
    for (long r = 0; r < 4; r++) row[r] = a.row(std::min(i + r, rows - 1));
    for (long j = 0; j < c.columns; j++) {
      const float* column = b.from(0, j).data;
      __m256 sums[4], last = _mm256_maskload_ps(column + whole, rest);
      for (long r = 0; r < 4; r++) sums[r] = _mm256_maskload_ps(row[r] + whole, rest) * last;
      for (long k = 0; k < whole; k += 8)
        for (long r = 0; r < 4; r++)
          sums[r] =
              _mm256_fmadd_ps(_mm256_loadu_ps(row[r] + k), _mm256_loadu_ps(column + k), sums[r]);
      __m256 halves =
          _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
      __m128 totals = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
      for (long r = 0; r < 4; r++)
        if (i + r < rows) c.data[(i + r) * c.stride + j] = totals[r];
    }
  }
}

}  // namespace
