#include "platform/blas_pool.hpp"

#if !defined(_WIN32)
#include <dlfcn.h>
#endif

namespace optstep {
namespace {

using Query = int (*)();

#if defined(_WIN32)
Query find(const char * /*name*/) { return nullptr; }  // there is no search of every loaded DLL
#else
Query find(const char *name) { return reinterpret_cast<Query>(dlsym(RTLD_DEFAULT, name)); }
#endif

Query find_pool_size() {
  constexpr int kOwnThreadPool = 1;  // 0 is a serial build, and 2 one that uses OpenMP
  const Query threading = find("openblas_get_parallel");
  const bool has_pool = threading != nullptr && threading() == kOwnThreadPool;
  return has_pool ? find("openblas_get_num_threads") : nullptr;
}

}  // namespace

bool host_runs_blas_pool() {
  static const Query pool_size = find_pool_size();  // once, since a failed look-up allocates
  return pool_size != nullptr && pool_size() > 1;
}

}  // namespace optstep
