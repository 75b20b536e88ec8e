/* Fits a damped oscillation, y = a exp(-b t) cos(c t) + d, with L-BFGS in double. */
#include <math.h>
#include <optstep/opt.h>
#include <stdio.h>

static double curve(const double p[4], double t) {
  return p[0] * exp(-p[1] * t) * cos(p[2] * t) + p[3];
}

/* Returns the sum of squared errors, and writes its gradient. */
static double evaluate(const double p[4], double grad[4]) {
  const double truth[] = {2, 0.5, 3, 1};
  double loss = grad[0] = grad[1] = grad[2] = grad[3] = 0;
  for (int i = 0; i < 50; ++i) {
    const double t = 0.1 * i, miss = curve(p, t) - curve(truth, t);
    const double weight = 2 * miss * exp(-p[1] * t);
    loss += miss * miss;
    grad[0] += weight * cos(p[2] * t);
    grad[1] -= weight * p[0] * t * cos(p[2] * t);
    grad[2] -= weight * p[0] * t * sin(p[2] * t);
    grad[3] += 2 * miss;
  }
  return loss;
}

int main(void) {
  const size_t n = 4;
  const opt_tensor tensor = {
      .name = "p", .shape = &n, .rank = 1, .param_type = OPT_F64, .grad_type = OPT_F64};
  opt_builder *builder = NULL;
  opt_optimizer *opt = NULL;
  opt_error error;
  int failed = opt_builder_create(&builder, &error) ||
               opt_builder_add_group(builder, "fit", "lbfgs", NULL, 0, &error) ||
               opt_builder_add_tensor(builder, &tensor, sizeof tensor, &error) ||
               opt_builder_build(builder, NULL, 0, &opt, &error);
  opt_builder_destroy(builder);

  double p[] = {1, 1, 2.5, 0}, grad[4], converged = 0;
  const opt_buffers buffers = {.params = p,
                               .param_count = n,
                               .grads = grad,
                               .grad_count = n,
                               .param_type = OPT_F64,
                               .grad_type = OPT_F64};
  int evaluations = 0;
  for (; !failed && converged == 0; ++evaluations) {
    failed = opt_set(opt, "loss", evaluate(p, grad), &error) ||
             opt_step_tensors(opt, &buffers, 1, sizeof buffers, &error) ||
             opt_get(opt, "converged", &converged, &error);
  }
  opt_destroy(opt);

  if (failed) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("y = %.6f exp(-%.6f t) cos(%.6f t) + %.6f, after %d evaluations\n", p[0], p[1], p[2], p[3],
         evaluations);
  return 0;
}
