// Shampoo's two factors for a matrix, and bases that follow their eigenvectors.
#pragma once

#include <cstddef>

#include "linalg/algebra.hpp"

namespace optstep::linalg {

// Both are square, and empty for a side that keeps the standard basis.
template <class T>
struct Side {
  Matrix<T> factor;  // its lower triangle
  Matrix<T> basis;   // a vector in each row

  [[nodiscard]] std::size_t size() const { return basis.rows; }
};

// A view of state, for matrices of one shape. At least one side is not empty. No two matrices
// that are passed to one call may overlap. T is float or double.
template <class T>
class Preconditioner {
 public:
  static std::size_t scratch_bytes(std::size_t rows, std::size_t columns, std::size_t longer_side);

  Preconditioner(const Algebra<T> &algebra, const Side<T> &left, const Side<T> &right,
                 Scratch scratch)
      : algebra_(algebra), left_(left), right_(right), scratch_(scratch) {}

  // Moves the left factor towards G G^T and the right towards G^T G, by `rate`.
  void accumulate(const Matrix<T> &g, T rate) const;

  // Sets the bases to the factors' eigenvectors.
  void find_bases() const;
  // Sorts each basis by its estimates of the eigenvalues, and improves it by a step of the power
  // method. The rows and columns of `sorted` follow the new order.
  void refresh_bases(const Matrix<T> &sorted) const;

  // From the standard bases to these, and back.
  void rotate_in(const Matrix<T> &from, const Matrix<T> &to) const { rotate(rows_of, from, to); }
  void rotate_out(const Matrix<T> &from, const Matrix<T> &to) const {
    rotate(columns_of, from, to);
  }

 private:
  struct Room;

  [[nodiscard]] Room room_for(const Matrix<T> &shape) const;
  void rotate(Factor<T> (*vectors_of)(const Matrix<T> &), const Matrix<T> &from,
              const Matrix<T> &to) const;
  void refresh(const Side<T> &side, const Room &room) const;

  Algebra<T> algebra_;
  Side<T> left_;
  Side<T> right_;
  Scratch scratch_;
};

}  // namespace optstep::linalg
