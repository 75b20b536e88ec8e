// Plain loops to hold the library against, compiled for the machine that builds them.
#pragma once

#include <optstep/opt.h>

#include <cstdint>
#include <span>
#include <vector>

namespace bench {

// The limit: reads `grads`, and reads and writes back each of one to six `streams` of the same
// length, with no arithmetic and no change.
void move_bytes(std::span<const uint32_t> grads, const std::vector<uint32_t *> &streams);

// Reads every word once.
uint32_t read_bytes(std::span<const uint32_t> words);

// The probe: AdamW at its defaults after many steps, with exact square root and division.
void plain_adamw(std::span<const float> grads, float *params, float *exp_avg, float *exp_avg_sq);
// The same on float tensors of one size, whose state is back to back.
void plain_adamw(std::span<const opt_buffers> tensors, float *exp_avg, float *exp_avg_sq);

// The limit for sparse rows: adds each row of the gradient to its row of the float parameters,
// fetching ahead. It checks nothing, and duplicate rows race.
void add_rows(const opt_buffers &buffers);

}  // namespace bench
