// The caller's side of lbfgs: a handle, its buffers, and the loop of evaluating and stepping.
#pragma once

#include "lbfgs/problems.hpp"
#include "support/handle.hpp"

namespace optstep::test {

// One lbfgs group of vectors of these sizes.
Model lbfgs_model(const std::vector<size_t> &sizes, opt_type type = OPT_F64,
                  const Options &group_options = {}, const Options &handle_options = {});

struct Minimizer {
  // The model's tensors have one type, and lie back to back.
  Minimizer(Problem function, const Values &start, const Model &model);
  Minimizer(Problem function, const Values &start, opt_type type = OPT_F64,
            const Options &options = {});

  // Fills `grads`, sets `loss` if the handle searches, and returns the loss.
  double evaluate();
  // These throw if a step is refused. `converge` returns the evaluations that it took.
  double step();
  int converge(int most = 2000);

  double number(const char *name) const;
  Values best() const { return handle.eval(params).values(); }
  // The parameters and all state.
  State everything() const;

  Problem problem;
  size_t tensors;
  Handle handle;
  Array params;
  Array grads;
};

}  // namespace optstep::test
