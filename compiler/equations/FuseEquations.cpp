// Cuts the program into launches. From the outputs backwards, each equation is either inlined into
// the launches that read it, or stored, which makes it a launch itself.
//
// Work with no reduction behind it is inlined unless that multiplies the code. Other work is
// inlined only if no point of it would be computed twice. A launch's index that the work does not
// vary with would do just that, unless a block holds the index whole: the row of a softmax, or the
// columns of a chained product.

#include "compiler/Passes.h"
#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Windows.h"
#include "compiler/equations/Inlining.h"
#include "compiler/equations/Planner.h"
#include "compiler/forms/Orientation.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

/// Only a 16-bit operand can come straight from another product's registers.
static bool canBeChained(AccumulateOp product) {
  return llvm::any_of(product.getTerms(),
                      [](Value term) { return storageBits(dtypeOf(term)) == 16; });
}

Traits Planner::findTraits(EquationOp equation) {
  Traits found{hasLoop(equation), !productsIn(equation).empty()};
  found.isProductSized = found.hasProduct;
  double points = estimatePoints(equation.getIndices(), facts), largestInput = 0;
  for (ReadOp read : collect<ReadOp>(equation)) {
    Traits input = traits.lookup(read.getTensor());
    double elements = estimateElements(read.getTensor().getType(), facts);
    found.hasReduction |= input.hasReduction;
    found.hasProduct |= input.hasProduct;
    found.followsProduct |= input.hasProduct;
    found.isProductSized |= input.isProductSized && !hasLoop(equation) && elements == points;
    if (!input.expands)
      largestInput = std::max(largestInput, elements);
  }
  found.expands = points > 8 * largestInput;
  return found;
}

bool Planner::isSmall(EquationOp equation, const Reads &reads) {
  constexpr size_t mostOperations = 600, mostReads = 32;
  auto isTemporary = [](ReadOp read) {
    return declarationOf(read.getTensor()).getRole() != Role::Input;
  };
  return reads.size() == 1 ||
         (reads.size() * equation.getBody()->getOperations().size() <= mostOperations &&
          reads.size() * llvm::count_if(equation.getOps<ReadOp>(), isTemporary) <= mostReads);
}

/// The launch's indices along which inlining would repeat work; nothing if it would repeat within
/// a reduction, or through subscripts that overlap.
std::optional<ValueSet> Planner::findRepeats(EquationOp equation, ReadOp read,
                                             Dependence &dependence) {
  const ValueSet &used = dependence.of(read);
  if (estimatePoints(used.getArrayRef(), facts) >
      1.5 * estimatePoints(equation.getIndices(), facts))
    return std::nullopt;
  ValueSet repeats;
  for (Operation *scope = read->getParentOp(); !isa<KernelOp>(scope); scope = scope->getParentOp())
    for (Value index : scope->getRegion(0).getArguments())
      if (!used.contains(index)) {
        if (isa<ReduceOp>(scope))
          return std::nullopt;
        repeats.insert(index);
      }
  return repeats;
}

bool Planner::areColumns(const ValueSet &indices) {
  constexpr double widestProduct = 256;
  return indices.size() == 1 && estimatePoints(indices.front(), facts) <= widestProduct;
}

bool Planner::canHold(EquationOp launch, const ValueSet &indices, EquationOp producer) {
  constexpr double rowOfOneCluster = 1 << 17, blocksPerRow = 8, rowsOfLine = 32;
  if (indices.empty())
    return true;
  const ValueSet &already = held[launch];
  if (!already.empty() &&
      (already.size() != indices.size() || !llvm::set_is_subset(indices, already)))
    return false;
  double row = estimatePoints(indices.getArrayRef(), facts);
  bool followsProduct = traits[soleWriteOf(producer).getTensor()].hasProduct;

  if (SmallVector<AccumulateOp> products = productsIn(launch); !products.empty())
    return followsProduct && areColumns(indices) && llvm::all_of(products, canBeChained);
  // A row of its own must not keep the launch from taking in a product.
  auto isProductSized = [&](ReadOp read) { return traits.lookup(read.getTensor()).isProductSized; };
  if (!productsIn(producer).empty() ||
      (!followsProduct && llvm::any_of(collect<ReadOp>(launch), isProductSized)))
    return false;
  double rows = estimatePoints(launch.getIndices(), facts) / row;
  for (auto loop : producer.getOps<ReduceOp>())
    row = std::max(row, estimatePoints(loop.getIndices(), facts));
  // Rows that lie side by side in memory must be taken together.
  if (Value densest = densestFirst(launch, facts).front(); !indices.contains(densest)) {
    double together = std::clamp(estimatePoints(densest, facts), 1.0, rowsOfLine);
    row *= together, rows /= together;
  }
  return row <= rowOfOneCluster || !(rows * blocksPerRow < context.target.smCount);
}

