/* Fits a line to four points with Adam. */
#include <optstep/opt.h>
#include <stdio.h>

int main(void) {
  const float x[] = {0, 1, 2, 3}, y[] = {1, 3, 5, 7};
  float line[] = {0, 0}; /* slope and intercept */

  const opt_option options[] = {{"lr", 0.1}};
  opt_optimizer *adam;
  opt_error error;
  opt_status status = opt_create("adam", 2, options, 1, &adam, &error);

  for (int step = 0; step < 500 && status == OPT_OK; ++step) {
    float grad[] = {0, 0};
    for (int i = 0; i < 4; ++i) {
      const float miss = line[0] * x[i] + line[1] - y[i];
      grad[0] += miss * x[i];
      grad[1] += miss;
    }
    status = opt_step(adam, line, grad, 2, &error);
  }
  opt_destroy(adam);

  if (status != OPT_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("y = %.2f x + %.2f\n", line[0], line[1]);
  return 0;
}
