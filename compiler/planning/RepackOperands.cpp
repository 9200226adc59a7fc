// Gives each operand that a product cannot take as it is a launch of its own, which writes it to
// the workspace in a layout that it can: aligned, dense, and contiguous along the sum. Results
// and the weights of windows are likewise put in the order that suits their launch.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Copies.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

using Repack = std::pair<Product, Value>;

constexpr StringRef isUnreadable = "repacks an operand whose strides, alignment or subscripts the "
                                   "copy engine or the tensor cores cannot follow";

/// Copies the whole tensor, and reads the copy with the same subscripts. A convolution reads each
/// element many times, so this is far smaller than the operand.
static Value copyTensor(ReadOp read, Value contiguous, LoopNest &nest, bool isOptional) {
  constexpr int shortRowBits = 1024;
  Dependence &dependence = nest.dependence;
  TensorType type = read.getTensor().getType();
  auto order = llvm::to_vector(llvm::seq(type.getRank()));
  std::stable_partition(order.begin(), order.end(), [&](int d) {
    return !dependence.uses(read.getSubscripts()[d], contiguous);
  });
  auto specs =
      llvm::map_to_vector(order, [&](int d) { return Builder::IndexSpec{"i", type.getSize(d)}; });

  Builder b(read->getParentOfType<EquationOp>());
  Value copy = b.temporary(declarationOf(read.getTensor()).getName() + ".packed",
                           llvm::map_to_vector(specs, [](auto spec) { return spec.extent; }),
                           type.getElementType());
  if (isOptional)
    declarationOf(copy).setOriginalAttr(declarationOf(read.getTensor()).getNameAttr());
  // Short rows are written with their padding, since part of a sector costs more than all of it.
  Value target = copy;
  if (int bits = storageBits(dtypeOf(read));
      nest.facts.estimate(specs.back().extent) * bits < shortRowBits &&
      nest.facts.estimate(mod(specs.back().extent * bits, 128)) != 0) {
    specs.back().extent = roundUp(specs.back().extent, 128 / bits);
    target = viewAs(copy, TensorType::getPadded(
                              llvm::map_to_vector(specs, [](auto spec) { return spec.extent; }),
                              type.getElementType()));
  }
  EquationOp equation = b.equation(specs);
  SmallVector<Value> source(type.getRank());
  for (auto [d, index] : llvm::zip(order, equation.getIndices()))
    source[d] = index;
  WriteOp::create(b, ReadOp::create(b, read.getType(), read.getTensor(), source, target != copy),
                  target, equation.getIndices());
  markCopy(equation, isUnreadable, read.getLoc());
  collapseIndicesOf(equation, nest.facts);
  b = Builder(read);
  auto subscripts =
      llvm::map_to_vector(order, [&](int d) -> Value { return read.getSubscripts()[d]; });
  return ReadOp::create(b, read.getType(), copy, subscripts, read.getGuarded());
}

/// If all that is wrong with a read is its alignment, the index along its last dimension. A copy in
/// the same order is quicker than a transpose, and serves the other products of that tensor too.
static Value findMisaligned(ReadOp read, const Product &product, const ValueSet &tiled,
                            LoopNest &nest) {
  TensorType type = read.getTensor().getType();
  Value last = read.getSubscripts().back();
  bool isReadable = !type.isEncoded() && unitDimension(type) == type.getRank() - 1 &&
                    tiled.contains(last) &&
                    (last == product.depth || storageBits(dtypeOf(read)) == 16) &&
                    estimateElements(type, nest.facts) <=
                        2 * nest.pointsOf(nest.dependence.of(read).getArrayRef()) &&
                    nest.findBox(read, tiled, last);
  return isReadable ? last : nullptr;
}

/// Whether `cp.async` can read the tensor where it is.
static bool isAlmostAligned(ReadOp read, Facts &facts) {
  return read.getTensor().getDefiningOp<TensorOp>() &&
         declarationOf(read.getTensor()).getRole() != Role::Temporary &&
         asyncPieceBytes(read.getTensor(), read.getTensor().getType().getRank() - 1, facts);
}

