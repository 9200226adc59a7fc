// A reduction whose condition equates an index of the result with data, as in
//
//     count[b] = sum[i where x[i] == b](1),
//
// need not visit every `i` for every `b`. It becomes a launch that fills the result with the
// neutral value, and a scatter that visits each `i` once and lets the data name `b`.
//
// Atomic sums of floats round in the order in which they land. Where that is not wanted, a first
// scatter finds each bin's largest term, and a second adds the terms as integers on that scale.

#include "compiler/analysis/Cycle.h"
#include "compiler/equations/Inlining.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;
using enum Function;

namespace {

/// A count from `offset` through indices of the result, the fastest first, as `y * W + x` is.
struct Position {
  SmallVector<Value> indices;
  plan::Expr offset, count = 1;
};

/// An index of the result equals `(data - offset) // stride`, modulo `period` if there is one.
struct Key {
  Value data;
  plan::Expr offset, stride;
  std::optional<plan::Expr> period;
};

class Scatterer {
public:
  Scatterer(EquationOp equation, ReduceOp loop, Context &context)
      : equation(equation), loop(loop), context(context), b(equation) {}
  void run();

private:
  /// Makes the value that is scattered from the term, given the subscripts of its bin.
  using Change = function_ref<Value(Value, ValueRange)>;

  std::optional<Position> matchPosition(Value side);
  bool tryKey(Value condition);
  Value buildKey(const Key &key, IRMapping &mapping);
  Value temporary(StringRef kind, DType type);
  Value read(Value tensor, ValueRange bin);
  void define(Value tensor, function_ref<Value(ValueRange)> body);
  void scatter(Combiner combiner, Value tensor, Change change);
  void sumAsIntegers(Value tensor, const plan::Expr &terms);

  EquationOp equation;
  ReduceOp loop;
  Context &context;
  Builder b;
  Dependence dependence;
  Value term;
  /// Each bin's scale in a sum of integers, which is computed once and stored.
  Value root;
  MapVector<Value, Key> keys;
  ValueSet conditions;
};

} // namespace

static std::optional<Position> positionOf(Value value) {
  std::optional<Linear> sum = linearOf(value);
  if (!sum || sum->slopes.empty())
    return std::nullopt;
  Position found{{}, sum->offset};
  while (!sum->slopes.empty()) {
    // An index of extent 1 has the same slope as the next, and must come first.
    auto rank = [&](auto &term) {
      return std::pair(term.second == found.count, extentOf(term.first) == 1);
    };
    auto *next =
        llvm::max_element(sum->slopes, [&](auto &a, auto &b) { return rank(a) < rank(b); });
    if (next->second != found.count)
      return std::nullopt;
    found.indices.push_back(next->first);
    found.count = found.count * extentOf(next->first);
    sum->slopes.erase(next);
  }
  return found;
}

/// A position in the result, which a comparison may have converted to the data's type.
std::optional<Position> Scatterer::matchPosition(Value side) {
  auto conversion = side.getDefiningOp<CastOp>();
  std::optional<Position> at = positionOf(conversion ? conversion.getInput() : side);
  if (!at || !llvm::all_of(at->indices, [&](Value index) {
        return llvm::is_contained(equation.getIndices(), index) && !keys.contains(index);
      }))
    return std::nullopt;
  DType type = dtypeOf(side);
  if (!conversion || type == DType::i64)
    return at;
  int64_t exact = type == DType::f32 ? 1 << 24 : std::numeric_limits<int32_t>::max();
  bool fits = llvm::is_contained({DType::i32, DType::f32, DType::f64}, type) &&
              context.facts.holds(
                  both(atMost(-exact, at->offset), atMost(at->offset + at->count - 1, exact)));
  return fits ? at : std::nullopt;
}

bool Scatterer::tryKey(Value condition) {
  ApplyOp comparison = matchApply(condition, Equal);
  for (int side = 0; comparison && side < 2; ++side) {
    Value data = comparison.getInputs()[side];
    auto isUsed = [&](Value index) { return dependence.uses(data, index); };
    // Digits that mix several indices bound no loop, and so are as good as data.
    auto isOpaque = [&](Operation *op) {
      auto apply = dyn_cast<ApplyOp>(op);
      return isa<ReadOp>(op) ||
             (apply &&
              llvm::is_contained({FloorDiv, Mod, Quotient, Remainder}, apply.getFunction()) &&
              !dependence.of(apply).empty() && llvm::count_if(loop.getIndices(), isUsed) > 1);
    };
    // An index with one value has been folded away.
    auto isWalked = [&](Value index) { return isUsed(index) || extentOf(index) == 1; };
    if (llvm::none_of(loop.getIndices(), isWalked) ||
        llvm::none_of(coneOf(data, equation), isOpaque))
      continue;
    auto isNeeded = [&](Value index) {
      return isUsed(index) || llvm::any_of(keys, [&](auto &other) {
               return dependence.uses(other.second.data, index);
             });
    };
    std::optional<Position> at = matchPosition(comparison.getInputs()[1 - side]);
    if (!at || llvm::any_of(at->indices, isNeeded))
      continue;
    plan::Expr stride = 1;
    for (Value index : at->indices) {
      Key &key = keys[index] = {data, at->offset, stride, std::nullopt};
      if (index != at->indices.back())
        key.period = extentOf(index);
      stride = stride * extentOf(index);
    }
    return true;
  }
  return false;
}

