#include "schemes/history.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/chunk.hpp"
#include "schemes/history_passes.hpp"

namespace optstep::schemes {
namespace {

Standing standing_of(const Context &context, std::size_t group) {
  Standing standing;
  std::memcpy(&standing, context.store.group_state(group).numbers + kFirstNumber, sizeof standing);
  return standing;
}

bool is_float(double x) { return std::abs(x) <= FLT_MAX && static_cast<float>(x) == x; }

// One step of one group: what becomes of the caller's point, and where to look next.
class Iteration {
 public:
  Iteration(const Context &context, const JobList &list, const HistoryParameters &parameters)
      : context_(context),
        parameters_(parameters),
        passes_(context, list, parameters),
        group_(list.jobs.front().group),
        now_(standing_of(context, group_)) {
    for (const Job &job : list.jobs) {
      elements_ += static_cast<double>(job.count);
      has_floats_ = has_floats_ || job.grad_format == Format::f32;
    }
    // The caller may have written any count.
    const std::size_t capacity = parameters.capacity;
    const auto at_most = [](double count, std::size_t most) {
      return static_cast<std::size_t>(std::min(count, static_cast<double>(most)));
    };
    const Array *arrays = context.store.group_state(group_).arrays + kFirstSlot;
    pairs_ = {capacity, at_most(now_.pairs, capacity), at_most(now_.oldest, capacity - 1),
              values_of<double>(arrays[History::kStepProducts]),
              values_of<double>(arrays[History::kChangeProducts])};
  }

  void run() {
    if (elements_ == 0) return;  // and there is no scratch
    std::byte *scratch = context_.store.shared_scratch().data();
    products_ = {reinterpret_cast<PairProducts *>(scratch), pairs_.capacity};
    weights_ = {reinterpret_cast<PairWeights *>(scratch + products_.size_bytes()), pairs_.capacity};
    parameters_.searches ? search() : step_blindly();
    now_.pairs = static_cast<double>(pairs_.count);
    now_.oldest = static_cast<double>(pairs_.oldest);
    std::memcpy(context_.store.group_state(group_).numbers + kFirstNumber, &now_, sizeof now_);
  }

 private:
  void search() {
    LineSearch &line = now_.search;
    const bool starts = line.trials == 0;
    if (now_.converged != 0 && !starts) return reconsider();
    const double given = *context_.loss;
    const HistoryPasses::Survey survey =
        std::isfinite(given) ? passes_.survey() : HistoryPasses::Survey{};
    double loss = (context_.model.groups()[group_]["maximize"] != 0 ? -given : given) +
                  parameters_.weight_decay / 2 * survey.param_squares;
    if (!std::isfinite(survey.gradient_squares)) loss = NAN;
    if (starts && !std::isfinite(loss)) return;  // only an unchecked gradient gets this far

    const double epsilon = has_floats_ && is_float(given) ? FLT_EPSILON : DBL_EPSILON;
    switch (starts ? LineSearch::Verdict::accept : line.judge(loss, survey.slope, epsilon)) {
      case LineSearch::Verdict::accept:
        accept(survey, 0);
        return is_flat() ? converge(loss, -FLT_MAX) : set_out(loss);
      case LineSearch::Verdict::try_again:
        return passes_.move(line.length);
      case LineSearch::Verdict::give_up:
        // The history may be to blame, so the gradient alone gets a try.
        if (pairs_.count == 0) return converge(line.start_loss, 0);
        pairs_.count = 0;
        return set_out(line.start_loss);
    }
  }

  // As torch.optim.LBFGS does without a search, its first step and least curvature included.
  void step_blindly() {
    const bool starts = now_.search.trials == 0;
    accept(passes_.survey(), 1e-10);
    double length = parameters_.lr;
    if (is_flat()) {
      now_.converged = 1;
      now_.search.length = 0;  // so that the next step makes no pair
      return;
    }
    if (starts) length *= std::min(1.0, 1 / passes_.magnitudes().sum);
    const double slope = aim(1, length);
    now_.converged = slope >= -parameters_.tolerance_change ? 1 : 0;
    now_.search = LineSearch::from(0, slope, now_.converged != 0 ? 0 : length);
    if (now_.converged == 0) passes_.move(length);
  }

  // Takes the caller's point. The way there joins the history if s . y is above `least_curvature`.
  void accept(const HistoryPasses::Survey &survey, double least_curvature) {
    const LineSearch &line = now_.search;
    const double norm = std::sqrt(survey.gradient_squares);
    std::optional<HistoryPasses::NewPair> pair;
    if (line.trials != 0 && line.length * (survey.slope - line.start_slope) > least_curvature) {
      // A factor common to s and y changes nothing. This one keeps y . y within a float's range.
      const double size = std::clamp(std::max(norm, now_.gradient_norm), 0x1p-120, DBL_MAX);
      const double factor = std::isnan(size) ? 1 : std::ldexp(1.0, -std::ilogb(size));
      pair = {line.length * factor, factor};
      pairs_.push();
    }
    passes_.accept(pairs_, pair, products_);
    if (const double scale = pair ? pairs_.record(products_) : 0; scale != 0) now_.scale = scale;
    now_.iterations += line.trials != 0 ? 1 : 0;
    now_.gradient_norm = norm;
  }

