// How the reads of a loop nest walk memory: as boxes, by pages, or where data says.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/LoopNest.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

std::optional<PageSplit> matchPageSplit(Value value, Function function) {
  ApplyOp op = matchApply(value, function);
  std::optional<plan::Expr> size = op ? sizeOf(op.getInputs().back()) : std::nullopt;
  if (!size || !isa<BlockArgument>(op.getInputs().front()))
    return std::nullopt;
  return PageSplit{op.getInputs().front(), *size};
}

std::optional<plan::Expr> LoopNest::findPage(ReadOp read, Value index) {
  auto loop = dyn_cast<ReduceOp>(index.getParentBlock()->getParentOp());
  std::optional<plan::Expr> size;
  SmallVector<Value> others;
  for (Value subscript : read.getSubscripts()) {
    std::optional<PageSplit> offset = matchPageSplit(subscript, Function::Remainder);
    if (!size && offset && offset->index == index)
      size = offset->size;
    else
      others.push_back(subscript);
  }
  if (!loop || !size || llvm::is_contained(others, index))
    return std::nullopt;
  auto isSettled = [&](Value value) {
    std::optional<PageSplit> number = matchPageSplit(value, Function::Quotient);
    return !dependence.uses(value, index) || (number && number->size == *size);
  };
  auto seesIndex = [&](Operation *op) { return llvm::is_contained(inputsOf(op), index); };
  return llvm::any_of(coneOf(others, loop, isSettled), seesIndex) ? std::nullopt : size;
}

int LoopNest::findPageStep(ReadOp read, Value index) {
  constexpr int shortest = 16, longest = 256;
  std::optional<plan::Expr> size = findPage(read, index);
  if (size && llvm::is_contained({8, 16}, storageBits(dtypeOf(read))) &&
      facts.holds(less(0, *size)))
    for (int step = longest; step >= shortest; step /= 2)
      if (facts.happensToDivide(step, *size))
        return step;
  return 0;
}

bool LoopNest::isGather(ReadOp read) {
  return llvm::any_of(coneOf(read.getSubscripts(), equation), llvm::IsaPred<ReadOp>);
}

std::optional<SmallVector<Value>> LoopNest::findBox(ReadOp read, const ValueSet &tiled,
                                                    Value repackedAlong) {
  constexpr int longestStep = 8;
  TensorType type = read.getTensor().getType();
  SmallVector<Value> indices;
  std::optional<int> contiguous;
  Value innermost;
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts())) {
    auto used =
        llvm::filter_to_vector(tiled, [&](Value i) { return dependence.uses(subscript, i); });
    if (used.empty())
      continue;
    std::optional<plan::Expr> slope = dependence.slope(subscript, used.front());
    if (used.size() == 1 && findPageStep(read, used.front())) {
      if (!matchPageSplit(subscript, Function::Remainder))
        continue;
      slope = 1;
    }
    int64_t step = slope ? slope->constant().value_or(0) : 0;
    if (used.size() > 1 || step < 1 || step > longestStep ||
        llvm::is_contained(indices, used.front()))
      return std::nullopt;
    indices.push_back(used.front());
    if (step == 1 && (repackedAlong ? used.front() == repackedAlong : type.getStride(d) == 1)) {
      contiguous = d;
      innermost = used.front();
    }
  }
  if (!contiguous || type.getRank() > 5 ||
      !isMultiple(read.getSubscripts()[*contiguous], 128 / storageBits(dtypeOf(read)), facts,
                  innermost) ||
      !(repackedAlong || suitsTensorMap(read.getTensor(), *contiguous, facts)))
    return std::nullopt;
  // The rest of a last byte is not known to be 0, and a box cannot leave it out.
  if (!repackedAlong && isPacked(dtypeOf(read)) && read.getGuarded())
    return std::nullopt;
  llvm::erase(indices, innermost);
  indices.push_back(innermost);
  return indices;
}

