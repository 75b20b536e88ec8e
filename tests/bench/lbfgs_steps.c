/* For tests/peers/lbfgs.py: a function that notes the time between its evaluations, which is all
 * the optimizer's, and the loops that minimize it with optstep and with liblbfgs. */
#define _POSIX_C_SOURCE 200809L
#include <lbfgs.h>
#include <optstep/opt.h>
#include <stdio.h>
#include <time.h>

typedef struct {
  double *gaps; /* seconds before each evaluation, of which the first means nothing */
  size_t wanted;
  size_t made;
  double left_at;
} Record;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A quadratic with its minimum at 1 and a condition of about 1,000. */
double evaluate(Record *record, const double *x, double *gradient, size_t n) {
  if (record->made < record->wanted) record->gaps[record->made++] = now() - record->left_at;
  double loss = 0;
  for (size_t i = 0; i < n; ++i) {
    gradient[i] = (double)(1 + i % 1024) * (x[i] - 1);
    loss += gradient[i] * (x[i] - 1) / 2;
  }
  record->left_at = now();
  return loss;
}

void run_optstep(Record *record, double *x, double *gradient, size_t n, int threads) {
  const opt_tensor tensor = {
      .name = "x", .shape = &n, .rank = 1, .param_type = OPT_F64, .grad_type = OPT_F64};
  const opt_buffers buffers = {.params = x,
                               .param_count = n,
                               .grads = gradient,
                               .grad_count = n,
                               .param_type = OPT_F64,
                               .grad_type = OPT_F64};
  const opt_option option = {"threads", threads};
  opt_builder *builder = nullptr;
  opt_optimizer *opt = nullptr;
  opt_error error;
  int failed = opt_builder_create(&builder, &error) ||
               opt_builder_add_group(builder, "all", "lbfgs", nullptr, 0, &error) ||
               opt_builder_add_tensor(builder, &tensor, sizeof tensor, &error) ||
               opt_builder_build(builder, &option, 1, &opt, &error);
  while (!failed && record->made < record->wanted) {
    failed = opt_set(opt, "loss", evaluate(record, x, gradient, n), &error) ||
             opt_step_tensors(opt, &buffers, 1, sizeof buffers, &error);
  }
  if (failed) fprintf(stderr, "%s\n", error.message);
  opt_destroy(opt);
  opt_builder_destroy(builder);
}

static double evaluate_for_liblbfgs(void *record, const double *x, double *gradient, int n,
                                    double step) {
  (void)step;
  return evaluate(record, x, gradient, (size_t)n);
}

void run_liblbfgs(Record *record, size_t n) {
  lbfgs_parameter_t parameters;
  lbfgs_parameter_init(&parameters);
  parameters.m = 10;
  parameters.epsilon = 0;
  parameters.max_iterations = (int)record->wanted;
  double *x = lbfgs_malloc((int)n); /* aligned as its SSE2 build requires */
  if (x == nullptr) return;
  for (size_t i = 0; i < n; ++i) x[i] = 0;
  lbfgs((int)n, x, nullptr, evaluate_for_liblbfgs, nullptr, record, &parameters);
  lbfgs_free(x);
}
