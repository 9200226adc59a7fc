#pragma once

#include "compiler/mapping/LoopNest.h"

namespace heddle::compiler {

/// Where data gives each request the length of its sum, a small launch deals a fixed number of
/// slots out to the requests, in proportion to those lengths. Each slot takes one part of a sum.
class WorkList {
public:
  /// The one index of the equation along which data bounds the reduction, if there is one.
  static Value findRequests(LoopNest &nest, Value summed);

  /// Builds it in front of the equation. Each request gets at least one slot, and at most
  /// `mostParts`; `spare` more are there than requests.
  WorkList(Value requests, Value summed, int spare, int mostParts);

  struct Work {
    Value request, part, parts;
  };
  /// An unused slot has a part past the last.
  Work workOf(Builder &b, Value slot) const;
  /// The first slot of a request, and how many it has.
  std::pair<Value, Value> slotsOf(Builder &b, Value request) const;

  plan::Expr slots;

private:
  Value owners, firsts, counts;
};

} // namespace heddle::compiler