std::optional<SmallVector<Value>> LoopNest::findRows(ReadOp read, const ValueSet &tiled) {
  TensorType type = read.getTensor().getType();
  std::optional<int> contiguous = unitDimension(type);
  if (!contiguous || type.isEncoded() || read.getSubscripts().size() < 2)
    return std::nullopt;
  auto tiledIn = [&](ValueRange subscripts) {
    return llvm::set_intersection(dependence.of(subscripts), tiled);
  };
  SmallVector<Value> others(read.getSubscripts());
  Value along = others[*contiguous];
  others.erase(others.begin() + *contiguous);
  ValueSet rows = tiledIn(others), columns = tiledIn(along);
  if (rows.size() != 1 || columns.size() != 1 || rows == columns ||
      dependence.slope(along, columns[0]) != plan::Expr(1) ||
      llvm::any_of(coneOf(read.getSubscripts(), equation), llvm::IsaPred<ReduceOp, AccumulateOp>) ||
      !isMultiple(along, 128 / storageBits(dtypeOf(read)), facts, columns[0]) ||
      !areRowsAligned(read.getTensor(), *contiguous, 16, facts))
    return std::nullopt;
  return SmallVector{rows[0], columns[0]};
}

int LoopNest::findRepeat(ReadOp read, Value depth, Value along) {
  constexpr int mostRepeats = 32;
  ValueRange subscripts = read.getSubscripts();
  int last = static_cast<int>(subscripts.size()) - 1;
  auto varies = [&](Value subscript) {
    return dependence.uses(subscript, depth) || dependence.uses(subscript, along);
  };
  if (last < 1 || subscripts[last] != along || llvm::count_if(subscripts, varies) != 2 ||
      read.getTensor().getType().isEncoded())
    return 1;
  std::optional<PageSplit> split =
      matchPageSplit(*llvm::find_if(subscripts, varies), Function::Quotient);
  int64_t repeat = split && split->index == depth ? split->size.constant().value_or(1) : 1;
  return repeat <= mostRepeats && llvm::isPowerOf2_64(repeat) &&
                 suitsTensorMap(read.getTensor(), last, facts)
             ? repeat
             : 1;
}

bool canBeCleared(ReadOp read, AccumulateOp product, Value condition, Dependence &dependence) {
  // One tile may serve all steps of an index that the read lacks, and its zeros would stay.
  if (llvm::any_of(product->getBlock()->getArguments(), [&](Value index) {
        return dependence.uses(condition, index) && !dependence.uses(read, index);
      }))
    return false;
  Operation *value = read;
  while (value->hasOneUse() && isa<CastOp>(*value->user_begin()))
    value = *value->user_begin();
  auto isProduct = [](Operation *user) {
    return isa<AccumulateOp>(user) && cast<AccumulateOp>(user).isProduct();
  };
  return value->hasOneUse() && llvm::all_of(value->user_begin()->getUsers(), isProduct) &&
         !read.getTensor().getType().isEncoded() &&
         isa<EquationOp>(product->getParentOp()->getParentOp());
}

/// Whether a condition is the same for all rows and columns, and needs no reduction of its own.
static bool variesOnlyAlongSum(Value condition, const Product &product, Dependence &dependence) {
  auto isInBoth = [&](Value index) {
    return dependence.uses(product.a(), index) && dependence.uses(product.b(), index);
  };
  return llvm::all_of(dependence.of(condition), isInBoth) &&
         llvm::none_of(coneOf(condition, product.loop()), llvm::IsaPred<ReduceOp, AccumulateOp>);
}

/// Elsewhere the operands can change places, so that this one is widened in registers.
static bool isWidenedOnItsWay(Value value, EquationOp equation) {
  auto widening = value.getDefiningOp<CastOp>();
  auto read = widening ? widening.getInput().getDefiningOp<ReadOp>() : nullptr;
  auto isNested = [&](AccumulateOp op) { return op->getParentOp()->getParentOp() != equation; };
  return read && read->hasOneUse() && storageBits(dtypeOf(read)) == 8 &&
         storageBits(dtypeOf(value)) == 16 && dtypeOf(read) != DType::boolean &&
         productsIn(equation).size() > 1 && llvm::any_of(productsIn(equation), isNested);
}