  // Whether no element of the accepted gradient is above the tolerance.
  [[nodiscard]] bool is_flat() const {
    const double tolerance = parameters_.tolerance_grad;
    if (now_.gradient_norm <= tolerance) return true;
    return now_.gradient_norm <= tolerance * std::sqrt(elements_) &&
           passes_.magnitudes().max <= tolerance;
  }

  // Returns the slope along the new direction.
  double aim(double first_scale, double length) {
    const double scale = now_.scale != 0 ? now_.scale : first_scale;
    pairs_.solve(products_, scale, weights_);
    return passes_.aim(pairs_, -scale, weights_, length);
  }

  // Begins a search from the accepted point. Knowing no curvature, it tries a distance of lr.
  void set_out(double loss) {
    const auto descends = [](double slope) { return slope < 0 && std::isfinite(slope); };
    double slope = aim(1 / now_.gradient_norm, parameters_.lr);
    if (!descends(slope)) {
      pairs_.count = 0;
      now_.scale = 0;
      slope = aim(1 / now_.gradient_norm, parameters_.lr);
    }
    if (!descends(slope)) return converge(loss, 0);
    // The slope of that first direction says nothing of how much there is to gain.
    if (now_.scale != 0 && slope >= -parameters_.tolerance_change) return converge(loss, slope);
    now_.converged = 0;
    now_.search = LineSearch::from(loss, slope, parameters_.lr);
    if (parameters_.lr == 0) now_.search.trials = 0;  // wait here for a schedule to raise it
  }

  // `slope` is what going on might gain: 0 if nothing, and -FLT_MAX if that is not known.
  void converge(double loss, double slope) {
    now_.converged = 1;
    now_.search = LineSearch::from(loss, slope, 0);
    passes_.move(0);
  }

  // A run that stopped at a tolerance goes on once that is lowered.
  void reconsider() {
    if (now_.search.start_slope >= -parameters_.tolerance_change || is_flat()) return;
    pairs_.count = 0;  // their products with the gradient are gone
    set_out(now_.search.start_loss);
  }

  const Context &context_;
  const HistoryParameters &parameters_;
  HistoryPasses passes_;
  std::size_t group_;
  Standing now_;
  double elements_ = 0;
  bool has_floats_ = false;
  Pairs pairs_{};
  std::span<PairProducts> products_;
  std::span<PairWeights> weights_;
};

void require_every_gradient(const Model &model, std::size_t group, const JobList &all) {
  for_each_tensor_without_job(model.tensors().size(), all, [&](std::size_t index) {
    const TensorSpec &tensor = model.tensors()[index];
    tensor.require(
        tensor.group != group || tensor.size == 0, Status::argument,
        model.groups()[group].rule().name,
        " needs its gradient at every step; pass zeros if the loss does not depend on it");
  });
}

void require_others_frozen(const Model &model, const Group &own) {
  for (const Group &other : model.groups()) {
    if (&other == &own || other.size() == 0 || other["frozen"] != 0) continue;
    fail(Status::unsupported, "the line search of group ", Quoted{own.name()},
         " must move the whole model, so group ", Quoted{other.name()}, " must be frozen");
  }
}

}  // namespace

TensorPlan History::plan(const TensorSpec &tensor, const Group &group) const {
  tensor.require(size_of(tensor.param_format) != 2 && size_of(tensor.grad_format) != 2,
                 Status::unsupported, group.rule().name,
                 " takes differences of gradients, so it needs f32 or f64 throughout");
  const Parameters chosen = parameters({.values = &group.values()});
  return {.scheme = this,
          .matrices = tensor.as_rows(),
          .is_divisible = true,
          .spans_group = true,
          .vets_steps = true,
          .takes_parts = false,
          .takes_loss = chosen.searches,
          .own_scratch = HistoryPasses::scratch_bytes(tensor.size, chosen.capacity),
          .shared_scratch = chosen.capacity * (sizeof(PairProducts) + sizeof(PairWeights))};
}

Scrutiny History::vet(const Context &context, std::size_t group, const JobList &all) const {
  const Group &own = context.model.groups()[group];
  require_every_gradient(context.model, group, all);
  if (!parameters({.values = &own.values()}).searches) return Scrutiny::full;
  require_others_frozen(context.model, own);
  if (context.loss == nullptr) {
    fail(Status::sequence, own.rule().name,
         " searches along a line: set the handle's loss before each step, or line_search to 0");
  }
  const bool starts = standing_of(context, group).search.trials == 0;
  if (std::isfinite(*context.loss)) return starts ? Scrutiny::full : Scrutiny::finite;
  if (starts)
    fail(Status::nonfinite, "the loss is ", *context.loss, " at the point where the search starts");
  return Scrutiny::none;
}

void History::update(const Context &context, const JobList &list) const {
  const Parameters in_force = parameters(list.jobs.front().cohort->facts());
  Iteration(context, list, in_force).run();
}

bool History::has_converged(const Context &context, std::size_t group) const {
  return standing_of(context, group).converged != 0 ||
         std::ranges::none_of(context.tensors, [&](const Tensor &tensor) {
           return tensor.group == group && tensor.size != 0;
         });
}

}  // namespace optstep::schemes
