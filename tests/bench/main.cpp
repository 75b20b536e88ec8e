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

#include <iostream>

#include "model.hpp"

int main(int argc, char **argv) try {
  std::string rounds = "--benchmark_repetitions=15";
  std::vector<char *> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, rounds.data());  // first, so that the user's wins
  int count = argc + 1;
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;

  const bench::Handle handle = bench::Model(bench::one_tensor(1)).create({});
  std::cout << "optstep " << opt_version() << " from C, on " << opt_isa(handle.get())
            << ", threads: " << omp_get_max_threads() << ". Medians over interleaved rounds.\n";
  bench::add_step_tables();
  bench::add_model_tables();
  bench::add_checkpoint_tables();
  return bench::print_tables() ? 0 : 1;
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