static void repack(const Product &product, Value term, const ValueSet &tiled, LoopNest nest) {
  Dependence &dependence = nest.dependence;
  auto mask = term.getDefiningOp<MaskOp>();
  SmallVector<Value> indices(dependence.of(term).getArrayRef());
  std::stable_partition(indices.begin(), indices.end(),
                        [&](Value index) { return !tiled.contains(index); });
  std::stable_partition(indices.begin(), indices.end(),
                        [&](Value index) { return index != product.depth; });

  ReadOp read = nest.findPlainRead(product, term);
  std::string name = "operand";
  for (Operation *op : coneOf(term, product.loop()))
    if (auto source = dyn_cast<ReadOp>(op); source && name == "operand")
      name = declarationOf(source.getTensor()).getName().str() + ".packed";
  Builder b(mask);
  Value value = mask.getValue();
  bool isPlain = read && read == value.getDefiningOp() && !variesByStep(read);
  if (Value last = isPlain ? findMisaligned(read, product, tiled, nest) : nullptr) {
    value = copyTensor(read, last, nest, /*isOptional=*/isAlmostAligned(read, nest.facts));
  } else if (isPlain &&
             estimateElements(read.getTensor().getType(), nest.facts) < nest.pointsOf(indices) &&
             nest.findBox(read, tiled, product.depth)) {
    value = copyTensor(read, product.depth, nest, /*isOptional=*/false);
  } else {
    if (mask.getWhere())
      value = b.select(mask.getWhere(), value, mask.getNeutral());
    value = storeOperand(
        value, indices, name,
        read ? isUnreadable
             : "computes an operand that cannot be computed in the product's registers");
    mask.getWhereMutable().clear();
  }
  mask.getValueMutable().set(value);
}

/// Neighbouring threads take neighbouring outputs, so a window's weights should lie in that order.
/// They are few and read very often, so they are also widened once and for all.
static void repackWeights(LoopNest nest) {
  constexpr double leastUses = 1024;
  if (!nest.orientations().empty() || nest.slides().empty())
    return;
  EquationOp equation = nest.equation;
  Dependence &dependence = nest.dependence;
  SmallVector<Value> order = nest.densestFirst();
  for (ReadOp read : collect<ReadOp>(equation)) {
    SmallVector<Value> indices(dependence.of(read).getArrayRef());
    TensorType type = read.getTensor().getType();
    if (read->getParentOp() == equation || !llvm::is_contained(indices, order.front()) ||
        nest.pointsOf(indices) * leastUses > nest.pointsOf(order) ||
        !llvm::all_of(read.getSubscripts(), llvm::IsaPred<BlockArgument>) ||
        read.getSubscripts()[*densestDimension(type, nest.facts, [](int) { return true; })] ==
            order.front())
      continue;
    llvm::stable_sort(
        indices, [&](Value a, Value b) { return llvm::find(order, a) > llvm::find(order, b); });
    Builder b(read->getNextNode());
    auto uses = llvm::to_vector(llvm::make_pointer_range(read->getUses()));
    DType own = dtypeOf(read);
    Value copy =
        storeOperand(b.convert(read, holdsAll(DType::f32, own) && isFloat(own) ? DType::f32 : own),
                     indices, declarationOf(read.getTensor()).getName() + ".packed",
                     "repacks a window's weights in the order of its outputs");
    b.setInsertionPointAfterValue(copy);
    copy = b.convert(copy, own, /*isExact=*/true);
    for (mlir::OpOperand *use : uses)
      use->set(copy);
    // A product widens its terms itself, and would round them first.
    for (AccumulateOp product : productsIn(equation))
      for (mlir::OpOperand &term : product.getTermsMutable())
        if (auto mask = term.get().getDefiningOp<MaskOp>(); mask && mask.getValue() == copy) {
          b.setInsertionPoint(mask);
          term.set(b.mask(b.convert(copy, dtypeOf(product.getNow())), 0.0, mask.getWhere()));
        }
    dependence = {};
  }
}

