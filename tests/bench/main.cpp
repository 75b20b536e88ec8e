// Prints the library's speed from C as Markdown tables.
//
//   --benchmark_list_tests         name every row
//   --benchmark_filter=REGEX       choose rows, such as 'elementwise/adamw/64M' or '^size'
//   --benchmark_repetitions=N      rounds for each row (15)
//
// OMP_NUM_THREADS sets the threads of the library and of the plain loops alike. OPTSTEP_ISA caps
// the library alone, and TMPDIR is where checkpoints go.
#include <benchmark/benchmark.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <iostream>

#include "model.hpp"

namespace {

// Left alone, the kernel at times wakes two threads on one CPU, where each spins waiting for the
// other.
void pin_threads() {
  if (omp_get_proc_bind() != omp_proc_bind_false) return;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
#pragma omp parallel num_threads(std::max(2, omp_get_max_threads()))
  {
    cpu_set_t own{};
    CPU_SET(cpus[omp_get_thread_num() % cpus.size()], &own);
    sched_setaffinity(0, sizeof own, &own);
  }
}

}  // namespace

int main(int argc, char **argv) try {
  std::string rounds = "--benchmark_repetitions=15";
  std::vector<char *> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, rounds.data());  // first, so that the user's wins
  int count = argc + 1;
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;

  pin_threads();
  const bench::Handle handle = bench::Model(bench::one_tensor(1)).create({});
  std::cout << "optstep " << opt_version() << " from C, on " << opt_isa(handle.get())
            << ", threads: " << omp_get_max_threads() << ". Medians over interleaved rounds.\n";
  bench::add_step_tables();
  bench::add_model_tables();
  bench::add_feature_tables();
  bench::add_living_tables();
  bench::add_checkpoint_tables();
  return bench::print_tables() ? 0 : 1;
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
