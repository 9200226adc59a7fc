#pragma once

#include "compiler/reference/Operations.h"

namespace heddle::reference {

/// What a reduction does with its terms.
struct Reduction {
  frontend::Reducer reducer;
  /// Of the terms.
  DType type;
  /// The terms are floating-point products, and come with their factors.
  bool isProduct = false;
  /// They have several factors, so tensor cores may add them.
  bool mayTruncate = false;
  /// Two factors are FP8, which tensor cores add with few bits; for how long, `fastAccum` says.
  bool isFp8 = false, fastAccum = false;
};

/// A run of terms. `where` is all true if the reduction has none.
struct Terms {
  int count;
  Lanes where, values, left, right;
};

/// Reduces terms that come in order, and bounds what any other order could give.
class Accumulator {
public:
  explicit Accumulator(const Reduction &reduction);

  /// `first` is how many terms came before, whether they passed the `where` or not.
  void add(const Terms &terms, std::int64_t first);
  Cell result() const;

private:
  void addReals(const Terms &terms);
  void addFp8Error(const Terms &terms, double start);
  void addIntegers(const Terms &terms);
  void addToSearch(const Terms &terms, std::int64_t first);
  Cell realSum() const;

  const Reduction *reduction;
  Cell state;
  std::int64_t count = 0;
  /// Of terms that a `where` in doubt may or may not let through.
  double doubt = 0;

  // A floating-point sum.
  double magnitudes = 0, largestPartial = 0, fp8Error = 0;
  /// What one thread would get, adding in order in `f32`.
  float inOrder = 0;
  /// The terms' bounds: added up, squared, and signed as a common cause would sign them.
  double bounds = 0, squaredBounds = 0, commonScale = 0, commonLeft = 0, commonRight = 0;

  // `argmax` and `argmin`.
  std::int64_t position = -1;
  /// How far a term that lost might reach, if it is in doubt and if it is exact.
  double doubtfulRival = -HUGE_VAL, exactRival = -HUGE_VAL;
};

} // namespace heddle::reference
