// A float32 matrix product, which skips the zeros of its left operand.
//
// Behind a ReLU, many activations and their gradients are exactly zero (Gong et al., 2020,
// "SparseTrain"): half at first. Both routes below add up each result in the same order, so the
// data's choice of route changes no bit, except that a skipped zero hides an infinity or NaN in B.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>

#include "vectors.h"

namespace {

// A block is ROWS x DEPTH of A and a panel DEPTH x WIDTH of B, which stays in the L1 cache.
constexpr long ROWS = 256, DEPTH = 64, VECTORS = 8, WIDTH = VECTORS * LANES;
// Skipping pays if the non-zeros are few enough, and each is used for enough columns.
constexpr double MAX_DENSITY = 0.7;
constexpr long MIN_SPARSE_COLUMNS = 48;
constexpr long LONG_ROW = 1024, STREAMS = 32;

struct Matrix {
  const float* data;
  long row_stride, column_stride;
  const long* starts = nullptr;  // of rows that are not evenly spaced; `row_stride` is then 0
  const float* row(long i) const { return data + (starts ? starts[i] : i * row_stride); }
  Matrix from(long i, long j) const {
    return {data + i * row_stride + j * column_stride, row_stride, column_stride,
            starts ? starts + i : nullptr};
  }
};

struct Scratch {
  alignas(64) float block[ROWS * DEPTH], panel[DEPTH * WIDTH];
  uint64_t non_zeros[ROWS];  // a bit for each column of the block
};

// Where a block times a panel goes. Only the first block along the depth overwrites it.
struct Target {
  float* data;
  long stride, columns;
  bool adds;
};

long pieces(long length, long size) { return (length + size - 1) / size; }

// Copies into contiguous rows.
void pack(Matrix from, long rows, long columns, float* to, long stride) {
  if (from.column_stride == 1) {
    for (long i = 0; i < rows; i++) {
      const float* row = from.row(i);
      for (long j = 0; j < columns; j += LANES)
        store(to + i * stride + j, load(row + j, columns - j));
    }
    return;
  }
  for (long j = 0; j < columns; j += 8) {
    long i = 0, count = std::min(8L, columns - j);
    for (; from.row_stride == 1 && count == 8 && i + 4 <= rows; i += 4)
      transpose(from.from(i, j).data, from.column_stride, to + i * stride + j, stride);
    for (; i < rows; i++)
      for (long lane = 0; lane < count; lane++)
        to[i * stride + j + lane] = *from.from(i, j + lane).data;
  }
}

// Returns how many there are. NaN counts as one.
long mark_non_zeros(Matrix block, long rows, long depth, uint64_t* marks) {
  long count = 0;
  for (long i = 0; i < rows; i++) {
    const float* row = block.row(i);
    uint64_t bits = 0;
    for (long k = 0; k < depth; k += LANES) bits |= non_zero_lanes(load(row + k, depth - k)) << k;
    count += _mm_popcnt_u64(marks[i] = bits);
  }
  return count;
}

// V vectors of one row of the result, held in registers.
template <int V>
struct Sums {
  Vector sums[V];
  void begin(const Target& c, long row) {
    for (int v = 0; v < V; v++)
      sums[v] = c.adds ? load(c.data + row * c.stride + v * LANES, count(c, v)) : Vector{};
  }
  void add(float a, const float* b) {
    for (int v = 0; v < V; v++) sums[v] = multiply_add(a, load(b + v * LANES), sums[v]);
  }
  void end(const Target& c, long row) const {
    for (int v = 0; v < V; v++) store(c.data + row * c.stride + v * LANES, sums[v], count(c, v));
  }
  static long count(const Target& c, int v) { return v < V - 1 ? LANES : c.columns - v * LANES; }
};

// R rows at a time, which skip the columns that are zero in all R. product.py sets SPARSE_ROWS.
template <int V, int R>
void sparse(Matrix a, const uint64_t* non_zeros, long first, long rows, const float* panel,
            Target c) {
  for (; first + R <= rows; first += R) {
    Sums<V> tile[R];
    const float* row[R];
    uint64_t left = 0;
    for (int r = 0; r < R; r++)
      tile[r].begin(c, first + r), row[r] = a.row(first + r), left |= non_zeros[first + r];
    for (; left; left &= left - 1) {
      long k = _tzcnt_u64(left);
      const float* b = panel + k * WIDTH;
      asm("" : "+r"(b));  // or each load adds up its own address, which costs Intel an extra slot
      for (int r = 0; r < R; r++) tile[r].add(row[r][k], b);
    }
    for (int r = 0; r < R; r++) tile[r].end(c, first + r);
  }
  if constexpr (R > 1) sparse<V, 1>(a, non_zeros, first, rows, panel, c);
}

// Four sums of one row would each wait for their last addition, so narrow panels take two rows.
template <int... V>
constexpr auto sparse_by_width(std::integer_sequence<int, V...>) {
  return std::array{&sparse<V + 1, (V < 4 ? 2 : SPARSE_ROWS)>...};
}
constexpr auto SPARSE = sparse_by_width(std::make_integer_sequence<int, VECTORS>());

// Rows `first` to `rows`, R at a time, so that each vector of the panel is loaded once for all R.
template <int V, int R>
void dense(Matrix a, long first, long rows, long depth, const float* panel, Target c) {
  for (; first + R <= rows; first += R) {
    Sums<V> tile[R];
    const float* row[R];
    for (int r = 0; r < R; r++) tile[r].begin(c, first + r), row[r] = a.row(first + r);
    for (long k = 0; k < depth; k++)
      for (int r = 0; r < R; r++) tile[r].add(row[r][k * a.column_stride], panel + k * WIDTH);
    for (int r = 0; r < R; r++) tile[r].end(c, first + r);
  }
  if constexpr (R > 1) dense<V, 1>(a, first, rows, depth, panel, c);
}

void dense_panel(Matrix a, long rows, long depth, const float* panel, Target c) {
  for (long j = 0, width; j < c.columns; j += width) {
    long left = pieces(c.columns - j, LANES), most = REGISTERS == 32 ? 4 : 3;
    long vectors = pieces(left, pieces(left, most));
    width = std::min(vectors * LANES, c.columns - j);
    auto multiply = std::array{dense<1, 8>, dense<2, 4>, dense<3, 4>, dense<4, 4>}[vectors - 1];
    multiply(a, 0, rows, depth, panel + j, {c.data + j, c.stride, width, c.adds});
  }
}

// A glance at one row and one column: behind a tanh, marking and packing A would be wasted.
bool looks_full(Matrix a, long rows, long depth) {
  for (long k = 0; k < depth; k++)
    if (a.row(0)[k * a.column_stride] == 0 || *a.row(k % rows) == 0) return false;
  return true;
}

void multiply_block(Matrix a, Matrix b, long rows, long depth, Target c, Scratch& scratch) {
  bool is_full = looks_full(a, rows, depth);
  if (a.column_stride != 1 && !(is_full && a.column_stride <= DEPTH)) {
    pack(a, rows, depth, scratch.block, DEPTH);
    a = {scratch.block, DEPTH, 1};
  }
  bool skips = !is_full && c.columns >= MIN_SPARSE_COLUMNS &&
               mark_non_zeros(a, rows, depth, scratch.non_zeros) < MAX_DENSITY * rows * depth;
  long width = LANES * pieces(pieces(c.columns, LANES), pieces(c.columns, WIDTH));  // even panels
  for (long j = 0; j < c.columns; j += width) {
    Target part{c.data + j, c.stride, std::min(width, c.columns - j), c.adds};
    pack(b.from(0, j), depth, part.columns, scratch.panel, WIDTH);
    if (skips)
      SPARSE[pieces(part.columns, LANES) - 1](a, scratch.non_zeros, 0, rows, scratch.panel, part);
    else
      dense_panel(a, rows, depth, scratch.panel, part);
  }
}

void multiply(Matrix a, Matrix b, Target c, long rows, long depth) {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch());
  // With few columns, reading A takes longest, and the processor reads ahead in only so many rows.
  long step = c.columns <= LANES && a.row_stride > LONG_ROW ? STREAMS : ROWS;
  for (long i = 0; i < rows; i += step)
    for (long k = 0; k < depth; k += DEPTH)
      multiply_block(a.from(i, k), b.from(k, 0), std::min(step, rows - i),
                     std::min(DEPTH, depth - k),
                     {c.data + i * c.stride, c.stride, c.columns, c.adds || k > 0}, *scratch);
}

}  // namespace
