// Moves gradients to the ranks that hold their state, and parameters back. Both go in pieces small
// enough to stay in cache and to fit an `int` count, with several under way at once.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "platform/arena.hpp"
#include "shard/partition.hpp"
#include "shard/ranks.hpp"
#include "step/context.hpp"

namespace optstep {

// A whole tensor in the caller's memory. Every rank has the same `moves` and format.
struct Payload {
  bool moves = false;
  Array array;  // a gradient may have null data, which is zeros
};

class Exchange {
 public:
  static constexpr std::size_t kPieceElements = 1UZ << 17U;

  Exchange(Ranks &ranks, const Model &model, const Partition &partition,
           std::size_t piece_elements);

  // Sets this rank's share of each gradient's weighted mean. The order of the sum depends on the
  // ranks alone, never on when messages arrive.
  void reduce(const Context &context, std::span<const Payload> grads,
              std::span<const double> weights);
  [[nodiscard]] const Array &mean(std::size_t tensor) const { return means_[tensor]; }

  // Fills in the other ranks' slices.
  void gather(std::span<const Payload> tensors);

 private:
  // One message: a single stretch, which needs no copy, or several small ones packed together.
  using Piece = std::vector<Stretch>;
  struct Turn;

  template <class Start, class Finish>
  void take_turns(const Start &start, const Finish &finish);
  void send(const Turn &turn, const Piece &piece, std::span<const Payload> tensors);
  [[nodiscard]] const Piece &piece_of(std::size_t rank, const Turn &turn) const;
  [[nodiscard]] std::byte *inbox(const Turn &turn) const;

  Ranks &ranks_;
  std::vector<std::vector<Piece>> pieces_;  // of each rank, padded with empty ones to one length
  std::size_t box_bytes_;
  Arena arena_;  // an inbox and an outbox for each slot, then the means
  std::vector<Array> means_;
};

}  // namespace optstep
