// From the outputs backwards, each equation is either inlined into the launches that read it, or
// stored, which makes it a launch itself.
//
// Work with no reduction behind it is inlined unless that multiplies the code. Other work is
// inlined only if no point of it would be computed twice. A launch's index that the work does not
// vary with would do just that, unless a block holds the index whole: the row of a softmax, or the
// columns of a back-to-back product.

#include "compiler/planning/Fuser.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Instructions.h"
#include "compiler/equations/Inlining.h"
#include "compiler/equations/Isolation.h"
#include "compiler/equations/Terms.h"
#include "compiler/mapping/Limits.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

constexpr StringRef tooLarge = "it is read in so many places that their code would grow too large";

static Traits findTraits(EquationOp equation, const TraitsByName &traits, const Facts &facts) {
  Traits found{hasLoop(equation), !productsIn(equation).empty()};
  found.isProductSized = found.hasProduct;
  double points = estimatePoints(equation.getIndices(), facts), largestInput = 0;
  Dependence dependence;
  for (ReadOp read : collect<ReadOp>(equation)) {
    Traits input = traits.lookup(nameOfTensor(read.getTensor()));
    double elements = estimateElements(read.getTensor().getType(), facts);
    found.instructions = std::max(found.instructions, input.hasReduction ? 0 : input.instructions);
    found.hasReduction |= input.hasReduction;
    found.hasProduct |= input.hasProduct;
    found.followsProduct |= input.hasProduct;
    found.expandsLittle |= input.expandsLittle;
    found.isProductSized |= input.isProductSized && !hasLoop(equation) && elements == points;
    if (!input.expands || !productsIn(equation).empty())
      largestInput =
          std::max(largestInput,
                   std::min(elements, estimatePoints(dependence.of(read).getArrayRef(), facts)));
  }
  equation.walk([&](Operation *op) { found.instructions += instructionsOf(op) + isa<ReadOp>(op); });
  // The tensor cores repeat a short sum in less time than memory takes to move its result.
  constexpr double shortSum = 256;
  bool isShort = llvm::any_of(productsIn(equation), [&](AccumulateOp product) {
    return storageBits(dtypeOf(product.getTerms()[0])) <= 16 &&
           estimatePoints(cast<ReduceOp>(product->getParentOp()).getIndices(), facts) <= shortSum;
  });
  found.expands = points > (isShort ? 1.5 : 8) * largestInput;
  found.expandsLittle = found.expands && (found.expandsLittle || points <= 8 * largestInput);
  return found;
}

TraitsByName findTraits(KernelOp kernel, const Facts &facts) {
  TraitsByName traits;
  for (auto equation : kernel.getOps<EquationOp>())
    traits[nameOfTensor(soleWriteOf(equation).getTensor())] = findTraits(equation, traits, facts);
  return traits;
}

