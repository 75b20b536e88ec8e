// One rank's side of a sharded optimizer. A step is: check, vote, reduce the gradients, take the
// ordinary step on this rank's slices, and gather the parameters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "optimizer.hpp"
#include "shard/consensus.hpp"
#include "shard/consistency.hpp"
#include "shard/exchange.hpp"

namespace optstep {

// Each member that is given the optimizer is collective, and is given the one that it belongs to.
class Shard final : public Collective {
 public:
  // The optimizer owns its Shard.
  static Optimizer create(const std::shared_ptr<Consensus> &consensus, const Model &model,
                          std::span<const Choice> choices, std::size_t piece_elements);
  // Fails for an optimizer that holds a whole model.
  static Shard &of(const Optimizer &optimizer);

  Shard(std::shared_ptr<Consensus> consensus, const Model &model, const Partition &partition,
        std::size_t piece_elements);

  void step(Optimizer &optimizer, BufferList buffers, double weight);
  void accumulate(Optimizer &optimizer, BufferList buffers, double weight);
  void evaluate(const Optimizer &optimizer, std::size_t tensor, const Array &params, void *out,
                std::size_t count);

  [[nodiscard]] Consensus &consensus() const { return *consensus_; }
  [[nodiscard]] Exchange &exchange() { return exchange_; }

  [[nodiscard]] std::span<const Slice> slices() const override { return slices_; }
  [[nodiscard]] int threads() const override;
  void all_reduce(GradStats &stats) override;
  void all_reduce(Sums &sums) override;

 private:
  void bind_grads(const Optimizer &optimizer, BufferList buffers, Use use, double weight);
  void bind_params(const Optimizer &optimizer, BufferList buffers);
  // Leaves this rank's slices in buffers_, and returns the ranks' total weight.
  double reduce(const Optimizer &optimizer, double weight);
  // If `work` refuses the mean, finds the rank whose gradient is to blame.
  template <class Work>
  void blaming(const Optimizer &optimizer, const Work &work);

  std::shared_ptr<Consensus> consensus_;
  std::vector<Slice> slices_;
  Exchange exchange_;

  // The caller's buffers are checked as an optimizer of the whole model would check them.
  Binder binder_;
  Accumulator every_tensor_;

  // Scratch. The caller's pointers in it are good only during a call.
  std::vector<Payload> grads_;
  std::vector<Payload> params_;
  std::vector<Buffers> buffers_;
  // This rank's weight, then a bit for each gradient that it has; and those of all ranks.
  std::vector<std::uint64_t> offer_;
  std::vector<std::uint64_t> offers_;
  std::vector<double> weights_;
  std::vector<GradStats> stats_;
  std::vector<Sums> sums_;
  Fault fault_;
};

}  // namespace optstep
