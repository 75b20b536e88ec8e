#include "trainer.hpp"

#include <algorithm>
#include <stdexcept>

namespace fashion {
namespace {

// A larger batch is accumulated in pieces, so that memory does not grow with it.
constexpr std::size_t kLargestPiece = 1024;

template <class Visit>
void for_each_chunk(std::span<const std::size_t> all, std::size_t size, Visit visit) {
  for (std::size_t first = 0; first < all.size(); first += size) {
    visit(all.subspan(first, std::min(size, all.size() - first)));
  }
}

std::string default_schedule(const std::string &rule) {
  const bool schedulable =
      std::ranges::any_of(optstep::options(rule), [](const opt_option_info &option) {
        return option.name == std::string_view("lr") && (option.flags & OPT_OPTION_SCHEDULABLE);
      });
  return schedulable && !rule.starts_with("schedule_free") ? "cosine" : "constant";
}

}  // namespace

Trainer::Trainer(const Settings &settings, const Recipe &recipe, const Dataset &train)
    : settings_(settings),
      train_(train),
      batch_size_(std::min(settings.batch, train.size())),
      network_(settings.architecture),
      params_(settings.param_type, network_.initial_params(settings.seed)),
      grads_(settings.grad_type, std::vector<float>(network_.size())),
      opt_(build_optimizer(recipe, network_, settings.param_type, settings.grad_type,
                           {{"seed", static_cast<double>(settings.seed)},
                            {"accumulate", batch_size_ > kLargestPiece ? 1.0 : 0.0}})),
      schedule_(settings.schedule.empty() ? default_schedule(recipe.rule) : settings.schedule),
      description_(recipe.label + " " + settings.defining_flags + " --schedule " + schedule_ +
                   " --batch " + std::to_string(batch_size_) + " --examples " +
                   std::to_string(train.size())) {
  if (!settings.resume.empty()) resume();
  // After resuming, so that a larger --epochs stretches the schedule.
  if (schedule_ != "constant") set_schedule();
}

void Trainer::set_schedule() {
  const std::uint64_t steps = settings_.epochs * ((train_.size() + batch_size_ - 1) / batch_size_);
  const std::uint64_t warmup = steps / 50;
  opt_.set_schedule(nullptr, "lr",
                    {{.curve = "warmup", .steps = warmup, .from = 0, .to = 1},
                     {.curve = schedule_.c_str(), .steps = steps - warmup, .from = 1, .to = 0}});
}

void Trainer::resume() {
  opt_.load_file(settings_.resume, {optstep::params_only(params_.stored())});
  params_.load();
  if (const std::string saved = opt_.get_note("run"); saved != description_) {
    throw std::invalid_argument(settings_.resume + " is of another run.\n  saved: " + saved +
                                "\n  asked: " + description_);
  }
  epochs_done_ = std::stoul(opt_.get_note("epochs_done"));
}

void Trainer::train_epoch(const std::function<void(std::size_t, double)> &observe) {
  for_each_chunk(epoch_order(train_.size(), settings_.seed, epochs_done_), batch_size_,
                 [&](auto batch) { observe(batch.size(), step(batch)); });
  ++epochs_done_;

  if (settings_.checkpoint.empty()) return;
  opt_.set_note("run", description_);
  opt_.set_note("epochs_done", std::to_string(epochs_done_));
  opt_.save_file(settings_.checkpoint, {optstep::params_only(params_.stored())});
}

double Trainer::step(std::span<const std::size_t> batch) {
  optstep::Buffers model = optstep::buffers(params_.stored(), grads_.stored());
  double loss = 0;
  if (batch.size() <= kLargestPiece) {
    loss = compute_gradient(batch);
  } else {
    for_each_chunk(batch, kLargestPiece, [&](auto piece) {
      loss += compute_gradient(piece) * piece.size() / batch.size();
      opt_.accumulate({model}, piece.size());
    });
    model = optstep::params_only(params_.stored());
  }
  opt_.step_tensors({model});
  params_.load();
  return loss;
}

double Trainer::compute_gradient(std::span<const std::size_t> examples) {
  const double loss = network_.gradient(params_.floats(), train_, examples, grads_.floats(),
                                        opt_.get("loss_scale"));
  grads_.store();
  return loss;
}

double Trainer::accuracy(const Dataset &test) {
  StoredArray weights = params_;
  opt_.eval_tensor(OPT_ALL_TENSORS, params_.stored(), weights.stored());
  weights.load();
  return network_.accuracy(weights.floats(), test);
}

}  // namespace fashion
