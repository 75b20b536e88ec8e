/* Writes the parameters after a fixed run, for each binding to match bit for bit. */
#include <optstep/opt.h>
#include <stdio.h>

enum { kCount = 1003, kSteps = 10 };

int main(void) {
  static float params[kCount];
  static float grads[kCount];
  const opt_option options[] = {{"lr", 0.01}, {"beta2", 0.9999}, {"clip_norm", 2}};
  opt_optimizer *opt = NULL;
  opt_error error;
  opt_status status = opt_create("adamw", kCount, options, 3, &opt, &error);
  for (int step = 1; step <= kSteps && status == OPT_OK; ++step) {
    for (int i = 0; i < kCount; ++i) {
      grads[i] = params[i] + (float)(i * step % 17 - 8) / 7;
    }
    status = opt_step(opt, params, grads, kCount, &error);
  }
  opt_destroy(opt);
  if (status != OPT_OK) {
    (void)fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  return fwrite(params, sizeof params, 1, stdout) == 1 ? 0 : 1;
}
