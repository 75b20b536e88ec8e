#include "shard/exchange.hpp"

#include <algorithm>
#include <cstring>

#include "base/chunk.hpp"

namespace optstep {
namespace {

// Stretches are packed at multiples of this many elements, which aligns them for any format.
constexpr std::size_t kPackUnit = 4;

std::vector<std::vector<Stretch>> cut_into_pieces(std::span<const Stretch> stretches,
                                                  std::size_t most) {
  std::vector<std::vector<Stretch>> pieces;
  std::size_t room = 0;
  for (const Stretch &stretch : stretches) {
    for (std::size_t done = 0; done < stretch.count; done += most) {
      const std::size_t count = std::min(most, stretch.count - done);
      // A stretch that is worth a message of its own is not worth a copy.
      const std::size_t taken = count > most / 4 ? most : round_up(count, kPackUnit);
      if (taken > room) {
        pieces.emplace_back();
        room = most;
      }
      pieces.back().push_back({stretch.tensor, stretch.first + done, count});
      room -= taken;
    }
  }
  return pieces;
}

// Calls visit(stretch, array, offset) for what moves of a piece, and returns the message's bytes.
template <class Visit>
std::size_t lay_out(std::span<const Stretch> piece, std::span<const Payload> tensors,
                    const Visit &visit) {
  std::size_t end = 0;
  for (const Stretch &stretch : piece) {
    const auto &[moves, array] = tensors[stretch.tensor];
    if (!moves) continue;
    const std::size_t offset = round_up(end, sizeof(double));
    visit(stretch, array, offset);
    end = offset + stretch.count * size_of(array.format);
  }
  return end;
}

std::size_t bytes_of(std::span<const Stretch> piece, std::span<const Payload> tensors) {
  return lay_out(piece, tensors, [](const auto &.../*unused*/) {});
}

// Where a piece lies in the caller's memory, or null if it must be packed.
std::byte *in_place(std::span<const Stretch> piece, std::span<const Payload> tensors) {
  if (piece.size() != 1) return nullptr;
  const Array &array = tensors[piece[0].tensor].array;
  return array.data == nullptr ? nullptr : array.at(piece[0].first);
}

std::size_t widest_element(const Model &model) {
  std::size_t bytes = 0;
  for (const TensorSpec &spec : model.tensors()) {
    bytes = std::max({bytes, size_of(spec.param_format), size_of(spec.grad_format)});
  }
  return bytes;
}

}  // namespace

// In a turn each rank sends to the one `distance` above it, so no rank is everyone's target. At
// distance 0 nothing travels.
struct Exchange::Turn {
  Turn(const Ranks &ranks, std::size_t number)
      : slot(number % Ranks::kSlots),
        piece(number / ranks.size()),
        distance(number % ranks.size()),
        to((ranks.rank() + distance) % ranks.size()),
        from((ranks.rank() + ranks.size() - distance) % ranks.size()) {}