bool Fuser::isSmall(EquationOp equation, const Reads &reads) {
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
std::optional<ValueSet> Fuser::findRepeats(EquationOp equation, ReadOp read,
                                           Dependence &dependence) {
  const ValueSet &used = dependence.of(read);
  if (estimatePoints(used.getArrayRef(), facts) >
      1.5 * estimatePoints(equation.getIndices(), facts))
    return std::nullopt;
  ValueSet repeats;
  for (Operation *scope = read->getParentOp(); !isa<KernelOp>(scope); scope = scope->getParentOp())
    for (Value index : scope->getRegion(0).getArguments())
      if (!used.contains(index) && extentOf(index) != 1) {
        if (isa<ReduceOp>(scope))
          return std::nullopt;
        repeats.insert(index);
      }
  return repeats;
}

Fuser::Obstacle Fuser::whyNotHeld(EquationOp launch, const ValueSet &indices, EquationOp producer) {
  constexpr Obstacle repeats = "its readers would compute each point many times";
  if (indices.empty())
    return {};
  const ValueSet &already = held[launch];
  if (!already.empty() &&
      (already.size() != indices.size() || !llvm::set_is_subset(indices, already)))
    return repeats;
  bool followsProduct = traitsOf(soleWriteOf(producer).getTensor()).hasProduct;
  LoopNest nest(launch, context);
  if (SmallVector<AccumulateOp> products = productsIn(launch); !products.empty())
    return followsProduct ? whyNotBackToBack(nest, products, indices) : repeats;
  // A row of its own must not keep the launch from taking in a product.
  auto isProductSized = [&](ReadOp read) { return traitsOf(read.getTensor()).isProductSized; };
  if (!productsIn(producer).empty() ||
      (!followsProduct && llvm::any_of(collect<ReadOp>(launch), isProductSized)))
    return repeats;
  double longestLoop = 0;
  for (auto loop : producer.getOps<ReduceOp>())
    longestLoop = std::max(longestLoop, nest.pointsOf(loop.getIndices()));
  return whyRowIsNotHeld(nest, indices, longestLoop);
}

/// Whether a product can join the reductions that a launch has already. Only the second of two
/// back to back can, if they run over the same terms and its columns are what they hold.
bool Fuser::canLead(EquationOp equation, EquationOp launch) {
  auto others = llvm::filter_to_vector(launch.getOps<ReduceOp>(),
                                       [](ReduceOp loop) { return productsIn(loop).empty(); });
  if (others.empty() && held[launch].empty())
    return true;
  auto isAlike = [&](ReduceOp other) {
    return llvm::all_of(equation.getOps<ReduceOp>(),
                        [&](ReduceOp own) { return own.getExtents() == other.getExtents(); });
  };
  return traitsOf(soleWriteOf(equation).getTensor()).followsProduct &&
         llvm::all_of(others, isAlike) &&
         whyNotBackToBack(LoopNest(launch, context), productsIn(equation), held[launch]).empty();
}

/// Tries it out. The indices are split first, as they will be later, since `a // 4` hides a
/// product.
Fuser::Obstacle Fuser::whyNoProduct(EquationOp equation, EquationOp launch) {
  Value tensor = soleWriteOf(equation).getTensor();
  auto trial = cast<EquationOp>(Builder(launch).clone(*launch));
  for (ReadOp read : collect<ReadOp>(trial))
    if (read.getTensor() == tensor)
      inlineAt(equation, read);
  simplify(trial);
  bool isProduct = LoopNest(trial, context).reusesOperands();
  if (!isProduct) {
    Context scratch{context.target, context.options, facts.afresh()};
    mlir::OwningOpRef<KernelOp> alone = isolate(trial);
    for (PassFunction pass : {narrowIntegers, splitIndices})
      pass(*alone, scratch);
    isProduct = LoopNest(*alone->getOps<EquationOp>().begin(), scratch).reusesOperands();
  }
  trial.erase();
  return isProduct ? Obstacle() : "its product and its reader have no rows in common";
}

Fuser::Obstacle Fuser::whyNotInlined(EquationOp equation, EquationOp launch, const Reads &reads) {
  constexpr double shortLoop = 16, manyUses = 1024;
  Traits own = traitsOf(soleWriteOf(equation).getTensor());
  Dependence dependence;
  ValueSet repeated;
  size_t inLoops = 0;
  double pointsRead = 0;
  for (ReadOp read : reads) {
    std::optional<ValueSet> repeats = findRepeats(equation, read, dependence);
    // As a vector is, for each row of the matrix that it multiplies.
    auto isUsedByMany = [&] {
      ValueSet users =
          llvm::set_intersection(*repeats, dependence.of(read->getParentOp()->getResults()));
      return estimatePoints(users.getArrayRef(), facts) >= manyUses;
    };
    if (!repeats || (read.getGuarded() && hasLoop(equation)) || isUsedByMany())
      return "a reduction, a window or a `??` reads it, which would compute its points again";
    if (Obstacle obstacle = whyNotHeld(launch, *repeats, equation); !obstacle.empty())
      return obstacle;
    repeated.insert_range(*repeats);
    inLoops += isa<ReduceOp>(read->getParentOp());
    pointsRead += estimatePoints(dependence.of(read).getArrayRef(), facts);
  }
  bool isProduct = !productsIn(equation).empty(), launchHasProduct = !productsIn(launch).empty();
  bool isNarrow = storageBits(dtypeOf(soleWriteOf(equation).getValue())) < 32;
  if (isProduct || (own.isProductSized && isNarrow)) {
    // A product is either the whole launch's, or each step's of the reductions that read it.
    bool isStepwise = inLoops == reads.size();
    auto isPlane = [&](ReadOp read) {
      Traits input = traitsOf(read.getTensor());
      return input.isProductSized && input.expands && launchHasProduct &&
             estimatePoints(dependence.of(read).getArrayRef(), facts) >
                 estimatePoints(equation.getIndices(), facts);
    };
    bool isReadTwice =
        reads.size() > 1 && (inLoops || pointsRead > estimatePoints(equation.getIndices(), facts));
    if (isStepwise ? isProduct && !launchHasProduct && !held[launch].empty() : isReadTwice)
      return "its reader needs each point twice, and a product is too dear to repeat";
    if (isStepwise && isProduct && llvm::any_of(collect<ReadOp>(equation), isPlane))
      return "it is better joined with the product before it, whose result is far larger";
    if (!isStepwise && !canLead(equation, launch))
      return "its reader has reductions of its own, over other terms";
    if (Obstacle obstacle = isProduct ? whyNoProduct(equation, launch) : ""; !obstacle.empty())
      return obstacle;
  } else if (hasLoop(equation)) {
    ReduceOp loop = *equation.getOps<ReduceOp>().begin();
    bool isShort = estimatePoints(loop.getIndices(), facts) <= shortLoop && !own.hasProduct;
    if (!isShort && (launchHasProduct ? inLoops || repeated.empty() : inLoops && !own.expands))
      return "inside another reduction, or beside a product, each thread would reduce by itself";
    if (!inLoops &&
        llvm::count_if(reads, [&](ReadOp read) { return !dependence.of(read).empty(); }) > 1)
      return "its reader needs it at several points";
  } else if (!isSmall(equation, reads)) {
    return tooLarge;
  }
  held[launch].insert_range(repeated);
  return {};
}

ReadOp findWholeRead(EquationOp equation, EquationOp launch, const Reads &reads, Facts &facts) {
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
  return whole != reads.end() && llvm::all_of(launch.getIndices(), isNotEmpty) ? *whole : nullptr;
}

/// The first launch that reads a tensor can write it for the others, if it reads all of it.
void Fuser::tryWriteFromReader(EquationOp equation, EquationOp launch, const Reads &reads) {
  ReadOp whole = findWholeRead(equation, launch, reads, facts);
  if (!whole || !whyNotInlined(equation, launch, reads).empty())
    return;
  Builder b = Builder::atEnd(launch.getBody());
  WriteOp::create(b, whole, soleWriteOf(equation).getTensor(), whole.getSubscripts());
  for (ReadOp read : reads)
    inlineAt(equation, read);
  equation.erase();
}

/// Whether several launches multiply a narrow tensor that takes work to make, and is no larger than
/// what it is made from. All but one operand of a product must be in memory anyway.
static bool isSharedOperand(EquationOp equation, const Facts &facts) {
  WriteOp write = soleWriteOf(equation);
  auto feedsProduct = [](ReadOp read) {
    return llvm::any_of(productsIn(read->getParentOp()), [&](AccumulateOp product) {
      return llvm::any_of(product.getTerms(), [&](Value term) {
        return narrowest(peelMasks(term, 0).value) == read.getResult();
      });
    });
  };
  auto isSource = [&](ReadOp read) {
    return estimateBytes(read.getTensor().getType(), facts) >=
           estimateBytes(write.getTensor().getType(), facts);
  };
  return storageBits(dtypeOf(write.getValue())) <= 16 &&
         !narrowest(write.getValue()).getDefiningOp<ReadOp>() &&
         llvm::any_of(equation.getOps<ReadOp>(), isSource) &&
         llvm::count_if(findReaders(write.getTensor()), [&](auto &reader) {
           return llvm::any_of(reader.second, feedsProduct);
         }) > 1;
}

/// Whether a reduction would repeat a table of sines many times. Each sine has a branch, which
/// keeps the loads around it from being under way together.
static bool repeatsSines(EquationOp equation, const Facts &facts) {
  constexpr double manyTimes = 8;
  auto isSine = [](ApplyOp op) {
    return op.getFunction() == Function::Sin || op.getFunction() == Function::Cos;
  };
  auto repeats = [&](auto &reader) {
    return hasLoop(reader.first) && productsIn(reader.first).empty() &&
           estimatePoints(reader.first.getIndices(), facts) >=
               manyTimes * estimatePoints(equation.getIndices(), facts);
  };
  return equation.getIndices().size() > 1 && llvm::any_of(equation.getOps<ApplyOp>(), isSine) &&
         llvm::any_of(findReaders(soleWriteOf(equation).getTensor()), repeats);
}

void Fuser::decide(EquationOp equation) {
  TensorOp tensor = declarationOf(soleWriteOf(equation).getTensor());
  StringAttr name = tensor.getNameAttr();
  if (llvm::any_of(tensor->getUsers(), isSettled))
    return tensor.setNote("a recurrence, a scatter or a sort uses it");
  if (isUpdate(equation) || equation.getCopy())
    return;
  if (decisions.stored.contains(name))
    return tensor.setNote("that is cheaper than computing it in its readers");
  bool isOutput = tensor.getRole() == Role::Output || decisions.exported.contains(name);
  Traits own = traits.lookup(name);
  auto readers = findReaders(tensor);
  for (auto &[launch, reads] : readers)
    if (own.hasReduction || reads.size() > 1)
      simplify(launch);
  readers = findReaders(tensor);
  if (!own.hasReduction && !decisions.recomputed.contains(name) && isSharedOperand(equation, facts))
    return tensor.setNote("several products read it");
  if (!own.hasReduction && repeatsSines(equation, facts))
    return tensor.setNote("a reduction would compute its sines many times");

  bool isCheap = !own.hasReduction || decisions.recomputed.contains(name);
  while (!isCheap && readers.size() > 1 &&
         tryMerge(readers[0].second.front(), readers[1].second.front()))
    readers = findReaders(tensor);

  auto store = [&](Obstacle reason) {
    tensor.setNote(reason);
    if (!isCheap && (isOutput ? !readers.empty()
                              : readers.size() > 1 && !own.isProductSized &&
                                    productsIn(readers[0].first).empty()))
      tryWriteFromReader(equation, readers[0].first, readers[0].second);
  };
  auto sumsAtOnce = [](auto &reader) {
    return !productsIn(reader.first).empty() && llvm::all_of(reader.second, [&](ReadOp read) {
      return read->getParentOp() != reader.first;
    });
  };
  bool isRepeatable = own.expands && !(own.expandsLittle && own.isProductSized &&
                                       !llvm::all_of(readers, sumsAtOnce));
  if (!isCheap && (isOutput || (readers.size() > 1 && !isRepeatable)))
    return store("several launches read it");

  for (auto &[launch, reads] : readers)
    if (Obstacle obstacle = !isCheap                   ? whyNotInlined(equation, launch, reads)
                            : isSmall(equation, reads) ? Obstacle()
                                                       : tooLarge;
        !obstacle.empty())
      return store(obstacle);
  for (auto &[launch, reads] : readers)
    for (ReadOp read : reads)
      inlineAt(equation, read);
  if (!isOutput)
    equation.erase();
}

void Fuser::run(KernelOp kernel) {
  auto equations = llvm::to_vector(kernel.getOps<EquationOp>());
  for (EquationOp equation : llvm::reverse(equations))
    decide(equation);
  for (auto launch : kernel.getOps<EquationOp>())
    simplify(launch);
  mergeNeighbours(kernel);
  for (auto launch : llvm::to_vector(kernel.getOps<EquationOp>()))
    tryAppend(launch);
}

} // namespace heddle::compiler