/// Whether a product can join the reductions that a launch has already. Only a chained one can,
/// if they run over the same terms and its columns are what they hold.
bool Planner::canLead(EquationOp equation, EquationOp launch) {
  auto others = llvm::filter_to_vector(launch.getOps<ReduceOp>(),
                                       [](ReduceOp loop) { return productsIn(loop).empty(); });
  if (others.empty() && held[launch].empty())
    return true;
  auto isAlike = [&](ReduceOp other) {
    return llvm::all_of(equation.getOps<ReduceOp>(),
                        [&](ReduceOp own) { return own.getExtents() == other.getExtents(); });
  };
  return traits[soleWriteOf(equation).getTensor()].followsProduct && areColumns(held[launch]) &&
         llvm::all_of(others, isAlike) && llvm::all_of(productsIn(equation), canBeChained);
}

bool Planner::keepsProductForm(EquationOp equation, EquationOp launch) {
  auto trial = cast<EquationOp>(Builder(launch).clone(*launch));
  for (ReadOp read : collect<ReadOp>(trial))
    if (read.getTensor() == soleWriteOf(equation).getTensor())
      inlineAt(equation, read);
  simplify(trial);
  bool keeps = !findOrientations(trial, facts).empty() || !findSlides(trial, facts).empty() ||
               isBatchOfTinyProducts(trial, facts);
  trial.erase();
  return keeps;
}

bool Planner::fits(EquationOp equation, EquationOp launch, const Reads &reads) {
  constexpr double shortLoop = 16;
  Traits own = traits[soleWriteOf(equation).getTensor()];
  Dependence dependence;
  ValueSet repeated;
  size_t inLoops = 0;
  double pointsRead = 0;
  for (ReadOp read : reads) {
    std::optional<ValueSet> repeats = findRepeats(equation, read, dependence);
    if (!repeats || !canHold(launch, *repeats, equation) ||
        (read.getGuarded() && hasLoop(equation)))
      return false;
    repeated.insert_range(*repeats);
    inLoops += isa<ReduceOp>(read->getParentOp());
    pointsRead += estimatePoints(dependence.of(read).getArrayRef(), facts);
  }
  bool isProduct = !productsIn(equation).empty(), launchHasProduct = !productsIn(launch).empty();
  bool isNarrow = storageBits(dtypeOf(soleWriteOf(equation).getValue())) < 32;
  if (isProduct || (own.isProductSized && isNarrow)) {
    // A product is either the whole launch's, or each step's of the reductions that read it.
    bool isStepwise = inLoops == reads.size();
    bool isReadTwice =
        reads.size() > 1 && (inLoops || pointsRead > estimatePoints(equation.getIndices(), facts));
    if (isStepwise ? isProduct && !launchHasProduct && !held[launch].empty()
                   : isReadTwice || !canLead(equation, launch))
      return false;
    if (isProduct && !keepsProductForm(equation, launch))
      return false;
  } else if (hasLoop(equation)) {
    // Inside another reduction, or beside a product, each thread would run the loop by itself.
    ReduceOp loop = *equation.getOps<ReduceOp>().begin();
    bool isShort = estimatePoints(loop.getIndices(), facts) <= shortLoop && !own.hasProduct;
    if (!isShort && (launchHasProduct ? inLoops || repeated.empty() : inLoops && !own.expands))
      return false;
    if (!inLoops &&
        llvm::count_if(reads, [&](ReadOp read) { return !dependence.of(read).empty(); }) > 1)
      return false;
  } else if (!isSmall(equation, reads)) {
    return false;
  }
  held[launch].insert_range(repeated);
  return true;
}

/// The first launch that reads a tensor can write it for the others, if it reads all of it.
void Planner::tryWriteFromReader(EquationOp equation, EquationOp launch, const Reads &reads) {
  const ReadOp *whole = llvm::find_if(reads, [&](ReadOp read) {
    return !read.getGuarded() &&
           ValueSet(llvm::from_range, read.getSubscripts()).size() == read.getSubscripts().size() &&
           llvm::all_of(llvm::zip(read.getSubscripts(), equation.getIndices()), [&](auto pair) {
             auto [subscript, index] = pair;
             return llvm::is_contained(launch.getIndices(), subscript) &&
                    extentOf(subscript) == extentOf(index);
           });
  });
  auto isNotEmpty = [&](Value index) {
    return llvm::is_contained(ReadOp(*whole).getSubscripts(), index) ||
           facts.holds(less(0, extentOf(index)));
  };
  if (whole == reads.end() || !llvm::all_of(launch.getIndices(), isNotEmpty) ||
      !fits(equation, launch, reads))
    return;
  Builder b = Builder::atEnd(launch.getBody());
  WriteOp::create(b, ReadOp(*whole), soleWriteOf(equation).getTensor(),
                  ReadOp(*whole).getSubscripts());
  for (ReadOp read : reads)
    inlineAt(equation, read);
  equation.erase();
}

