// Trains a network on Fashion-MNIST with any rule, or races several. See --help.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>

#include "curves.hpp"
#include "trainer.hpp"

namespace fashion {
namespace {

constexpr std::size_t kSamplesPerEpoch = 10;

// The last line of a terminal, rewritten in place. A log gets none of it.
void show_progress(const char *text) {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  if (terminal) std::fprintf(stderr, "\r\033[K%s", text);
}

// Adds an epoch to `curve`, and returns its mean loss.
double record_epoch(Trainer &trainer, std::size_t train_size, Curve &curve) {
  const std::uint32_t epoch = trainer.epochs_done();
  std::size_t seen = 0;
  std::size_t sampled = 0;
  double total = 0;
  double total_sampled = 0;
  trainer.train_epoch([&](std::size_t examples, double loss) {
    seen += examples;
    total += loss * examples;
    if (seen * kSamplesPerEpoch / train_size == sampled * kSamplesPerEpoch / train_size) return;
    const double recent = (total - total_sampled) / (seen - sampled);
    curve.samples.push_back({epoch + static_cast<double>(seen) / train_size, recent});
    sampled = seen;
    total_sampled = total;

    char line[80];
    std::snprintf(line, sizeof(line), "epoch %2u  loss %.4f  %zu of %zu examples", epoch + 1,
                  recent, seen, train_size);
    show_progress(line);
  });
  return total / seen;
}

void run(Trainer &trainer, const Settings &settings, const Dataset &train, const Dataset &test,
         Curve &curve) {
  const optstep::Optimizer &opt = trainer.optimizer();
  std::printf("%s on %s: %zu parameters, %.2f bytes of state each\n", curve.label.c_str(),
              std::string(opt.isa()).c_str(), trainer.param_count(),
              opt.get("state_bytes") / trainer.param_count());
  if (trainer.epochs_done() > 0) {
    std::printf("resumed after epoch %u of %u, at test accuracy %.2f%%\n", trainer.epochs_done(),
                settings.epochs, 100 * trainer.accuracy(test));
  }

  const auto start = std::chrono::steady_clock::now();
  while (trainer.epochs_done() < std::min(settings.epochs, settings.stop_after)) {
    const double loss = record_epoch(trainer, train.size(), curve);
    const double accuracy = trainer.accuracy(test);
    curve.samples.back().accuracy = accuracy;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    show_progress("");
    std::printf("epoch %2u  loss %.4f  test accuracy %.2f%%  %5.1f s\n", trainer.epochs_done(),
                loss, 100 * accuracy, elapsed.count());
  }
}

// Returns whether every run finished. One that diverges does not end the race.
bool race(const Settings &settings) {
  const Dataset train = read_dataset(settings.data, Split::kTrain, settings.examples);
  const Dataset test = read_dataset(settings.data, Split::kTest, settings.examples);

  // All are built first, so that a slip in the last recipe costs no training.
  std::vector<Trainer> trainers;
  trainers.reserve(settings.recipes.size());
  for (const Recipe &recipe : settings.recipes) trainers.emplace_back(settings, recipe, train);

  bool finished = true;
  std::vector<Curve> curves;
  for (std::size_t i = 0; i < trainers.size(); ++i) {
    Curve &curve = curves.emplace_back(Curve{settings.recipes[i].label});
    try {
      run(trainers[i], settings, train, test, curve);
    } catch (const optstep::Error &error) {
      show_progress("");
      if (error.status() != OPT_ERR_NONFINITE) throw;
      std::fprintf(stderr, "fashion_mnist: %s diverged; try a lower lr or loss_scale: %s\n",
                   curve.label.c_str(), error.what());
      curve.label += " (diverged)";
      finished = false;
    }
  }
  if (!settings.csv.empty()) write_csv(settings.csv, curves);
  if (!settings.plot.empty()) write_plot(settings.plot, curves);
  return finished;
}

}  // namespace
}  // namespace fashion

int main(int argc, char **argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto parsed = fashion::parse_command_line(argc, argv);
  if (const int *status = std::get_if<int>(&parsed)) return *status;
  return fashion::race(std::get<fashion::Settings>(parsed)) ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 1;
}
