#pragma once

#include "runtime/emulator/Numbers.h"

#include <array>
#include <cuda.h>

namespace heddle::emulator {

/// Swizzles move pieces of this size, and copies and matrix rows are made of them.
inline constexpr uint32_t chunkBytes = 16;

/// Where a swizzle over `span` bytes puts a shared address: the number of the chunk within its span
/// is XORed with that of the 128-byte line. A span of one chunk is no swizzle.
constexpr uint32_t swizzle(uint32_t address, uint32_t span, uint32_t firstLine = 0) {
  return address ^ (((address >> 7) - firstLine) * chunkBytes & (span - 1));
}

/// What the emulator keeps in the 128 opaque bytes of a `CUtensorMap`.
struct TensorMap {
  static constexpr int largestRank = 5;
  static constexpr uint32_t validMark = 0x7e450a11;

  static void encode(CUtensorMap *result, CUtensorMapDataType dataType, cuuint32_t rank, void *base,
                     const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                     const cuuint32_t *steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                     CUtensorMapFloatOOBfill fill);

  Type type() const;

  uint32_t mark;
  uint8_t dataType, rank, swizzleSpan;
  bool fillsWithNan;
  uint64_t base;
  std::array<uint64_t, largestRank> sizes, strides;
  std::array<uint16_t, largestRank> counts; ///< Of the elements that a copy moves.
  std::array<uint8_t, largestRank> steps;
};

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

} // namespace heddle::emulator
