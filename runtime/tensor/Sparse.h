#pragma once

#include "runtime/tensor/HostTensor.h"

/// 2:4 sparsity, in the stored layout of version 1 (see docs/formats.md).
///
/// Each row is compressed alone. With its K columns padded to Kp, a multiple of 256, it holds Kp/2
/// kept values, two for each group of four, and then Kp/8 bytes that say where they stood:
///
///     dense      0 a 0 b | c d 0 0 | 0 0 0 e | 0 0 0 0
///     kept         a b   |   c d   |   0 e   |   0 0
///     positions    1 3   |   0 1   |   0 3   |   0 1       bytes: 0x4d 0x4c
///
/// A group's nibble has its first position in the low two bits, and the low nibble comes first.
namespace heddle::runtime {

constexpr int sparseLayoutVersion = 1;

/// Gives a `u8` tensor whose last dimension is the bytes of a row. A group with more than two
/// non-zeros is an `Error` that gives `name`, the row and the columns. -0 counts as zero.
HostTensor compressSparse(const HostTensor &dense, std::string_view name);

/// The reverse, for a dense tensor of this type and shape. Refuses bytes that break the layout.
HostTensor expandSparse(std::span<const std::byte> compressed, DType type, const Shape &shape);

/// Zeroes all but the two largest magnitudes of each group; the first win a tie, and NaN is
/// largest. Returns how many values that changed.
std::int64_t pruneSparse(HostTensor &dense);

} // namespace heddle::runtime
