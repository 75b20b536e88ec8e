// Another library of the host's that uses OpenMP. Returns the size of its team.
extern "C" int use_openmp() {
  int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  ++threads;
  return threads;
}
