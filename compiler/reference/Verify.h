#pragma once

#include "compiler/reference/Evaluator.h"

namespace heddle::reference {

/// How much of an output to check. A small one is checked whole.
struct Sampling {
  /// The most points to take.
  std::int64_t points = std::int64_t{1} << 20;
  /// No further point is begun after this much `Evaluator::work`; the default is a few seconds.
  std::int64_t work = std::int64_t{1} << 29;
};

/// Past its bound, or NaN in place of a finite number, which no bound excuses.
bool isWrong(Number got, const Estimate &expected);

/// Whether agreeing with these says anything: a few may have no bound of use, but not most.
bool areConclusive(std::span<const Estimate> estimates);

struct Verdict {
  bool isCorrect() const { return wrong == 0; }
  /// One line, such as "Y[3, 5] is 1.5, expected 1.25: error 0.25, bound 0.004 (2 of 64 wrong)".
  std::string describe() const;

  std::string output;
  /// How many points the output has, how many were checked, and how many of those are wrong.
  std::int64_t size = 0, checked = 0, wrong = 0;
  /// How many of those checked have no bound, or one so wide that it tells nothing.
  std::int64_t unbounded = 0;
  bool isConclusive = false;

  /// Of the point whose error is largest beside its bound. A NaN in place of a number, or the
  /// reverse, is an infinite error.
  runtime::Shape where;
  Number got, expected;
  double error = 0, bound = 0;
};

/// The reference's answers for one output, worked out once to check any number of results.
///
/// A sample takes corners first, then the edges of likely tiles, the last tiles and random points.
/// If the evaluator is stopped it keeps the points that it has, and throws only if it has none.
class Expectation {
public:
  Expectation(Evaluator &evaluator, std::string_view output, Sampling sampling = {});

  /// Adds points at which `result` is not finite, which a sample would miss if they are few.
  void addNonFinite(Evaluator &evaluator, const TensorView &result, Sampling sampling = {});

  /// `result` is in host memory, with any strides, and has the output's type and shape.
  Verdict check(const TensorView &result) const;

  /// Row-major, and in step with each other.
  const std::vector<std::int64_t> &positions() const { return points; }
  const std::vector<Estimate> &estimates() const { return answers; }

private:
  std::string output;
  DType type;
  runtime::Shape shape;
  std::vector<std::int64_t> points;
  std::vector<Estimate> answers;
};

Verdict verify(Evaluator &evaluator, std::string_view output, const TensorView &result,
               Sampling sampling = {});

} // namespace heddle::reference
