// Sharded handles, and models and gradients that every rank can work out for every other.
#pragma once

#include <optstep/opt_mpi.h>

#include <string>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

using Arrays = std::vector<Array>;

int rank();
int ranks();
inline bool is_last() { return rank() == ranks() - 1; }
// How a message that the last rank caused begins.
inline std::string from_last() { return "rank " + std::to_string(ranks() - 1) + ": "; }

// A fixture with a new folder, the same on every rank.
class InSharedFolder : public testing::Test {
 protected:
  InSharedFolder();
  ~InSharedFolder() override;

  std::string folder = testing::TempDir() + "optstep-XXXXXX";
};

Build on(MPI_Comm comm);
// With small pieces, so that small models take every path that huge ones do.
Build in_pieces(size_t elements = 3000, MPI_Comm comm = MPI_COMM_WORLD);

Model one_tensor(const std::string &rule, size_t n, const Options &of_handle = {});
// Tensors from empty to several chunks, none of which divides evenly. Muon gets the matrices.
Model mixed_sizes(const std::string &rule, const Options &of_group = {},
                  const Options &of_handle = {}, opt_type param_type = OPT_F32,
                  opt_type grad_type = OPT_F32);
std::vector<Tensor> tensors_of(const Model &model);

Arrays params_of(const Model &model);
Arrays grads_of(const Model &model, int step, int of_rank = rank());
// The mean of the ranks' grads_of, taken in double.
Arrays mean_grads(const Model &model, int step, const std::vector<double> &weights);

// Empty `grads` are NULL.
std::vector<opt_buffers> buffers_of(Arrays &params, const Arrays &grads);
Outcome step(Handle &handle, const std::vector<opt_buffers> &buffers, double weight = 1);
Outcome accumulate(Handle &handle, const std::vector<opt_buffers> &buffers, double weight);

std::vector<double> flat(const Arrays &arrays);
std::vector<double> of_rank_0(std::vector<double> values);
// Whether a rank's state is its share of the whole one, bit for bit.
testing::AssertionResult holds_share_of(const Handle &sharded, const Handle &whole,
                                        const Model &model);

}  // namespace optstep::test
