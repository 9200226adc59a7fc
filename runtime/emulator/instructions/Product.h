#pragma once

// The arithmetic and the register fragments that `mma` and `wgmma` share. One warp multiplies up
// to 16 rows. With g = lane / 4, q = lane % 4, and e elements in a register, element i of
// register r is at
//
//          row                   column
//   A      g + 8 (r % 2)         e (4 (r / 2) + q) + i
//   B      e (4 r + q) + i       g
//   D      g + 8 (j / 2 % 2)     8 (j / 4) + 2 q + j % 2        where j = e r + i
//
// A sparse A is stored at half its width in the same way. Each four bits of its metadata give the
// places, in a run of four units, of the two that are stored. A unit has 16 bits for types of 16
// and 32 bits, and 8 for those of 8.

#include "runtime/emulator/Decoder.h"

namespace heddle::emulator {

struct ProductShape {
  int m, n, k;
};

/// The modifiers of a matrix instruction.
struct ProductForm {
  explicit ProductForm(Decoder &d);

  /// The number of columns of A that are stored.
  int storedK() const { return isSparse ? shape.k / 2 : shape.k; }
  int rowsPerWarp() const { return std::min(shape.m, 16); }
  size_t registersOf(int elements, Type type) const {
    return elements * type.bits / std::max(type.bits, 32) / warpSize;
  }
  /// Takes the metadata operand and the selector that follows it, if A is sparse.
  void takeMetadata(Decoder &d);

  ProductShape shape{};
  Type result, a, b;
  bool isSparse, saturates;
  bool countsDifferences = false; ///< `.xor.popc`
  Slot metadata = sinkSlot;
  int selector = 0;
};

/// Writes the elements of `bits` bits of `word` to `to`, each `stride` after the last.
template <typename Real>
void unpack(Type type, Word word, int bits, Real *to, int stride);

/// Reads a warp's fragment of A as rows of `storedK` values.
template <typename Real>
void gatherA(const ProductForm &form, const Warp &warp, const std::vector<Slot> &fragment, Real *a);

/// Sets the warp's fragment `result` to `scale` times A B, plus `addend` unless that is null. A has
/// rows of `storedK` values, and B rows of `n`.
template <typename Real>
void multiply(const ProductForm &form, Warp &warp, const Real *a, const Real *b, Real scale,
              const std::vector<Slot> *addend, const std::vector<Slot> &result);

} // namespace heddle::emulator
