#include "optimizer/blas.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <tuple>

namespace optstep {
namespace {

// Values that the CBLAS standard fixes.
constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr int kTranspose = 112;

// What openblas_get_parallel returns for a build with a thread pool of its own.
constexpr int kOwnThreadPool = 1;

template <class T>
using Gemm = void (*)(int, int, int, int, int, int, T, const T *, int, const T *, int, T, T *, int);

// A library's thread count. Both functions are null if it has none.
struct ThreadCount {
  int (*get)() = nullptr;
  void (*set)(int) = nullptr;

  int exchange(int count) const {
    if (get == nullptr || set == nullptr) return count;
    const int previous = get();
    if (previous != count) set(count);
    return previous;
  }
};

struct Blas {
  std::tuple<Gemm<float>, Gemm<double>> gemm;
  ThreadCount pool;    // one setting for the whole process
  ThreadCount openmp;  // one setting for each thread
};

std::mutex mutex;  // guards loading and the two counts
Blas blas;
int serial_scopes = 0;
int host_pool_threads = 0;

template <class Function>
bool find(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

std::string load_blas() {
  const std::lock_guard lock(mutex);
  if (std::get<0>(blas.gemm) != nullptr) return {};

  const char *chosen = std::getenv("OPTSTEP_BLAS");
  const std::string name = chosen != nullptr && *chosen != '\0' ? chosen : "libopenblas.so.0";
  const auto failure = [](const std::string &cause) {
    return "muon needs a BLAS library: " + cause +
           "; install OpenBLAS (libopenblas0 on Debian) or set OPTSTEP_BLAS to a CBLAS library";
  };
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return failure(dlerror());

  Blas found;
  if (!find(library, "cblas_sgemm", std::get<Gemm<float>>(found.gemm)) ||
      !find(library, "cblas_dgemm", std::get<Gemm<double>>(found.gemm))) {
    dlclose(library);
    return failure(name + " lacks cblas_sgemm or cblas_dgemm");
  }
  int (*threading)() = nullptr;
  if (find(library, "openblas_get_parallel", threading) && threading() == kOwnThreadPool) {
    find(library, "openblas_get_num_threads", found.pool.get);
    find(library, "openblas_set_num_threads", found.pool.set);
  }
  // dlsym also searches what the library links, so these are of its own OpenMP runtime.
  find(library, "omp_get_max_threads", found.openmp.get);
  find(library, "omp_set_num_threads", found.openmp.set);
  blas = found;

  // A child must not inherit the mutex locked by a thread that it does not have.
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return {};
}

SerialBlas::SerialBlas() : openmp_threads_(blas.openmp.exchange(1)) {
  const std::lock_guard lock(mutex);
  if (serial_scopes++ == 0) host_pool_threads = blas.pool.exchange(1);
}

SerialBlas::~SerialBlas() {
  blas.openmp.exchange(openmp_threads_);
  const std::lock_guard lock(mutex);
  if (--serial_scopes == 0) blas.pool.exchange(host_pool_threads);
}

template <class T>
void gemm(std::size_t rows, std::size_t columns, std::size_t depth, T alpha, Factor<T> left,
          Factor<T> right, T beta, T *out, std::size_t out_stride) {
  const auto form = [](Factor<T> factor) { return factor.transposed ? kTranspose : kNoTranspose; };
  const auto narrow = [](std::size_t size) { return static_cast<int>(size); };
  std::get<Gemm<T>>(blas.gemm)(kRowMajor, form(left), form(right), narrow(rows), narrow(columns),
                               narrow(depth), alpha, left.data, narrow(left.stride), right.data,
                               narrow(right.stride), beta, out, narrow(out_stride));
}

template void gemm(std::size_t, std::size_t, std::size_t, float, Factor<float>, Factor<float>,
                   float, float *, std::size_t);
template void gemm(std::size_t, std::size_t, std::size_t, double, Factor<double>, Factor<double>,
                   double, double *, std::size_t);

}  // namespace optstep
