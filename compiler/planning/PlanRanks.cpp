// Replaces each rank, according to what its readers ask, since most want only the element that has
// a given rank:
//
//     r[v] < k                            v comes no later than order[k - 1]
//     max[v where r[v] == n](x[v])        x[order[n]]
//     argmax[v](r[v] == n)                order[n]
//
// If `k` and `n` are small, only the start of the order is found. If they are the same for a whole
// row, that one element is selected. Else the row is sorted, or in a short one the rank is counted.

#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Inlining.h"
#include "compiler/equations/Ranks.h"
#include "compiler/equations/Terms.h"
#include "compiler/mapping/Sort.h"
#include "compiler/planning/Passes.h"
#include "compiler/planning/Sorter.h"

namespace heddle::compiler {

using namespace expr;
using enum Function;

namespace {

/// A comparison of a rank with a value that is the same along its row.
struct Question {
  ReadOp read;
  ApplyOp test;
  Value bound;
  bool isRankFirst;
  /// For `==`, the reduction of which it picks one term.
  ReduceOp picking = {};

  /// The bound, if it is an index.
  Value index() const { return isa<BlockArgument>(narrowest(bound)) ? narrowest(bound) : nullptr; }
  /// How much of the order it can ask about.
  plan::Expr reach() const { return magnitudeOf(narrowest(bound)) + !(picking && index()); }
};

class RankPlanner {
public:
  RankPlanner(RankOp rank, Facts &facts);
  void run();

private:
  Value termAt(Builder &at, Value part, ValueRange row, Value position);
  Keys findKeys();
  SmallVector<Value> rowOf(ReadOp read);
  std::optional<Question> matchQuestion(ReadOp read, mlir::OpOperand &use);
  bool findQuestions();
  bool isAboutWholeRow(const Question &question);
  Value countBelow(Builder &at, const Question &question, Value bound);
  Value placeFor(Builder &at, const Question &question, Value bound);
  ReadOp findOwnTerm(const Question &question);
  Value termFrom(Builder &at, Value key, ReadOp read, ValueRange row, Value element);
  void answer(Question question, function_ref<Value(Builder &, ValueRange, Value)> elementAt);

