// Kernels that draw what the tensor method of each name would, from torch's generator.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/DistributionsHelper.h>

template <typename Number>
struct Draw {
  Number* result;
  int64_t count, low, high;  // the last two only for integers

  template <typename Distribution>
  void from(Distribution distribution) const {
    auto* generator = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
    std::lock_guard lock(generator->mutex_);
    for (int64_t i = 0; i < count; i++) result[i] = distribution(generator);
  }
};

extern "C" void draw_normal_(const Draw<float>& x, int, int) {
  x.from(at::normal_distribution<double>(0, 1));
}

extern "C" void draw_uniform_(const Draw<float>& x, int, int) {
  x.from(at::uniform_real_distribution<float>(0, 1));
}

extern "C" void draw_random_(const Draw<int64_t>& x, int, int) {
  x.from(at::uniform_int_from_to_distribution<int64_t>(x.high - x.low, x.low));
}
