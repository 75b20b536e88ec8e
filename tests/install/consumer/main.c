/* A user's C99 program. It takes one step, long enough for threads, and checks the result. */
#include <float.h>
#include <optstep/opt.h>
#include <stdio.h>

enum { kCount = 1 << 20 };
static float params[kCount];
static float grads[kCount];

int main(void) {
  const opt_option options[] = {{"lr", 0.5}, {"threads", 2}};
  opt_optimizer *opt = NULL;
  opt_error error;

  /* Loading the library must not have turned denormals off. */
  const volatile float smallest_normal = FLT_MIN;
  if (smallest_normal / 2 == 0) return 1;

  /* Inside, this throws and catches: the C++ runtime must be whole. */
  if (opt_create("no such rule", 1, NULL, 0, &opt, &error) != OPT_ERR_NAME) return 1;

  for (int i = 0; i < kCount; ++i) grads[i] = 1;
  if (opt_create("sgd", kCount, options, 2, &opt, &error) != OPT_OK ||
      opt_step(opt, params, grads, kCount, &error) != OPT_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("optstep %s on %s\n", opt_version(), opt_isa(opt));
  opt_destroy(opt);
  return params[0] == -0.5F && params[kCount - 1] == -0.5F ? 0 : 1;
}