  RankOp rank;
  Facts &facts;
  EquationOp equation;
  Value tensor;
  unsigned dimension;
  plan::Expr length;
  SmallVector<Value> rows;
  EquationBuilder b;
  SmallVector<Question> questions;
  /// If a long row's keys are kept in their order, beside the positions.
  Value sortedKeys;
};

} // namespace

RankPlanner::RankPlanner(RankOp rank, Facts &facts)
    : rank(rank), facts(facts), equation(cast<EquationOp>(rank->getParentOp())),
      tensor(soleWriteOf(equation).getTensor()),
      dimension(cast<BlockArgument>(rank.getAlong()).getArgNumber()),
      length(extentOf(rank.getAlong())), rows(equation.getIndices()),
      b(equation, declarationOf(tensor).getName().str(), "orders the terms of a rank") {
  rows.erase(rows.begin() + dimension);
}

/// The rank's term or condition, somewhere else.
Value RankPlanner::termAt(Builder &at, Value part, ValueRange row, Value position) {
  if (!part)
    return nullptr;
  IRMapping mapping;
  mapping.map(rows, row);
  mapping.map(rank.getAlong(), position);
  Value value = rebuild(at, part, equation, mapping);
  if (!isa<BlockArgument>(position) || extentOf(position) != length ||
      !llvm::all_of(row, llvm::IsaPred<BlockArgument>))
    for (Operation *op : coneOf(part, equation))
      if (auto read = dyn_cast<ReadOp>(mapping.lookup(op)))
        read.setGuarded(true);
  return value;
}

/// Only the bits that the term's narrowest type can set are sorted. Terms that are excluded come
/// last: with a key that no term has, or else by a word of their own.
Keys RankPlanner::findKeys() {
  Value term = rank.getTerm(), where = rank.getWhere();
  ApplyOp negation = isFloat(dtypeOf(term)) ? matchApply(term, Neg) : nullptr;
  DType narrow = dtypeOf(narrowest(term));
  if (negation && isFloat(dtypeOf(narrowest(negation.getInputs()[0]))))
    narrow = dtypeOf(narrowest(negation.getInputs()[0]));
  bool isWide = storageBits(dtypeOf(term)) == 64, isReal = isFloat(dtypeOf(term));
  auto [lowest, highest] = integerRange(narrow);
  bool isSmall = !isFloat(narrow) && storageBits(narrow) <= 16;
  static const std::map<DType, int> significant{
      {DType::bf16, 16}, {DType::f16, 19}, {DType::e4m3, 12}, {DType::e5m2, 11}};
  int bits = isSmall ? llvm::bit_width<uint32_t>(highest - lowest + bool(where))
             : !isWide && significant.contains(narrow) ? significant.at(narrow)
                                                       : 32;
  bool hasMaskWord = where && !isSmall && !isReal;
  Keys keys{length, SmallVector<int>(1 + (isWide && !isSmall), bits)};
  if (hasMaskWord)
    keys.bits.insert(keys.bits.begin(), 1);
  keys.at = [=, this, highest = highest](ValueRange row, Value position, int word) {
    Value isIncluded = termAt(b, where, row, position), key;
    if (hasMaskWord && word == 0)
      return b.oneIf(b.apply(Not, isIncluded));
    if (isSmall) {
      key =
          b.sub(b.size(highest), b.convert(termAt(b, narrowest(term), row, position), DType::i32));
    } else {
      key = ordinalOf(b, termAt(b, term, row, position));
      bool isLow = word > hasMaskWord;
      if (Value half = b.constant(int64_t(32), DType::i64); isWide)
        key = b.convert(b.apply(ShiftRight, {isLow ? b.apply(ShiftLeft, {key, half}) : key, half}),
                        DType::i32, /*isExact=*/true);
      key = b.apply(Xor, {key, b.size(isLow ? -1 : std::numeric_limits<int32_t>::max())});
      if (bits < 32)
        key =
            b.apply(And, {b.apply(ShiftRight, {key, b.size(32 - bits)}), b.size((1 << bits) - 1)});
    }
    return where ? b.select(isIncluded, key, b.size(-1)) : key;
  };
  return keys;
}

SmallVector<Value> RankPlanner::rowOf(ReadOp read) {
  SmallVector<Value> row(read.getSubscripts());
  row.erase(row.begin() + dimension);
  return row;
}

/// Whether the reduction's result is its term at the point where the test holds, and if it holds
/// nowhere, its term at the first point. That is so under `where`, and for the key of an `argmax`.
static bool picksOneTerm(ApplyOp test, ReduceOp loop) {
  auto accumulator = *loop.getOps<AccumulateOp>().begin();
  auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
  if (mask.getWhere())
    return conjunctsOf(mask.getWhere()).contains(test);
  ApplyOp key = matchApply(mask.getValue(), Or);
  ApplyOp high = key ? matchApply(key.getInputs()[0], ShiftLeft) : nullptr;
  ApplyOp low = key ? matchApply(narrowest(key.getInputs()[1]), Sub) : nullptr;
  return accumulator.getCombiner() == Combiner::Max && high && low && dtypeOf(key) == DType::i64 &&
         narrowest(high.getInputs()[0]) == test && isConstant(high.getInputs()[1], 32) &&
         isConstant(low.getInputs()[0], std::numeric_limits<int32_t>::max()) &&
         low.getInputs()[1] == loop.getIndices().front();
}

std::optional<Question> RankPlanner::matchQuestion(ReadOp read, mlir::OpOperand &use) {
  auto test = dyn_cast<ApplyOp>(use.getOwner());
  Value position = read.getSubscripts()[dimension];
  if (!test || !llvm::is_contained({Less, LessEqual, Equal}, test.getFunction()) ||
      !isa<BlockArgument>(position) || extentOf(position) != length || read.getGuarded() ||
      !isa<KernelOp>(read->getParentOfType<EquationOp>()->getParentOp()))
    return std::nullopt;
  Question question{read, test, test.getInputs()[1 - use.getOperandNumber()],
                    use.getOperandNumber() == 0};
  Dependence dependence;
  auto readsRank = [&](Operation *op) { return llvm::is_contained(op->getOperands(), tensor); };
  SmallVector<Value> others = rowOf(read);
  others.push_back(question.bound);
  if (dependence.of(others).contains(position) ||
      llvm::any_of(coneOf(others, read->getParentOfType<EquationOp>()), readsRank))
    return std::nullopt;
  if (test.getFunction() != Equal)
    return question;
  // All excluded terms have the rank `length`.
  question.picking = dyn_cast<ReduceOp>(position.getParentBlock()->getParentOp());
  bool picks = question.picking && question.picking.getIndices().size() == 1 &&
               picksOneTerm(test, question.picking) &&
               llvm::count_if(collect<Operation *>(question.picking), readsRank) == 1 &&
               read->hasOneUse() && use.get().hasOneUse() &&
               (!rank.getWhere() || facts.holds(atMost(question.reach(), length)));
  return picks ? std::optional(question) : std::nullopt;
}

/// Returns whether they are all that is asked.
bool RankPlanner::findQuestions() {
  bool isAll = declarationOf(tensor).getRole() == Role::Temporary;
  for (Operation *user : tensor.getUsers()) {
    auto read = dyn_cast<ReadOp>(user);
    for (SmallVector<Value> values(read ? 1 : 0, read ? read.getResult() : Value());
         !values.empty();)
      for (mlir::OpOperand &use : values.pop_back_val().getUses()) {
        auto widening = dyn_cast<CastOp>(use.getOwner());
        if (widening && dtypeOf(widening) == DType::i64)
          values.push_back(widening);
        else if (std::optional<Question> question =
                     facts.holds(less(0, length)) ? matchQuestion(read, use) : std::nullopt)
          questions.push_back(*question);
        else
          isAll = false;
      }
  }
  return isAll;
}

bool RankPlanner::isAboutWholeRow(const Question &question) {
  SmallVector<Value> row = rowOf(question.read);
  ValueSet indices(llvm::from_range, row);
  return indices.size() == row.size() && llvm::all_of(row, llvm::IsaPred<BlockArgument>) &&
         llvm::all_of(Dependence().of(ValueRange(question.bound)),
                      [&](Value index) { return indices.contains(index); }) &&
         llvm::all_of(llvm::zip(row, rows), [](auto pair) {
           return extentOf(std::get<0>(pair)) == extentOf(std::get<1>(pair));
         });
}

/// An inequality is `rank < count`, or its negation.
Value RankPlanner::countBelow(Builder &at, const Question &question, Value bound) {
  bool includesBound = (ApplyOp(question.test).getFunction() == LessEqual) == question.isRankFirst;
  Value count = at.min(at.convert(bound, DType::i64), at.size(length + 1, DType::i64));
  return includesBound ? at.add(count, at.size(1, DType::i64)) : count;
}

Value RankPlanner::placeFor(Builder &at, const Question &question, Value bound) {
  Value zero = at.size(0, DType::i64), one = at.size(1, DType::i64);
  Value place = question.picking ? at.max(at.convert(bound, DType::i64), zero)
                                 : at.sub(at.max(countBelow(at, question, bound), one), one);
  return at.convert(at.min(place, at.size(length - 1, DType::i64)), DType::i32, /*isExact=*/true);
}

/// The rank's term without its sign or complement, which keeps all that it holds.
static Value withoutReversal(Value term) {
  ApplyOp reversal = matchApply(term, isFloat(dtypeOf(term)) ? Neg : Not);
  return reversal ? reversal.getInputs()[0] : term;
}

/// Where a reduction picks the very element that is ranked, of 32 bits: its read of that.
ReadOp RankPlanner::findOwnTerm(const Question &question) {
  auto source = withoutReversal(rank.getTerm()).getDefiningOp<ReadOp>();
  if (!question.picking || !source || storageBits(dtypeOf(source)) != 32 || rank.getWhere() ||
      source.getGuarded() || !llvm::equal(source.getSubscripts(), equation.getIndices()))
    return nullptr;
  for (ReadOp read : collect<ReadOp>(question.picking))
    if (read.getTensor() == source.getTensor() &&
        llvm::equal(read.getSubscripts(), ReadOp(question.read).getSubscripts()))
      return read;
  return nullptr;
}

/// Undoes a key, which saves a gather from all over a long row. Zeros and NaNs share their keys, so
/// those are still read.
Value RankPlanner::termFrom(Builder &at, Value key, ReadOp read, ValueRange row, Value element) {
  Value highest = at.size(std::numeric_limits<int32_t>::max());
  Value ordinal = at.apply(Xor, {key, highest});
  bool isReversed = withoutReversal(rank.getTerm()) != rank.getTerm();
  if (!isFloat(dtypeOf(read)))
    return isReversed ? at.apply(Not, ordinal) : ordinal;
  Value bits = at.select(at.less(ordinal, at.size(0)), key, ordinal);
  Value value = at.apply(FromBits, bits);
  Value isShared =
      at.apply(Or, {at.apply(Equal, {ordinal, at.size(0)}), at.apply(Equal, {ordinal, highest})});
  SmallVector<Value> subscripts(row);
  subscripts.insert(subscripts.begin() + dimension, at.select(isShared, element, at.size(-1)));
  return at.select(
      isShared, ReadOp::create(at, read.getType(), read.getTensor(), subscripts, /*guarded=*/true),
      isReversed ? at.apply(Neg, value) : value);
}

void RankPlanner::answer(Question question,
                         function_ref<Value(Builder &, ValueRange, Value)> elementAt) {
  auto reader = question.read->getParentOfType<EquationOp>();
  SmallVector<Value> row = rowOf(question.read);
  Builder at(question.picking ? question.picking.getOperation() : question.test);
  bool isInRow =
      question.picking && question.index() && facts.holds(atMost(question.reach(), length));
  Value place = isInRow ? question.index() : placeFor(at, question, question.bound);
  Value element = elementAt(at, row, place);
  if (ReduceOp loop = question.picking) {
    Value exists =
        at.both(isInRow ? at.constant(1.0, DType::boolean) : at.isInRange(question.bound, length),
                termAt(at, rank.getWhere(), row, element));
    IRMapping mapping;
    mapping.map(loop.getIndices().front(), at.select(exists, element, at.size(0)));
    mapping.map(question.test.getResult(), exists);
    if (ReadOp own = sortedKeys && isInRow ? findOwnTerm(question) : nullptr) {
      SmallVector<Value> subscripts(row);
      subscripts.push_back(place);
      Value key = ReadOp::create(at, at.getI32Type(), sortedKeys, subscripts);
      mapping.map(own.getResult(), termFrom(at, key, own, row, element));
    }
    MaskOp mask = *loop.getOps<MaskOp>().begin();
    Value term = rebuild(at, mask.getValue(), loop, mapping);
    if (Value where = mask.getWhere())
      term = at.select(rebuild(at, where, loop, mapping), term,
                       rebuild(at, mask.getNeutral(), loop, mapping));
    loop.getResult(0).replaceAllUsesWith(term);
    return loop.erase();
  }
  Value position = question.read.getSubscripts()[dimension],
        count = countBelow(at, question, question.bound);
  auto valueAt = [&](Value part, Value j) { return termAt(at, part, row, j); };
  Value isLater = precedes(at, valueAt(rank.getTerm(), element), element,
                           valueAt(rank.getTerm(), position), position);
  isLater = at.both(isLater, valueAt(rank.getWhere(), element));
  Value isBelow = at.both(at.less(at.size(0, DType::i64), count), at.apply(Not, isLater));
  if (rank.getWhere())
    isBelow = at.select(valueAt(rank.getWhere(), position), isBelow,
                        at.less(at.size(length, DType::i64), count));
  question.test.replaceAllUsesWith(question.isRankFirst ? isBelow : at.apply(Not, isBelow));
  addCovered(reader, coveredBy(equation));
}

void RankPlanner::run() {
  constexpr int mostSelections = 2;
  tensor = skipSoleCopy(tensor);
  bool isAll = findQuestions();
  // A count can be fused with its readers, but one that picks a term would then search for it.
  auto picks = [](const Question &question) { return question.picking != nullptr; };
  if (!(isAll && llvm::any_of(questions, picks)) &&
      facts.holds(atMost(length, SortMapping::longestCounted))) {
    soleWriteOf(equation).getTensorMutable().set(tensor);
    return countRank(rank);
  }
  Keys keys = findKeys();
  Sorter sorter(b, llvm::map_to_vector(rows, Builder::specOf), facts);
  plan::Expr count = questions.empty() ? 0 : questions.front().reach();
  llvm::SetVector<Operation *> readers;
  for (const Question &question : questions) {
    count = max(count, question.reach());
    readers.insert(question.read->getParentOfType<EquationOp>());
  }
  count = facts.holds(atMost(count, length)) ? count : length;
  bool areFew = isAll && sorter.areFew(keys, count);

  auto isWhole = [&](const Question &question) { return isAboutWholeRow(question); };
  if (isAll && !areFew && !sorter.fitsBlock(keys) && questions.size() <= mostSelections &&
      llvm::all_of(questions, isWhole)) {
    for (Question question : questions) {
      auto reader = question.read->getParentOfType<EquationOp>();
      b.goBefore(reader);
      Value element = sorter.select(keys, [&](ValueRange row) {
        IRMapping mapping;
        mapping.map(rowOf(question.read), row);
        return placeFor(b, question, rebuild(b, question.bound, reader, mapping));
      });
      answer(question, [&](Builder &at, ValueRange row, Value) {
        return ReadOp::create(at, at.getI32Type(), element, row);
      });
    }
  } else {
    Value order =
        questions.empty() ? nullptr : b.declare("order", sorter.rowsAnd({{"place", count}}));
    if (!areFew && !sorter.fitsBlock(keys) &&
        llvm::any_of(questions, [&](const Question &each) { return findOwnTerm(each); }))
      sortedKeys = b.declare("keys", sorter.rowsAnd({{"place", count}}));
    auto finish = [&](ValueRange row, Value place, Value origin, Value key) {
      if (sortedKeys)
        sorter.write(key, sortedKeys, row, place);
      if (order)
        sorter.write(origin, order, row, place);
      if (isAll)
        return;
      SmallVector<Value> subscripts(row);
      subscripts.insert(subscripts.begin() + dimension, origin);
      Value where = termAt(b, rank.getWhere(), row, origin);
      WriteOp::create(b, where ? b.select(where, place, b.size(length)) : place, tensor,
                      subscripts);
    };
    if (areFew && order)
      sorter.sortFirst(keys, count, finish);
    else if (order || !isAll)
      sorter.sort(keys, finish);
    for (const Question &question : questions)
      answer(question, [&](Builder &at, ValueRange row, Value place) {
        SmallVector<Value> subscripts(row);
        subscripts.push_back(place);
        return ReadOp::create(at, at.getI32Type(), order, subscripts,
                              /*guarded=*/!llvm::all_of(subscripts, llvm::IsaPred<BlockArgument>));
      });
  }
  llvm::for_each(readers, simplify);
  equation.erase();
}

void planRanks(KernelOp kernel, Context &context) {
  for (RankOp rank : collect<RankOp>(kernel))
    RankPlanner(rank, context.facts).run();
}

} // namespace heddle::compiler
