// The kernels that product.py offers, as runner.cpp calls them.
#include "convolution.h"
#include "dots.h"
#include "multiply.h"

namespace {

struct Operand {
  const float* data;
  int64_t batch_stride, row_stride, column_stride;
  Matrix operator[](long n) const { return {data + n * batch_stride, row_stride, column_stride}; }
};

struct Product {
  Operand a, b;
  float* result;
  int64_t batch, rows, depth, columns;
};

// Threads share the batch's images, which come in `groups` however many threads there are.
template <void (Convolution::*work)(long, long, long) const>
void share(const Convolution& x, int part, int parts) {
  for (long group = part; group < x.groups; group += parts)
    (x.*work)(group, x.batch * group / x.groups, x.batch * (group + 1) / x.groups);
}

}  // namespace

// Threads share the rows of the whole batch, which changes no bit.
extern "C" void product(const Product& x, int part, int parts) {
  bool as_dots = x.columns <= MAX_DOT_COLUMNS && x.a.column_stride == 1 && x.b.row_stride == 1;
  long all = x.batch * x.rows, end = all * (part + 1) / parts;
  for (long row = all * part / parts, count; row < end; row += count) {
    long n = row / x.rows, first = row % x.rows;
    count = std::min(x.rows - first, end - row);
    Target result{x.result + row * x.columns, x.columns, x.columns, false};
    (as_dots ? dots : multiply)(x.a[n].from(first, 0), x.b[n], result, count, x.depth);
  }
}

extern "C" void convolve(const Convolution& x, int part, int parts) {
  share<&Convolution::write_features>(x, part, parts);
}

extern "C" void image_gradient(const Convolution& x, int part, int parts) {
  share<&Convolution::write_images>(x, part, parts);
}

extern "C" void filter_gradient(const Convolution& x, int part, int parts) {
  share<&Convolution::write_filters>(x, part, parts);
}
