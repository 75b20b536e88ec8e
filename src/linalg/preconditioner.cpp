#include "linalg/preconditioner.hpp"

#include <algorithm>

#include "linalg/eigenvectors.hpp"
#include "linalg/householder.hpp"

namespace optstep::linalg {

// The scratch of every call but find_bases. `n` is the size of the longer side that has a basis.
template <class T>
struct Preconditioner<T>::Room {
  Room(std::size_t rows, std::size_t columns, std::size_t n, Scratch &scratch)
      : packed(take_packed<T>(scratch, n, std::max(rows, columns))),
        spare(scratch.take_matrix<T>(rows, columns)),
        images(scratch.take_matrix<T>(n, n)),
        estimates(scratch.take<double>(n)),
        order(scratch.take<std::size_t>(n)),
        householder(n, scratch) {}

  T *packed;
  Matrix<T> spare;
  Matrix<T> images;  // of a basis under its factor
  double *estimates;
  std::size_t *order;
  Householder<T> householder;
};

template <class T>
std::size_t Preconditioner<T>::scratch_bytes(std::size_t rows, std::size_t columns,
                                             std::size_t longer_side) {
  if (longer_side == 0) return 0;
  Scratch at_first;
  Scratch later;
  const Eigenvectors<T> solver(longer_side, at_first);
  const Room room(rows, columns, longer_side, later);
  return std::max(at_first.bytes(), later.bytes());
}

template <class T>
auto Preconditioner<T>::room_for(const Matrix<T> &shape) const -> Room {
  Scratch scratch = scratch_;
  return {shape.rows, shape.columns, std::max(left_.size(), right_.size()), scratch};
}

template <class T>
void Preconditioner<T>::accumulate(const Matrix<T> &g, T rate) const {
  T *const room = room_for(g).packed;
  const auto add_gram = [&](const Matrix<T> &factor, const Factor<T> &vectors) {
    const Factor<T> packed = algebra_.pack(vectors, room);
    algebra_.multiply({.left = packed,
                       .right = packed,
                       .out = factor,
                       .alpha = rate,
                       .beta = 1 - rate,
                       .addend = factor.data,
                       .is_symmetric = true});
  };
  if (left_.size() != 0) add_gram(left_.factor, rows_of(g));
  if (right_.size() != 0) add_gram(right_.factor, columns_of(g));
}

template <class T>
void Preconditioner<T>::rotate(Factor<T> (*vectors_of)(const Matrix<T> &), const Matrix<T> &from,
                               const Matrix<T> &to) const {
  const Room room = room_for(from);
  const Matrix<T> &halfway = right_.size() == 0 ? from : left_.size() == 0 ? to : room.spare;
  if (right_.size() != 0) {
    algebra_.multiply({.left = rows_of(from),
                       .right = algebra_.pack(vectors_of(right_.basis), room.packed),
                       .out = halfway});
  }
  if (left_.size() != 0) {
    algebra_.multiply({.left = vectors_of(left_.basis),
                       .right = algebra_.pack(columns_of(halfway), room.packed),
                       .out = to});
  }
}

template <class T>
void Preconditioner<T>::find_bases() const {
  for (const Side<T> &side : {left_, right_}) {
    Scratch scratch = scratch_;
    if (side.size() == 0) continue;
    Eigenvectors<T>(side.size(), scratch).compute(algebra_, side.factor, side.basis);
  }
}

// Leaves the old index of each new vector in room.order.
template <class T>
void Preconditioner<T>::refresh(const Side<T> &side, const Room &room) const {
  const std::size_t n = side.size();
  const Matrix<T> images = room.images.top_left(n, n);
  algebra_.multiply({.left = rows_of(side.basis),
                     .right = algebra_.pack(symmetric(side.factor), room.packed),
                     .out = images});
  algebra_.for_each_row(images, [&](std::size_t i) {
    room.estimates[i] = algebra_.routines.dot(images.row(i), side.basis.row(i), n);
  });
  sort_descending(room.estimates, {room.order, n});
  // The packed factor is spent, and makes room for the images in their new order.
  const Matrix<T> sorted{room.packed, n, n, round_up(n, kPanel<T>)};
  algebra_.for_each_row(
      sorted, [&](std::size_t i) { std::copy_n(images.row(room.order[i]), n, sorted.row(i)); });
  room.householder.orthonormalize(algebra_, sorted, side.basis);
}

template <class T>
void Preconditioner<T>::refresh_bases(const Matrix<T> &sorted) const {
  const Room room = room_for(sorted);
  const Matrix<T> &old = room.spare;
  const auto reorder = [&](const auto &fill_row) {
    algebra_.for_each_row(
        old, [&](std::size_t i) { std::copy_n(sorted.row(i), old.columns, old.row(i)); });
    algebra_.for_each_row(sorted, fill_row);
  };
  if (left_.size() != 0) {
    refresh(left_, room);
    reorder(
        [&](std::size_t i) { std::copy_n(old.row(room.order[i]), old.columns, sorted.row(i)); });
  }
  if (right_.size() != 0) {
    refresh(right_, room);
    reorder([&](std::size_t i) {
      for (std::size_t j = 0; j < old.columns; ++j) sorted(i, j) = old(i, room.order[j]);
    });
  }
}

template class Preconditioner<float>;
template class Preconditioner<double>;

}  // namespace optstep::linalg
