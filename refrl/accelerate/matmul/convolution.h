// A convolution and its two gradients, as products, so that they skip a ReLU's zeros too.
//
// All is channels-last. Each line of a patch is then contiguous, and is read where it lies.
#pragma once

#include <vector>

#include "multiply.h"

namespace {

// features = patches x filters, with a row for each place of the filter in each image.
// Each method computes one of the three from the other two, for the images `first` to `last`.
struct Convolution {
  float *images, *filters, *features;
  int64_t batch, height, width, channels;
  int64_t outputs, filter_height, filter_width, stride_down, stride_across, groups;

  long down() const { return (height - filter_height) / stride_down + 1; }
  long across() const { return (width - filter_width) / stride_across + 1; }
  long line() const { return width * channels; }
  long run() const { return filter_width * channels; }  // a patch has one in each of its lines
  long patch() const { return filter_height * run(); }

  // Calls `work(their features, where each patch starts in the images, rows)`.
  template <long Rows, typename Work>
  void in_pieces(long first, long last, Work work) const {
    long starts[Rows], count = 0, xs = across(), ys = down();
    float* piece = features + first * ys * xs * outputs;
    for (long n = first; n < last; n++)
      for (long y = 0; y < ys; y++)
        for (long x = 0; x < xs; x++) {
          starts[count++] = (n * height + y * stride_down) * line() + x * stride_across * channels;
          if (count == Rows) work(piece, starts, count), piece += Rows * outputs, count = 0;
        }
    if (count) work(piece, starts, count);
  }

  // The filters are [patch, outputs].
  void write_features(long, long first, long last) const {
    in_pieces<ROWS>(first, last, [&](float* piece, const long* starts, long rows) {
      for (long i = 0; i < filter_height; i++)
        multiply({images + i * line(), 0, 1, starts}, {filters + i * run() * outputs, outputs, 1},
                 {piece, outputs, outputs, i > 0}, rows, run());
    });
  }

  // From the features' gradient. The filters are [outputs, patch].
  void write_images(long, long first, long last) const {
    long run = this->run();
    std::vector<float> room(ROWS * run);
    std::fill(images + first * height * line(), images + last * height * line(), 0.f);
    in_pieces<ROWS>(first, last, [&](float* piece, const long* starts, long rows) {
      for (long i = 0; i < filter_height; i++) {
        multiply({piece, outputs, 1}, {filters + i * run, patch(), 1},
                 {room.data(), run, run, false}, rows, outputs);
        for (long row = 0; row < rows; row++) {  // patches overlap
          float *to = images + i * line() + starts[row], *from = room.data() + row * run;
          for (long j = 0; j < run; j += LANES)
            store(to + j, load(to + j, run - j) + load(from + j, run - j), run - j);
        }
      }
    });
  }

  // From the features' gradient. The filters are [groups, outputs, patch].
  void write_filters(long group, long first, long last) const {
    float* sums = filters + group * outputs * patch();
    std::fill(sums, sums + outputs * patch(), 0.f);
    std::vector<float> room(outputs * DEPTH + LANES);
    float* turned = room.data() + -reinterpret_cast<uintptr_t>(room.data()) % 32 / 4;  // aligned
    in_pieces<DEPTH>(first, last, [&](float* piece, const long* starts, long rows) {
      pack({piece, 1, outputs}, outputs, rows, turned, DEPTH);
      for (long i = 0; i < filter_height; i++)
        multiply({turned, DEPTH, 1}, {images + i * line(), 0, 1, starts},
                 {sums + i * run(), patch(), run(), true}, outputs, rows);
    });
  }
};

}  // namespace
