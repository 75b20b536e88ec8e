/* What the manual's code takes for granted. Nothing links it. */
#ifdef __cplusplus

#include <optstep/opt.hpp>

extern optstep::Builder builder;
extern std::vector<optstep::Buffers> tensors;
extern std::vector<int> batches;
extern optstep::Optimizer optimizer;
extern std::vector<float> weights, grads, grown;
double loss(int batch);
void backward(double scaled_loss);

#else

#include <optstep/opt.h>
#include <stdio.h>
#include <stdlib.h>

extern opt_optimizer *opt;
extern opt_error error;
extern opt_buffers buffers[2];
extern float *params, *grads, *weights, *w, *dw, *b, *db, *table, *row_grads;
extern double *values;
extern size_t n;
extern void *my_pool;
void run_on_my_pool(void *pool, size_t tasks, opt_task task, void *data);
extern int steps, pieces;
void backward(const float *at, float *gradient);
int backward_piece(int piece, const float *at, float *gradient);
double loss_and_gradient(const float *at, float *gradient);

#endif
