// The two register-blocked loops in which a wide layer spends nearly all of its time.
#pragma once

#include "copy.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

// Weights, read where they lie: each is broadcast to a vector, so any strides will do.
struct Matrix {
  const Real* data;
  int64_t rows, columns, row_step, column_step;
};

template <int kRows, int kVectors, int kFromPitch, int kToPitch, Write kWrite>
__attribute__((noinline)) void multiply_block(const Real* weight, int64_t columns, int64_t row_step,
                                              int64_t column_step, const Real* from, Real* to) {
  // Starting from zero, rather than from `to`, keeps the chains of additions short and so accurate.
  Vector sums[kRows][kVectors] = {};
  const Real* const end = from + columns * kFromPitch;
  do {
    Vector panel[kVectors];
    VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) panel[v] = load(from + v * kLanes);
    VOLTERRA_UNROLL for (int row = 0; row < kRows; ++row) {
      const Real factor = weight[row * row_step];
      VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += factor * panel[v];
    }
    weight += column_step;
    from += kFromPitch;
  } while (from < end);
  VOLTERRA_UNROLL for (int row = 0; row < kRows; ++row) {
    VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) {
      Real* at = to + row * kToPitch + v * kLanes;
      store(at, kWrite == Write::add ? load(at) + sums[row][v] : sums[row][v]);
    }
  }
}

// One panel of `to` = weights × `from`.
template <int kVectors, int kFromPitch, int kToPitch, Write kWrite>
void multiply(const Matrix& weights, const Real* from, Real* to) {
  for (int64_t row = 0; row < weights.rows; row += kBlockRows) {
    with_constant<kBlockRows>(weights.rows - row, [&](auto rows) {
      multiply_block<rows, kVectors, kFromPitch, kToPitch, kWrite>(
          weights.data + row * weights.row_step, weights.columns, weights.row_step, weights.column_step, from,
          to + row * kToPitch);
    });
  }
}

template <int kRows, int kColumns>
__attribute__((noinline)) void correlate_block(const Real* a, const Real* b, int vectors, Real* to,
                                               int64_t row_step) {
  // The sums of a wide layer are in main memory, and the loop below is long enough to fetch them.
  VOLTERRA_UNROLL for (int row = 0; row < kRows; ++row)
      __builtin_prefetch(to + row * row_step + kColumns - 1);
  Vector sums[kRows * kColumns] = {};
  const Real* const end = a + vectors * kLanes;
  do {
    Vector columns[kColumns];
    VOLTERRA_UNROLL for (int column = 0; column < kColumns; ++column) {
      columns[column] = load(b + column * kPitch);
    }
    VOLTERRA_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = load(a + row * kPitch);
      VOLTERRA_UNROLL for (int column = 0; column < kColumns; ++column) {
        sums[row * kColumns + column] += factor * columns[column];
      }
    }
    a += kLanes;
    b += kLanes;
  } while (a < end);
  sum_each<kRows * kColumns>(sums);
  // Loading a whole row before storing any of it lets the compiler add it as one short vector.
  Real totals[round_up(kRows * kColumns, kLanes)];
  VOLTERRA_UNROLL for (int at = 0; at < kRows * kColumns; at += kLanes) store(totals + at, sums[at / kLanes]);
  VOLTERRA_UNROLL for (int row = 0; row < kRows; ++row, to += row_step) {
    Real updated[kColumns];
    VOLTERRA_UNROLL for (int column = 0; column < kColumns; ++column) updated[column] =
        to[column] + totals[row * kColumns + column];
    VOLTERRA_UNROLL for (int column = 0; column < kColumns; ++column) to[column] = updated[column];
  }
}

// Adds the dot product of row i of tile `a` and row j of tile `b` to `to[i * row_step + j]`.
inline void correlate(const Real* a, int64_t a_rows, const Real* b, int64_t b_rows, int vectors, Real* to,
                      int64_t row_step) {
  for (int64_t i = 0; i < a_rows; i += kBlockRows) {
    with_constant<kBlockRows>(a_rows - i, [&](auto rows) {
      for (int64_t j = 0; j < b_rows; j += kPanelVectors) {
        with_constant<kPanelVectors>(b_rows - j, [&](auto columns) {
          correlate_block<decltype(rows)::value, columns>(a + i * kPitch, b + j * kPitch, vectors,
                                                          to + i * row_step + j, row_step);
        });
      }
    });
  }
}

}  // namespace volterra::cpu::VOLTERRA_VARIANT
