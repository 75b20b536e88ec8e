/* Reads N parameters and then gradients of N floats from standard input, takes a step with each
 * gradient, and writes the parameters. */
#include <optstep/opt.h>
#include <stdio.h>

enum { kCount = 5003 };

int main(int argc, char **argv) {
  static float params[kCount];
  static float grads[kCount];
  const opt_option options[] = {{"lr", 0.01}, {"weight_decay", 0.1}, {"clip_norm", 2}};
  opt_optimizer *opt = NULL;
  if (argc != 2 || fread(params, sizeof params, 1, stdin) != 1) return 1;
  opt_status status = opt_create(argv[1], kCount, options, 3, &opt, NULL);
  while (status == OPT_OK && fread(grads, sizeof grads, 1, stdin) == 1) {
    status = opt_step(opt, params, grads, kCount, NULL);
  }
  opt_destroy(opt);
  return status != OPT_OK || fwrite(params, sizeof params, 1, stdout) != 1;
}