  std::size_t slot;
  std::size_t piece;
  std::size_t distance;
  std::size_t to;
  std::size_t from;
};

Exchange::Exchange(Ranks &ranks, const Model &model, const Partition &partition,
                   std::size_t piece_elements)
    : ranks_(ranks),
      box_bytes_(round_up(piece_elements * widest_element(model), Arena::kAlignment)),
      means_(model.tensors().size()) {
  std::size_t most = 0;
  for (const std::vector<Stretch> &stretches : partition) {
    most = std::max(most, pieces_.emplace_back(cut_into_pieces(stretches, piece_elements)).size());
  }
  for (std::vector<Piece> &pieces : pieces_) pieces.resize(most);

  const auto mean_bytes = [&](const Stretch &stretch) {
    const Format format = arithmetic_of(model.tensors()[stretch.tensor].param_format);
    return round_up(stretch.count * size_of(format), Arena::kAlignment);
  };
  const std::size_t boxes = 2 * Ranks::kSlots * box_bytes_;
  std::size_t total = boxes;
  for (const Stretch &stretch : partition[ranks.rank()]) total += mean_bytes(stretch);
  arena_ = Arena(total);
  arena_.touch(Team(1));

  // An empty share has an address too, since a null gradient would stand still.
  std::byte *next = arena_.data() + boxes;
  for (std::size_t i = 0; i < means_.size(); ++i)
    means_[i] = {next, arithmetic_of(model.tensors()[i].param_format)};
  for (const Stretch &stretch : partition[ranks.rank()]) {
    means_[stretch.tensor].data = next;
    next += mean_bytes(stretch);
  }
}

// A send and its receive start in the same turn, and all ranks take the turns in one order, so no
// wait can be for something that never starts.
template <class Start, class Finish>
void Exchange::take_turns(const Start &start, const Finish &finish) {
  const std::size_t turns = pieces_[0].size() * ranks_.size();
  for (std::size_t next = 0; next < turns + Ranks::kSlots; ++next) {
    if (next >= Ranks::kSlots) {
      const Turn turn(ranks_, next - Ranks::kSlots);
      ranks_.wait(turn.slot);
      finish(turn);
    }
    if (const Turn turn(ranks_, next); next < turns && turn.distance != 0) start(turn);
  }
}

void Exchange::reduce(const Context &context, std::span<const Payload> grads,
                      std::span<const double> weights) {
  const std::size_t self = ranks_.rank();
  const auto start = [&](const Turn &turn) {
    if (weights[turn.from] != 0) {
      ranks_.receive(turn.slot, {inbox(turn), bytes_of(piece_of(self, turn), grads)}, turn.from);
    }
    if (weights[self] != 0) send(turn, piece_of(turn.to, turn), grads);
  };
  double so_far = 0;  // the weight in the current piece's mean
  take_turns(start, [&](const Turn &turn) {
    if (turn.distance == 0) so_far = 0;
    if (weights[turn.from] == 0) return;
    const bool restart = so_far == 0;
    so_far += weights[turn.from];
    const double rate = weights[turn.from] / so_far;
    lay_out(
        piece_of(self, turn), grads,
        [&](const Stretch &stretch, const Array &own, std::size_t offset) {
          const std::byte *values =
              turn.distance != 0 ? inbox(turn) + offset : in_place({&stretch, 1}, grads);
          const std::size_t first = stretch.first - context.tensors[stretch.tensor].storage.first;
          in_arithmetic_of(own.format, [&]<class T>(T) {
            T *mean = static_cast<T *>(means_[stretch.tensor].data) + first;
            context.team.share_chunks(stretch.count, [&](std::size_t begin, std::size_t count) {
              context.kernels.in<T>().move_mean(
                  mean + begin, values == nullptr ? nullptr : values + begin * size_of(own.format),
                  own.format, count, 1, static_cast<T>(rate), restart);
            });
          });
        });
  });
}

void Exchange::gather(std::span<const Payload> tensors) {
  const auto start = [&](const Turn &turn) {
    const Piece &piece = piece_of(turn.from, turn);
    std::byte *place = in_place(piece, tensors);
    ranks_.receive(turn.slot, {place == nullptr ? inbox(turn) : place, bytes_of(piece, tensors)},
                   turn.from);
    send(turn, piece_of(ranks_.rank(), turn), tensors);
  };
  take_turns(start, [&](const Turn &turn) {
    const Piece &piece = piece_of(turn.from, turn);
    if (turn.distance == 0 || in_place(piece, tensors) != nullptr) return;
    lay_out(piece, tensors, [&](const Stretch &stretch, const Array &array, std::size_t offset) {
      std::memcpy(array.at(stretch.first), inbox(turn) + offset,
                  stretch.count * size_of(array.format));
    });
  });
}

void Exchange::send(const Turn &turn, const Piece &piece, std::span<const Payload> tensors) {
  if (const std::byte *place = in_place(piece, tensors)) {
    return ranks_.send(turn.slot, {place, bytes_of(piece, tensors)}, turn.to);
  }
  std::byte *outbox = inbox(turn) + box_bytes_;
  const auto pack = [&](const Stretch &stretch, const Array &array, std::size_t offset) {
    const std::size_t bytes = stretch.count * size_of(array.format);
    if (array.data == nullptr) {
      std::memset(outbox + offset, 0, bytes);
    } else {
      std::memcpy(outbox + offset, array.at(stretch.first), bytes);
    }
  };
  ranks_.send(turn.slot, {outbox, lay_out(piece, tensors, pack)}, turn.to);
}

const Exchange::Piece &Exchange::piece_of(std::size_t rank, const Turn &turn) const {
  return pieces_[rank][turn.piece];
}

std::byte *Exchange::inbox(const Turn &turn) const {
  return arena_.data() + 2 * turn.slot * box_bytes_;
}

}  // namespace optstep
