#include "linalg/blas.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <tuple>

#include "platform/float_mode.hpp"

namespace optstep {
namespace {

// Values that the CBLAS standard fixes.
constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr int kTranspose = 112;
constexpr int kLower = 122;

// What openblas_get_parallel returns for a build with a thread pool of its own.
constexpr int kOwnThreadPool = 1;

template <class T>
struct Routines {
  void (*gemm)(int, int, int, int, int, int, T, const T *, int, const T *, int, T, T *, int);
  void (*syrk)(int, int, int, int, int, T, const T *, int, T, T *, int);
};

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
  std::tuple<Routines<float>, Routines<double>> routines;
  ThreadCount pool;    // one setting for the whole process
  ThreadCount openmp;  // one setting for each thread
};

std::mutex entry;  // passed by each new SerialBlas, and held during a fork
std::mutex mutex;  // guards the variables below
std::condition_variable idle;
bool loaded = false;
Blas blas;
int serial_scopes = 0;
int host_pool_threads = 0;

// A fork waits until no thread of ours is in the BLAS, whose locks the child would inherit held.
void before_fork() {
  entry.lock();
  std::unique_lock lock(mutex);
  idle.wait(lock, [] { return serial_scopes == 0; });
  lock.release();
}

void after_fork() {
  mutex.unlock();
  entry.unlock();
}

template <class Function>
bool find(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

ThreadCount pool_of(void *library) {
  ThreadCount pool;
  int (*threading)() = nullptr;
  if (find(library, "openblas_get_parallel", threading) && threading() == kOwnThreadPool) {
    find(library, "openblas_get_num_threads", pool.get);
    find(library, "openblas_set_num_threads", pool.set);
  }
  return pool;
}

template <class T>
int form(Factor<T> factor) {
  return factor.transposed ? kTranspose : kNoTranspose;
}

int narrow(std::size_t size) { return static_cast<int>(size); }

}  // namespace

std::string load_blas() {
  const std::lock_guard lock(mutex);
  if (loaded) return {};

  const char *chosen = std::getenv("OPTSTEP_BLAS");
  const std::string name = chosen != nullptr && *chosen != '\0' ? chosen : "libopenblas.so.0";
  const auto failure = [](const std::string &cause) {
    return "muon needs a BLAS library: " + cause +
           "; install OpenBLAS (libopenblas0 on Debian) or set OPTSTEP_BLAS to a CBLAS library";
  };
  const FloatMode inherited(FloatMode::Denormals::keep);
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return failure(dlerror());

  Blas found;
  auto &[f32, f64] = found.routines;
  if (!find(library, "cblas_sgemm", f32.gemm) || !find(library, "cblas_ssyrk", f32.syrk) ||
      !find(library, "cblas_dgemm", f64.gemm) || !find(library, "cblas_dsyrk", f64.syrk)) {
    dlclose(library);
    return failure(name + " does not have the CBLAS gemm and syrk functions");
  }
  found.pool = pool_of(library);
  // dlsym also searches what the library links, so these are of its own OpenMP runtime.
  find(library, "omp_get_max_threads", found.openmp.get);
  find(library, "omp_set_num_threads", found.openmp.set);
  blas = found;
  loaded = true;
  pthread_atfork(before_fork, after_fork, after_fork);
  return {};
}

SerialBlas::SerialBlas() : openmp_threads_(blas.openmp.exchange(1)) {
  const std::lock_guard pass(entry);
  const std::lock_guard lock(mutex);
  if (serial_scopes++ == 0) host_pool_threads = blas.pool.exchange(1);
}

SerialBlas::~SerialBlas() {
  blas.openmp.exchange(openmp_threads_);
  const std::lock_guard lock(mutex);
  if (--serial_scopes > 0) return;
  blas.pool.exchange(host_pool_threads);
  idle.notify_one();
}

template <class T>
void gemm(std::size_t rows, std::size_t columns, std::size_t depth, T alpha, Factor<T> left,
          Factor<T> right, T beta, T *out, std::size_t out_stride) {
  std::get<Routines<T>>(blas.routines)
      .gemm(kRowMajor, form(left), form(right), narrow(rows), narrow(columns), narrow(depth), alpha,
            left.data, narrow(left.stride), right.data, narrow(right.stride), beta, out,
            narrow(out_stride));
}

template <class T>
void syrk(std::size_t rows, std::size_t depth, T alpha, Factor<T> left, T beta, T *out,
          std::size_t out_stride) {
  std::get<Routines<T>>(blas.routines)
      .syrk(kRowMajor, kLower, form(left), narrow(rows), narrow(depth), alpha, left.data,
            narrow(left.stride), beta, out, narrow(out_stride));
}

template void gemm(std::size_t, std::size_t, std::size_t, float, Factor<float>, Factor<float>,
                   float, float *, std::size_t);
template void gemm(std::size_t, std::size_t, std::size_t, double, Factor<double>, Factor<double>,
                   double, double *, std::size_t);
template void syrk(std::size_t, std::size_t, float, Factor<float>, float, float *, std::size_t);
template void syrk(std::size_t, std::size_t, double, Factor<double>, double, double *, std::size_t);

}  // namespace optstep
