// One run of one recipe: the training loop around optstep.
#pragma once

#include <cstdint>
#include <functional>
#include <optstep/opt.hpp>
#include <span>
#include <string>

#include "dataset.hpp"
#include "network.hpp"
#include "settings.hpp"
#include "stored_array.hpp"

namespace fashion {

class Trainer {
 public:
  // Resumes if the settings say so. They and `train` must outlive the trainer.
  Trainer(const Settings &settings, const Recipe &recipe, const Dataset &train);

  const optstep::Optimizer &optimizer() const { return opt_; }
  std::size_t param_count() const { return network_.size(); }
  std::uint32_t epochs_done() const { return epochs_done_; }

  // Trains for an epoch and saves any checkpoint. After each step it calls `observe` with the
  // batch's size and mean loss.
  void train_epoch(const std::function<void(std::size_t examples, double loss)> &observe);

  // With the weights that the optimizer would ship, which may be an average.
  double accuracy(const Dataset &test);

 private:
  double step(std::span<const std::size_t> batch);
  double compute_gradient(std::span<const std::size_t> examples);
  void set_schedule();
  void resume();

  const Settings &settings_;
  const Dataset &train_;
  std::size_t batch_size_;
  Network network_;
  StoredArray params_;
  StoredArray grads_;
  optstep::Optimizer opt_;
  std::string schedule_;
  std::string description_;
  std::uint32_t epochs_done_ = 0;
};

}  // namespace fashion
