#include "compiler/equations/Ranks.h"

namespace heddle::compiler {

using namespace expr;

Value precedes(Builder &b, Value term, Value i, Value other, Value j) {
  Value x = ordinalOf(b, term), y = ordinalOf(b, other);
  return b.apply(Function::Or,
                 {b.less(y, x), b.both(b.apply(Function::Equal, {x, y}), b.less(i, j))});
}

void countRank(RankOp rank) {
  auto equation = cast<EquationOp>(rank->getParentOp());
  Builder b(rank);
  Value along = rank.getAlong(), where = rank.getWhere();
  ReduceOp loop = b.reduction(Builder::specOf(along), b.getI32Type());
  Value other = loop.getIndices().front();
  IRMapping mapping;
  mapping.map(along, other);
  Value isBefore =
      precedes(b, rebuild(b, rank.getTerm(), equation, mapping), other, rank.getTerm(), along);
  isBefore = b.both(isBefore, where ? rebuild(b, where, equation, mapping) : Value());
  Value count = b.finishReduction(loop, Combiner::Sum, b.convert(isBefore, DType::i32));
  rank.replaceAllUsesWith(where ? b.select(where, count, b.size(extentOf(along))) : count);
  rank.erase();
  simplify(equation);
}

} // namespace heddle::compiler
