#pragma once

#include "compiler/mapping/Mapper.h"

namespace heddle::compiler {

struct Estimate {
  /// Of all the launches that the work becomes: the mapper's best, and the least that any could be.
  double seconds = 0, leastSeconds = 0;
  /// A faster form refused one of them.
  bool isRefused = false;
  /// By how much the temporaries that it makes outweigh the tensors that it has.
  double excessBytes = 0;
};

/// The planner's one question: how long would this take? A copy of the work goes through the rest
/// of the planning passes, and the mapper prices the launches that come out.
class Estimator {
public:
  /// Makes alternative number `number` of a piece of work.
  using Change = void (*)(Operation *work, int number, Context &context);

  /// `passes` end with `formLaunches`.
  Estimator(SmallVector<PassFunction> passes, Mapper &mapper, Context &context)
      : passes(std::move(passes)), mapper(mapper), context(context) {}

  /// For work on which the pass `after` has had its say.
  Estimate estimate(Operation *work, PassFunction after, Change change = nullptr, int number = 0);
  /// The first of the alternatives, unless another is clearly faster.
  int choose(Operation *work, PassFunction after, ArrayRef<int> numbers, Change change);

  /// The model is too rough to leave a known way for less.
  static bool isClearlyFaster(double seconds, double known) {
    return seconds < 0.85 * known - 1e-6;
  }

private:
  SmallVector<PassFunction> passes;
  Mapper &mapper;
  Context &context;
  std::map<std::tuple<std::string, PassFunction, int>, Estimate> known;
};

} // namespace heddle::compiler
