// Calls kernels one after the other, on the buffers that a plan names. The kernels follow this text.
#include <omp.h>

#include <cstdint>
#include <exception>
#include <string>
#include <vector>

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C"
#endif

// It does the share `part` of `parts`, if several threads call it.
using Kernel = void(const int64_t* arguments, int part, int parts);

// A call is its kernel's address, its threads, a count, and so many pairs of a buffer and an offset.
// A zero ends the calls. Returns the message of a kernel that failed, such as on a bad index.
EXPORTED const char* run(const int64_t* calls, const int64_t* buffers) {
  thread_local std::vector<int64_t> scratch;
  thread_local std::string message;
  try {
    for (; calls[0]; calls += 3 + 2 * calls[2]) {
      scratch.resize(calls[2]);
      int64_t* arguments = scratch.data();
      for (int64_t i = 0; i < calls[2]; i++)
        arguments[i] = buffers[calls[3 + 2 * i]] + calls[4 + 2 * i];
      auto kernel = reinterpret_cast<Kernel*>(calls[0]);
      if (int threads = calls[1]; threads == 1) {
        kernel(arguments, 0, 1);
      } else {
#pragma omp parallel num_threads(threads)
        kernel(arguments, omp_get_thread_num(), omp_get_num_threads());
      }
    }
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
  return nullptr;
}
