// Trains the demo's network with each batch, and AdamW's state, divided among MPI ranks:
//
//   mpirun -n 2 fashion_mnist_mpi --checkpoint run.safetensors
#include <cblas.h>
#include <optstep/opt_mpi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <optstep/opt.hpp>

#include "network.hpp"

namespace {

struct Settings {
  std::uint32_t epochs = 5;
  std::uint32_t stop_after = UINT32_MAX;
  std::size_t batch = 256;
  std::size_t examples = SIZE_MAX;
  std::string data = fashion::kDefaultDirectory;
  std::string checkpoint;
  std::string resume;
};

struct World {
  int rank = 0;
  int size = 0;
};

// A collective call fails on every rank or on none, so all of them throw together.
template <class Function, class... Args>
void call(Function function, Args... args) {
  opt_error error;
  if (const opt_status status = function(args..., &error))
    throw optstep::Error(status, error.message);
}

optstep::Optimizer build_optimizer(const fashion::Network &network) {
  optstep::Builder builder;
  builder.add_group("weights", "adamw", {{"lr", 2e-3}});
  builder.add_group("biases", "adamw", {{"lr", 2e-3}, {"weight_decay", 0}});
  for (const auto &[name, extents] : network.tensors()) {
    builder.add_tensor({name, extents}, extents.size() == 2 ? "weights" : "biases");
  }
  opt_optimizer *opt = nullptr;
  call(opt_mpi_build, builder.handle(), MPI_COMM_WORLD, nullptr, 0, &opt);
  return optstep::Optimizer(opt);
}

void train(const Settings &settings, World world) {
  const auto data = read_dataset(settings.data, fashion::Split::kTrain, settings.examples);
  const auto test = read_dataset(settings.data, fashion::Split::kTest, settings.examples);
  fashion::Network network(fashion::Architecture::kMlp);
  std::vector<float> params = network.initial_params(0);  // the same on every rank
  std::vector<float> grads(params.size());
  const opt_buffers buffers = optstep::buffers(params, grads);

  optstep::Optimizer opt = build_optimizer(network);
  // OpenBLAS would give every rank all the cores. Its threads and OpenMP's spin against each other,
  // so it gets this rank's part and the step gets one.
  openblas_set_num_threads(static_cast<int>(opt.get("threads")));
  opt.set("threads", 1);
  if (world.rank == 0) {
    std::printf("adamw on %d ranks: %zu parameters, %.2f bytes of state each on rank 0\n",
                world.size, params.size(), opt.get("state_bytes") / params.size());
  }

  std::uint32_t epoch = 0;
  if (!settings.resume.empty()) {
    call(opt_mpi_load, opt.handle(), settings.resume.c_str(), 0, &buffers, 1, sizeof buffers,
         nullptr);
    epoch = std::stoul(opt.get_note("epochs_done"));
    if (world.rank == 0) std::printf("resumed after epoch %u of %u\n", epoch, settings.epochs);
  }
  const std::uint64_t steps = settings.epochs * ((data.size() - 1) / settings.batch + 1);
  opt.set_schedule(nullptr, "lr", {{.curve = "cosine", .steps = steps, .from = 1, .to = 0}});

  while (epoch < std::min(settings.epochs, settings.stop_after)) {
    const std::vector<std::size_t> order = fashion::epoch_order(data.size(), 0, epoch++);
    double loss = 0;
    for (std::size_t first = 0, size = 0; first < order.size(); first += size) {
      // The ranks' parts of a batch may be unequal, or empty. The step weighs them by their sizes.
      size = std::min(settings.batch, order.size() - first);
      const std::span<const std::size_t> part(
          order.data() + first + size * world.rank / world.size,
          order.data() + first + size * (world.rank + 1) / world.size);
      if (!part.empty()) loss += part.size() * network.gradient(params, data, part, grads);
      call(opt_mpi_step, opt.handle(), &buffers, 1, sizeof buffers,
           static_cast<double>(part.size()));
    }

    MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (world.rank == 0) {
      std::printf("epoch %2u  loss %.4f  test accuracy %.2f%%\n", epoch, loss / data.size(),
                  100 * network.accuracy(params, test));
    }
    if (settings.checkpoint.empty()) continue;
    opt.set_note("epochs_done", std::to_string(epoch));
    call(opt_mpi_save, opt.handle(), settings.checkpoint.c_str(), &buffers, 1, sizeof buffers);
  }
}

int run(int argc, char **argv, World world) {
  Settings settings;
  CLI::App app("Trains an MLP on Fashion-MNIST with AdamW, under mpirun.");
  const CLI::Range positive(1, INT32_MAX);
  app.add_option("--epochs", settings.epochs, "passes over the data")
      ->check(positive)
      ->capture_default_str();
  app.add_option("--batch", settings.batch, "examples in a step, over all ranks")
      ->check(positive)
      ->capture_default_str();
  app.add_option("--examples", settings.examples, "use only so many examples")->check(positive);
  app.add_option("--data", settings.data, "folder of the data set")->capture_default_str();
  app.add_option("--checkpoint", settings.checkpoint, "file to save after each epoch");
  app.add_option("--resume", settings.resume, "checkpoint to go on from, by any number of ranks");
  app.add_option("--stop-after", settings.stop_after, "stop after this epoch")->check(positive);
  try {
    app.parse(argc, argv);
    train(settings, world);
    return 0;
  } catch (const CLI::ParseError &error) {
    return world.rank == 0 ? app.exit(error) : error.get_exit_code();
  } catch (const optstep::Error &error) {
    if (world.rank == 0) std::fprintf(stderr, "fashion_mnist_mpi: %s\n", error.what());
    return 1;
  }
}

}  // namespace

int main(int argc, char **argv) try {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  const int status = run(argc, argv, world);
  MPI_Finalize();
  return status;
} catch (const std::exception &error) {
  // This may be one rank's trouble alone, such as missing data.
  std::fprintf(stderr, "fashion_mnist_mpi: %s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
