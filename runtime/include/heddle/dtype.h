#pragma once

#include <cstdint>

namespace heddle {

/// The element types of the language. `tf32` is stored as `f32` and `boolean` as one byte.
/// `i4`, `u4` and `b1` are packed along the last dimension, low bits first.
enum class DType : std::uint8_t {
  f64,
  f32,
  tf32,
  f16,
  bf16,
  e4m3,
  e5m2,
  i64,
  i32,
  i16,
  i8,
  u8,
  boolean,
  i4,
  u4,
  b1,
};

} // namespace heddle