/// A product would load the wide input of a quantised operand again for each tile of columns. Work
/// that was written inside the product stays there.
bool Planner::isCheaperStored(EquationOp equation, EquationOp launch, const Reads &reads) {
  constexpr double manyRepeats = 1024, manyPoints = 1 << 20;
  double points = estimatePoints(equation.getIndices(), facts);
  auto isWider = [&](ReadOp input) {
    return storageBits(dtypeOf(input)) > storageBits(dtypeOf(soleWriteOf(equation).getValue())) &&
           estimateElements(input.getTensor().getType(), facts) >= points;
  };
  auto isRepeated = [&](ReadOp read) {
    auto loop = dyn_cast<ReduceOp>(read->getParentOp());
    return loop && !productsIn(loop).empty() &&
           estimatePoints(launch.getIndices(), facts) * estimatePoints(loop.getIndices(), facts) >=
               manyRepeats * points;
  };
  TensorOp tensor = declarationOf(soleWriteOf(equation).getTensor());
  bool isQuantised = storageBits(dtypeOf(soleWriteOf(equation).getValue())) <= 8 &&
                     !tensor.getName().contains('.');
  return isQuantised && points >= manyPoints && llvm::any_of(equation.getOps<ReadOp>(), isWider) &&
         llvm::any_of(reads, isRepeated);
}

void Planner::decide(EquationOp equation) {
  Value tensor = soleWriteOf(equation).getTensor();
  if (llvm::any_of(tensor.getUsers(), isSettled) ||
      stored.contains(declarationOf(tensor).getNameAttr()))
    return;
  Traits own = traits[tensor];
  bool isOutput = declarationOf(tensor).getRole() == Role::Output;
  auto readers = findReaders(tensor);
  for (auto &[launch, reads] : readers)
    if (own.hasReduction || reads.size() > 1)
      simplify(launch);
  readers = findReaders(tensor);
  while (own.hasReduction && readers.size() > 1 &&
         tryMerge(readers[0].second.front(), readers[1].second.front()))
    readers = findReaders(tensor);

  bool isShared = readers.size() > 1 && !own.expands && !own.isProductSized;
  if (own.hasReduction && (isOutput || isShared)) {
    if (!readers.empty() && (isOutput || productsIn(readers[0].first).empty()))
      tryWriteFromReader(equation, readers[0].first, readers[0].second);
    return;
  }

  auto takesIt = [&](auto &reader) {
    return own.hasReduction ? fits(equation, reader.first, reader.second)
                            : isSmall(equation, reader.second) &&
                                  !isCheaperStored(equation, reader.first, reader.second);
  };
  if ((own.hasReduction && readers.size() > 1 && !own.expands) || !llvm::all_of(readers, takesIt))
    return;
  for (auto &[launch, reads] : readers)
    for (ReadOp read : reads)
      inlineAt(equation, read);
  if (!isOutput)
    equation.erase();
}

void Planner::run(KernelOp kernel) {
  auto equations = llvm::to_vector(kernel.getOps<EquationOp>());
  for (EquationOp equation : equations)
    traits[soleWriteOf(equation).getTensor()] = findTraits(equation);
  for (EquationOp equation : llvm::reverse(equations))
    decide(equation);
  for (auto launch : kernel.getOps<EquationOp>())
    simplify(launch);
  mergeNeighbours(kernel);
  for (auto tensor : llvm::make_early_inc_range(kernel.getOps<TensorOp>()))
    if (tensor->use_empty())
      tensor.erase();
}

/// Elementwise work is inlined before it is known whether the reduction behind it can follow. Where
/// that was stored after all, the work belongs in its launch: this gives the tensors of `original`
/// to store in its place, each the narrowest in a chain.
static Names findBetterCuts(KernelOp original, KernelOp planned, const Facts &facts) {
  Names kept, cuts;
  for (auto tensor : planned.getOps<TensorOp>())
    kept.insert(tensor.getNameAttr());
  auto bitsOf = [](TensorOp tensor) {
    return storageBits(dtypeOf(tensor.getType().getElementType()));
  };
  for (auto equation : original.getOps<EquationOp>()) {
    TensorOp first = declarationOf(soleWriteOf(equation).getTensor()), best = first;
    if (!hasLoop(equation) || first.getRole() != Role::Temporary ||
        !kept.contains(first.getNameAttr()))
      continue;
    for (TensorOp tensor = first;;) {
      auto readers = findReaders(tensor);
      if (readers.size() != 1 || hasLoop(readers[0].first))
        break;
      tensor = declarationOf(soleWriteOf(readers[0].first).getTensor());
      if (kept.contains(tensor.getNameAttr()) ||
          estimateElements(tensor.getType(), facts) != estimateElements(first.getType(), facts))
        break;
      if (bitsOf(tensor) < bitsOf(best) + !productsIn(equation).empty())
        best = tensor;
    }
    if (best != first)
      cuts.insert(best.getNameAttr());
  }
  return cuts;
}

void fuseEquations(KernelOp kernel, Context &context) {
  mlir::OwningOpRef<KernelOp> other = kernel.clone();
  Planner(context, {}).run(kernel);
  Names cuts = findBetterCuts(*other, kernel, context.facts);
  if (cuts.empty())
    return;
  Planner(context, cuts).run(*other);
  if (llvm::range_size(other->getOps<EquationOp>()) <=
      llvm::range_size(kernel.getOps<EquationOp>()))
    kernel->getRegion(0).takeBody((*other)->getRegion(0));
}

} // namespace heddle::compiler