/// Conversions saturate, so a key that is outside the bins stays outside.
Value Scatterer::buildKey(const Key &key, IRMapping &mapping) {
  Value data = rebuild(b, key.data, equation, mapping), whole = data;
  auto adjust = [&](Function function, const plan::Expr &by) {
    whole = b.apply(function, {b.convert(whole, DType::i64), b.size(by, DType::i64)});
  };
  if (key.offset != 0)
    adjust(Sub, key.offset);
  if (key.stride != 1)
    adjust(FloorDiv, key.stride);
  if (key.period)
    adjust(Mod, *key.period);
  whole = b.convert(whole, DType::i32);
  if (!isFloat(dtypeOf(data)))
    return whole;
  return b.select(b.apply(Equal, {b.apply(Floor, data), data}), whole, b.size(-1));
}

Value Scatterer::temporary(StringRef kind, DType type) {
  return b.temporary(declarationOf(soleWriteOf(equation).getTensor()).getName() + "." + kind,
                     llvm::map_to_vector(equation.getIndices(), extentOf), b.typeOf(type));
}

Value Scatterer::read(Value tensor, ValueRange bin) {
  return ReadOp::create(b, tensorTypeOf(tensor).getElementType(), tensor, bin, /*guarded=*/true);
}

void Scatterer::define(Value tensor, function_ref<Value(ValueRange)> body) {
  b.setInsertionPoint(equation);
  EquationOp made = b.equation(llvm::map_to_vector(equation.getIndices(), Builder::specOf));
  WriteOp::create(b, body(made.getIndices()), tensor, made.getIndices());
}

void Scatterer::scatter(Combiner combiner, Value tensor, Change change) {
  DType type = dtypeOf(tensorTypeOf(tensor).getElementType());
  define(tensor, [&](ValueRange) { return b.constant(neutralOf(combiner, type), type); });

  b.setInsertionPoint(equation);
  auto op = ScatterOp::create(b, combiner);
  b.createBlock(&op.getRegion());
  SmallVector<Value> indices;
  llvm::copy_if(equation.getIndices(), std::back_inserter(indices),
                [&](Value index) { return !keys.contains(index); });
  llvm::append_range(indices, loop.getIndices());
  EquationOp made = b.equation(llvm::map_to_vector(indices, Builder::specOf));
  IRMapping mapping;
  mapping.map(indices, made.getIndices());
  for (auto &[index, key] : keys)
    mapping.map(index, buildKey(key, mapping));
  auto binOf = [&] {
    return llvm::map_to_vector(equation.getIndices(), [&](Value i) { return mapping.lookup(i); });
  };
  Value value = change(rebuild(b, term, equation, mapping), binOf()), passes;
  for (Value condition : conditions)
    passes = b.both(passes, rebuild(b, condition, equation, mapping));
  if (Value first = keys.front().first; passes)
    mapping.map(first, b.select(passes, mapping.lookup(first), b.size(-1)));
  WriteOp::create(b, value, tensor, binOf());
  simplify(made);
  inlineElementwise(op, /*except=*/root);
}