ReadOp LoopNest::findPlainRead(const Product &product, Value term) {
  auto mask = term.getDefiningOp<MaskOp>();
  if (!mask || (term == product.a() && product.pieces() > 1))
    return nullptr;
  Value value = mask.getValue();
  // The tensor cores drop the low bits themselves.
  if (auto rounding = value.getDefiningOp<CastOp>();
      rounding && dtypeOf(value) == DType::tf32 && dtypeOf(rounding.getInput()) == DType::f32)
    value = rounding.getInput();
  if (term == product.b() && isWidenedOnItsWay(value, equation))
    value = value.getDefiningOp()->getOperand(0);
  auto read = value.getDefiningOp<ReadOp>();
  if (!read || (mask.getWhere() && !(canBeCleared(read, product.op, mask.getWhere(), dependence) &&
                                     variesOnlyAlongSum(mask.getWhere(), product, dependence))))
    return nullptr;
  plan::Expr extent = extentOf(product.depth);
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
    if (subscript == product.depth && read.getTensor().getType().getSize(d) == extent)
      return read;
  // Otherwise the tensor goes on past the sum. Only rows that are gathered can stop short of that.
  if (isGather(read) && !findPageStep(read, product.depth) &&
      !dependence.uses(read.getSubscripts().back(), product.depth) &&
      findRows(read, ValueSet(llvm::from_range,
                              std::array{product.depth, Value(read.getSubscripts().back())})))
    return read;
  if (std::optional<plan::Expr> page = findPage(read, product.depth))
    return facts.holds(equal(mod(extent, *page), 0)) ? read : nullptr;
  return extent.knownDivisor() * storageBits(dtypeOf(term)) % 1024 == 0 ? read : nullptr;
}

Value findOriginal(ReadOp read) {
  auto copy = read.getTensor().getDefiningOp<TensorOp>();
  TensorOp original = copy ? copy.findOriginal() : nullptr;
  return original ? original.getResult() : Value();
}

static bool canBeSparse(const Product &product, ReadOp read) {
  int bits = storageBits(dtypeOf(read));
  return (bits == 8 || bits == 16) && read.getSubscripts().back() == product.depth &&
         !AccumulateOp(product.op).getPacked();
}

std::optional<Operand> LoopNest::findOperand(const Product &product, bool isA,
                                             const ValueSet &tiled) {
  Value term = isA ? product.a() : product.b();
  if (ReadOp read = findPlainRead(product, term)) {
    std::optional<SmallVector<Value>> box = findBox(read, tiled);
    DType type = dtypeOf(term);
    bool isWidened = storageBits(type) > storageBits(dtypeOf(read));
    // Where many tiles would each gather the same rows, one copy costs less.
    constexpr double mostReuse = 4096;
    bool isGathered = !box &&
                      (isGather(read) || read.getSubscripts().size() > plan::maxTensorMapRank) &&
                      (productsIn(equation).size() > 1 ||
                       pointsOf(isA ? product.columns : tiled.front()) <= mostReuse);
    if (isGathered)
      box = findRows(read, tiled);
    // Tensor cores transpose only 16-bit operands; `f64` and the rest are read element by element.
    bool mayTranspose = storageBits(type) == 16 || type == DType::f64 || !usesTensorCores(type);
    if (!box || (box->back() != product.depth && !mayTranspose) ||
        (read.getTensor().getType().getSparse() && !(isA && canBeSparse(product, read))))
      return std::nullopt;
    return Operand{read, {{read, *box}}, isGathered, isWidened};
  }
  if (!isA || !usesTensorCores(product.type()))
    return std::nullopt;

  auto isResult = [](Value value) { return isa_and_present<ReduceOp>(value.getDefiningOp()); };
  auto cone = coneOf(term, product.loop(), isResult);
  bool followsProduct =
      llvm::any_of(coneOf(term, product.loop()), llvm::IsaPred<ReduceOp, AccumulateOp>);
  Operand operand;
  for (Operation *op : cone) {
    auto read = dyn_cast<ReadOp>(op);
    if (!read || followsProduct)
      continue;
    // What varies along both rows and depth is the bulk, unless it does so slowly, as scales do.
    bool isBulk = llvm::count_if(tiled, [&](Value i) { return dependence.uses(read, i); }) > 1 &&
                  estimateElements(read.getTensor().getType(), facts) * 8 >=
                      estimatePoints(dependence.of(read).getArrayRef(), facts);
    std::optional<SmallVector<Value>> box = findBox(read, tiled);
    if (box && box->size() > 1 && !read.getTensor().getType().getSparse() &&
        storageBits(dtypeOf(read)) > 1)
      operand.staged.emplace_back(read, *box);
    else if (dependence.uses(read, tiled.front()) &&
             findRepeat(read, product.depth, tiled.front()) > 1)
      operand.staged.emplace_back(read, SmallVector{product.depth, Value(tiled.front())});
    else if (isBulk)
      return std::nullopt;
  }
  return operand;
}

} // namespace heddle::compiler
