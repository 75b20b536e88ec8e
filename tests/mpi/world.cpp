#include "mpi/world.hpp"

#include <filesystem>
#include <numeric>

#include "shard.hpp"
#include "shard/mpi_transport.hpp"
#include "support/listing.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

Arrays random_arrays(const Model &model, opt_type Tensor::*type, uint64_t seed) {
  Arrays arrays;
  for (const Tensor &tensor : tensors_of(model)) {
    arrays.emplace_back(tensor.*type, random_doubles(tensor.size(), seed * 1000 + arrays.size()));
  }
  return arrays;
}

}  // namespace

int rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int ranks() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

InSharedFolder::InSharedFolder() {
  if (rank() == 0) {
    EXPECT_NE(mkdtemp(folder.data()), nullptr);
  }
  MPI_Bcast(folder.data(), folder.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
}

InSharedFolder::~InSharedFolder() {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank() == 0) std::filesystem::remove_all(folder);
}

Build on(MPI_Comm comm) {
  return [=](const opt_builder *builder, auto... rest) {
    return opt_mpi_build(builder, comm, rest...);
  };
}

Build in_pieces(size_t elements, MPI_Comm comm) {
  return [=](const opt_builder *builder, auto... rest) {
    return optstep_shard_build(builder, connect(comm), elements, rest...);
  };
}

Model one_tensor(const std::string &rule, size_t n, const Options &of_handle) {
  return {{{"all", rule, {}, {{"w", {n}}}}}, of_handle};
}

Model mixed_sizes(const std::string &rule, const Options &of_group, const Options &of_handle,
                  opt_type param_type, opt_type grad_type) {
  Group group{"all", rule, of_group};
  if (has_option(rule, "stack_dims")) group.options.push_back({"stack_dims", 0});
  const std::vector<std::vector<size_t>> shapes{{131, 101}, {7},    {},      {3, 5, 11},
                                                {0, 4},     {9001}, {33, 2}, {61, 67}};
  for (const std::vector<size_t> &shape : shapes) {
    if (needs_matrices(rule) && shape.size() < 2) continue;
    group.tensors.push_back(
        {"t" + std::to_string(group.tensors.size()), shape, param_type, grad_type});
  }
  return {{group}, of_handle};
}

std::vector<Tensor> tensors_of(const Model &model) {
  std::vector<Tensor> tensors;
  for (const Group &group : model.groups)
    tensors.insert(tensors.end(), group.tensors.begin(), group.tensors.end());
  return tensors;
}

Arrays params_of(const Model &model) { return random_arrays(model, &Tensor::param_type, 0); }

Arrays grads_of(const Model &model, int step, int of_rank) {
  return random_arrays(model, &Tensor::grad_type, 1 + step * 100 + of_rank);
}

Arrays mean_grads(const Model &model, int step, const std::vector<double> &weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> mean(flat(grads_of(model, step)).size());
  for (size_t r = 0; r < weights.size(); ++r) {
    const std::vector<double> grads = flat(grads_of(model, step, r));
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += weights[r] / total * grads[i];
  }
  Arrays arrays;
  auto next = mean.begin();
  for (const Tensor &tensor : tensors_of(model)) {
    arrays.emplace_back(tensor.param_type == OPT_F64 ? OPT_F64 : OPT_F32,
                        std::vector(next, next + tensor.size()));
    next += tensor.size();
  }
  return arrays;
}

std::vector<opt_buffers> buffers_of(Arrays &params, const Arrays &grads) {
  std::vector<opt_buffers> list;
  for (size_t i = 0; i < params.size(); ++i) {
    list.push_back(buffers(params[i], grads.empty() ? params[i] : grads[i]));
    if (grads.empty()) list.back().grads = nullptr;
  }
  return list;
}

Outcome step(Handle &handle, const std::vector<opt_buffers> &buffers, double weight) {
  return call(opt_mpi_step, handle.raw(), buffers.data(), buffers.size(), sizeof(opt_buffers),
              weight);
}

Outcome accumulate(Handle &handle, const std::vector<opt_buffers> &buffers, double weight) {
  return call(opt_mpi_accumulate, handle.raw(), buffers.data(), buffers.size(), sizeof(opt_buffers),
              weight);
}

std::vector<double> flat(const Arrays &arrays) {
  std::vector<double> all;
  for (const Array &array : arrays) {
    const std::vector<double> values = array.values();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

std::vector<double> of_rank_0(std::vector<double> values) {
  MPI_Bcast(values.data(), values.size(), MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return values;
}

testing::AssertionResult holds_share_of(const Handle &sharded, const Handle &whole,
                                        const Model &model) {
  const std::vector<Tensor> tensors = tensors_of(model);
  for (size_t i = 0; i < tensors.size(); ++i) {
    size_t first = 0;
    size_t count = 0;
    call(opt_mpi_share, sharded.raw(), i, &first, &count).or_throw();
    const State actual = sharded.state(i);
    State expected = whole.state(i);
    for (auto &[name, values] : expected) {
      const bool is_number =
          values.size() == 1 && actual.contains(name) && actual.at(name).size() == 1;
      if (is_number || count == tensors[i].size()) continue;
      values = std::vector(values.begin() + first, values.begin() + first + count);
    }
    if (auto result = same_bits(actual, expected); !result)
      return result << " of " << tensors[i].name;
  }
  return testing::AssertionSuccess();
}

}  // namespace optstep::test