/// Each term keeps at least 29 bits below its bin's largest, or 60 in `f64`. In a bin whose largest
/// term is infinite, the two halves of the integer count the infinities of each sign instead.
void Scatterer::sumAsIntegers(Value tensor, const plan::Expr &terms) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr int64_t negativeUnit = int64_t(1) << 32;
  DType type = dtypeOf(term);
  auto real = [&](Value value) { return b.convert(value, DType::f64); };
  auto whole = [&](int64_t value) { return b.constant(value, DType::i64); };
  auto is = [&](Value x, double value) { return b.apply(Equal, {x, b.like(x, value)}); };
  auto room = [&] { return real(b.size(62 - bitWidth(terms))); };

  Value top = temporary("top", type);
  root = temporary("scale", DType::f64);
  scatter(Combiner::Max, top, [&](Value x, ValueRange) { return b.apply(Abs, x); });
  // The scale is a power of two that may be beyond `f64`, so its root is kept.
  define(root, [&](ValueRange bin) {
    Value largest = b.max(real(read(top, bin)),
                          b.constant(std::numeric_limits<double>::denorm_min(), DType::f64));
    Value bits = b.sub(room(), b.apply(Log2, largest));
    return b.apply(Exp2, b.apply(Floor, b.mul(bits, b.like(bits, 0.5))));
  });
  auto scaled = [&](Value x, ValueRange bin) {
    return b.mul(b.mul(real(x), read(root, bin)), read(root, bin));
  };
  Value high = temporary("high", DType::i64), low;
  scatter(Combiner::Sum, high, [&](Value x, ValueRange bin) {
    Value finite = b.convert(b.apply(Round, scaled(x, bin)), DType::i64);
    return b.select(is(x, infinity), whole(1),
                    b.select(is(x, -infinity), whole(negativeUnit), finite));
  });
  if (type == DType::f64)
    scatter(Combiner::Sum, low = temporary("low", DType::i64), [&](Value x, ValueRange bin) {
      Value rest = b.sub(scaled(x, bin), b.apply(Round, scaled(x, bin)));
      return b.convert(b.apply(Round, b.mul(rest, b.apply(Exp2, room()))), DType::i64);
    });

  define(tensor, [&](ValueRange bin) {
    Value count = read(high, bin), sum = real(count), scale = read(root, bin);
    if (low)
      sum = b.add(sum, b.apply(Div, {real(read(low, bin)), b.apply(Exp2, room())}));
    sum = b.apply(Div, {b.apply(Div, {sum, scale}), scale});
    auto infinite = [&](int64_t bits, double value) {
      return b.select(is(b.apply(And, {count, whole(bits)}), 0), b.like(sum, 0),
                      b.like(sum, value));
    };
    Value special = b.add(infinite(negativeUnit - 1, infinity), infinite(-negativeUnit, -infinity));
    return b.convert(b.select(is(scale, 0), special, sum), type);
  });
}

/// Changes the type of a temporary to `i32`, and widens it wherever it is read.
static void narrow(Value tensor) {
  auto shape = llvm::map_to_vector(tensorTypeOf(tensor).getShape(),
                                   [](SizeAttr each) { return each.getValue(); });
  Type type = Builder(tensor.getDefiningOp()).getI32Type();
  tensor.setType(TensorType::getPadded(shape, type));
  llvm::SetVector<Operation *> readers;
  for (Operation *user : tensor.getUsers())
    if (auto read = dyn_cast<ReadOp>(user)) {
      Builder b(read->getNextNode());
      read.getResult().setType(type);
      Value wide = b.convert(read, DType::i64);
      read.getResult().replaceAllUsesExcept(wide, wide.getDefiningOp());
      readers.insert(read->getParentOfType<EquationOp>());
    }
  llvm::for_each(readers, simplify);
}

void Scatterer::run() {
  auto accumulator = *loop.getOps<AccumulateOp>().begin();
  auto mask = accumulator.getTerms().front().getDefiningOp<MaskOp>();
  Combiner combiner = accumulator.getCombiner();
  if (!mask || combiner == Combiner::Prod)
    return;
  term = mask.getValue();
  for (Value condition : conjunctsOf(mask.getWhere()))
    if (!tryKey(condition))
      conditions.insert(condition);
  plan::Expr terms = 1;
  for (Value index : loop.getIndices())
    terms = terms * extentOf(index);
  bool needsIntegers =
      context.options.deterministic && combiner == Combiner::Sum && isFloat(dtypeOf(term));
  if (keys.empty() ||
      (needsIntegers && loop.getIndices().size() > 1 && !context.facts.fitsI32(0, terms)))
    return;

  // Counts are 64 bits wide in the language, but only 32 have an atomic sum in shared memory.
  Value tensor = soleWriteOf(equation).getTensor();
  if (combiner == Combiner::Sum && dtypeOf(term) == DType::i64 &&
      declarationOf(tensor).getRole() == Role::Temporary &&
      context.facts.holds(atMost(magnitudeOf(term) * terms, std::numeric_limits<int32_t>::max())))
    narrow(tensor);
  DType type = dtypeOf(tensorTypeOf(tensor).getElementType());
  tensor = skipSoleCopy(tensor);
  if (needsIntegers)
    sumAsIntegers(tensor, terms);
  else
    scatter(combiner, tensor, [&](Value x, ValueRange) { return b.convert(x, type); });
  equation.erase();
}

void findScatters(KernelOp kernel, Context &context) {
  auto reductions = llvm::filter_to_vector(collect<ReduceOp>(kernel), [&](ReduceOp loop) {
    auto equation = dyn_cast<EquationOp>(loop->getParentOp());
    return equation && equation->getParentOp() == kernel &&
           soleWriteOf(equation).getValue() == loop.getResult(0);
  });
  for (ReduceOp loop : reductions)
    Scatterer(cast<EquationOp>(loop->getParentOp()), loop, context).run();
}

} // namespace heddle::compiler
