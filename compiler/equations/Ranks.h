#pragma once

#include "compiler/equations/Rewriting.h"

namespace heddle::compiler {

/// An integer that is ordered as `rank` orders the term.
inline Value ordinalOf(Builder &b, Value term) {
  return isFloat(expr::dtypeOf(term)) ? b.apply(expr::Function::Ordinal, term) : term;
}

/// Whether a term at position `i` comes before another at `j`.
Value precedes(Builder &b, Value term, Value i, Value other, Value j);

/// Replaces a rank by a count of the terms that come before its own.
void countRank(expr::RankOp rank);

} // namespace heddle::compiler
