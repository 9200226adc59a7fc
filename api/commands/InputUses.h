#pragma once

#include "compiler/frontend/Program.h"

namespace heddle::commands {

/// What a program takes an input for. Lengths and subscripts decide how much work a call is, so
/// values that are made up for it must be of the right kind.
struct InputUse {
  /// Of integers. Where an input has several uses, the later kind decides.
  enum class Kind : std::uint8_t {
    /// Arithmetic, or nothing that says more.
    Number,
    /// Multiplied, as quantised values are.
    Factor,
    /// Shifted, masked or taken modulo something.
    Bits,
    /// Added to other data on the way to one of the uses below.
    Summand,
    /// The lower bound of an index.
    Start,
    /// Of another tensor.
    Subscript,
    /// Compared for equality with an index.
    Key,
    /// The upper bound of an index.
    Length,
    /// Cumulative lengths that cut an index into segments.
    Offsets,
  };
  Kind kind = Kind::Number;
  /// From `Summand` on: the values that have an effect, with both ends.
  double low = 0, high = 0;
  /// For `Offsets`: the dimension along which they rise, and whether the first is the start of the
  /// first segment and not its end.
  std::size_t dimension = 0;
  bool hasOrigin = true;
  /// If it has the weights of a sum of computed values, how many terms that has.
  double fanIn = 1;
};

/// One for each parameter. `values` has the sizes and integer scalars.
std::vector<InputUse> findInputUses(const frontend::Program &program, const plan::Bindings &values);

} // namespace heddle::commands