/// A tile belongs to one product of a batch, so an output that is contiguous along the batch would
/// be written an element at a time. The products are stored as they come, and then transposed.
static void repackResult(LoopNest nest) {
  constexpr double shortBatch = 8;
  EquationOp equation = nest.equation;
  auto orientations = nest.orientations();
  auto writes = equation.getOps<WriteOp>();
  if (orientations.empty() || !orientations.front().columns || !llvm::hasSingleElement(writes))
    return;
  const Orientation &orientation = orientations.front();
  Dependence &dependence = nest.dependence;
  SmallVector<Value> order = nest.densestFirst();
  const Product &last = orientation.products.back();
  Value value = (*writes.begin()).getValue();
  if (numbersParts(order.front()) || !dependence.uses(last.a(), order.front()) ||
      !dependence.uses(last.b(), order.front()) || nest.pointsOf(order.front()) < shortBatch ||
      dependence.of(value).size() < order.size())
    return;
  // What the epilogue reads is likely to lie as the output does, and so belongs after the cut.
  auto isFull = [&](ReadOp read) { return dependence.of(read).size() == order.size(); };
  auto loops = equation.getOps<ReduceOp>();
  if (llvm::any_of(equation.getOps<ReadOp>(), isFull) && llvm::hasSingleElement(loops) &&
      (*loops.begin())->getNumResults() == 1)
    value = (*loops.begin())->getResult(0);

  std::ranges::reverse(order);
  std::stable_partition(order.begin(), order.end(), [&](Value index) {
    return index != orientation.rows && index != orientation.columns;
  });
  Value stored = outline(value, order, "products");
  addCovered(cast<EquationOp>(equation->getPrevNode()), coveredBy(equation));
  value.replaceAllUsesWith(stored);
  equation.setNote("transposes products whose output is contiguous along their batch");
  equation.setCopy(true);
  simplify(equation);
}

/// The operands that must be copied under an orientation; nothing if one of them cannot be.
static std::optional<SmallVector<Repack>> findRepacks(LoopNest &nest,
                                                      const Orientation &orientation) {
  SmallVector<Repack> repacks;
  for (const Product &product : orientation.products)
    for (bool isA : {true, false}) {
      Value term = isA ? product.a() : product.b();
      if (nest.findOperand(product, isA, orientation.tiledIndices()) ||
          llvm::is_contained(llvm::make_second_range(repacks), term))
        continue;
      // What follows a running value exists only inside its loop.
      if (llvm::any_of(coneOf(term, product.loop()), llvm::IsaPred<AccumulateOp>))
        return std::nullopt;
      repacks.emplace_back(product, term);
    }
  return repacks;
}

static void repackFor(Operation *work, int number, Context &context) {
  auto equation = cast<EquationOp>(work);
  LoopNest nest(equation, context);
  Orientation orientation = nest.orientations()[number];
  for (auto [product, term] : findRepacks(nest, orientation).value_or(SmallVector<Repack>()))
    repack(product, term, orientation.tiledIndices(), LoopNest(equation, context));
  simplify(equation);
}

/// The orientations that are possible, those that copy least first. Where another would copy the
/// same operands, or the first copies none, there is no choice.
static SmallVector<int> proposeOrientations(LoopNest nest) {
  std::multimap<double, std::pair<int, DenseSet<Value>>> byPoints;
  for (auto [number, orientation] : llvm::enumerate(nest.orientations()))
    if (std::optional<SmallVector<Repack>> repacks = findRepacks(nest, orientation)) {
      double points = 0;
      for (Value term : llvm::make_second_range(*repacks))
        points += 1 + nest.pointsOf(nest.dependence.of(term).getArrayRef());
      byPoints.insert(
          {points, {number, DenseSet<Value>(llvm::from_range, llvm::make_second_range(*repacks))}});
    }
  if (byPoints.empty() || byPoints.begin()->first == 0)
    return {};
  auto &[first, copied] = byPoints.begin()->second;
  auto &[last, others] = byPoints.rbegin()->second;
  return copied == others ? SmallVector{first} : SmallVector{first, last};
}

void repackOperands(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    repackResult(LoopNest(equation, context));
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>())) {
    repackWeights(LoopNest(equation, context));
    if (SmallVector<int> numbers = proposeOrientations(LoopNest(equation, context));
        !numbers.empty())
      repackFor(equation, context.estimator->choose(equation, repackOperands, numbers, repackFor),
                context);
  }
  for (auto equation : kernel.getOps<EquationOp>())
    simplify(equation);
}

} // namespace heddle::compiler
