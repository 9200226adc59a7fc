// A long reduction with few results would leave most of the GPU idle. It becomes two launches: one
// reduces each of several parts, and the next merges the parts in a fixed order. Every accumulator
// can be merged, a rescaled one by its own rule, so this gives split-K, split-KV and whole-tensor
// reductions alike.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Density.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Moves.h"
#include "compiler/planning/Passes.h"
#include "compiler/planning/WorkList.h"

namespace heddle::compiler {

using namespace expr;

namespace {

struct Split {
  int parts = 1;
  /// Parts start on multiples of this, which every step along the index must divide.
  int granule = 1;
  /// Which of the reduction's indices is cut.
  Value index;
  /// If the parts are dealt out by a work list: to which index, and how many slots are spare.
  /// `parts` is then the most that one request gets.
  Value requests;
  int spare = 0;
};

} // namespace

static Split cutLongest(ReduceOp loop, double wanted, const Facts &facts,
                        function_ref<int(Value)> granuleOf) {
  Split best;
  for (Value index : llvm::reverse(loop.getIndices()))
    if (int parts = std::min(wanted, estimatePoints(index, facts) / granuleOf(index));
        parts > best.parts)
      best = {parts, granuleOf(index), index};
  return best;
}

/// `eagerness` times as many parts as would fill the GPU, if the reduction is long enough for them.
static Split proposeSplit(EquationOp equation, ReduceOp loop, Context &context,
                          double eagerness = 1) {
  LoopNest nest(equation, context);
  const Facts &facts = context.facts;
  double outputs = estimatePoints(equation.getIndices(), facts), sms = context.target.smCount;
  Dependence &dependence = nest.dependence;
  if (outputs == 0 || !loop.getLimits().empty() || loop.getChunk() ||
      !loop.getOps<AcrossOp>().empty() || llvm::any_of(productsIn(loop), [](AccumulateOp op) {
        return op.getCombiner() != Combiner::Sum;
      }))
    return {};
  // Each block takes whole rows, and leaves a row of totals.
  if (!loop.getOps<WriteOp>().empty()) {
    constexpr int granule = 16;
    return cutLongest(loop, 4 * sms * eagerness, facts, [](Value) { return granule; });
  }

  auto orientations = nest.orientations();
  if (!orientations.empty()) {
    const Orientation &orientation = orientations.front();

    // The smallest tiles that are still efficient: a back-to-back product must keep its columns
    // whole, and a mainloop that feeds no product needs two warpgroups to hide its scalar work.
    double tiles = outputs, side = orientation.columns ? 64 : 128;
    for (Value index : {orientation.rows, orientation.columns})
      if (double extent = index ? estimatePoints(index, facts) : 0; index)
        tiles *= orientation.isBackToBack() && index == orientation.columns
                     ? 1 / extent
                     : std::ceil(extent / side) / extent;
    int shortestPart = orientation.mainloop                                  ? 512
                       : usesTensorCores(orientation.products.back().type()) ? 2048
                                                                             : 256;
    double terms = estimatePoints(loop.getIndices(), facts);
    if (ReduceOp inner = orientation.products.back().loop(); inner != loop && !orientation.mainloop)
      terms *= estimatePoints(inner.getIndices(), facts);
    // Computing an operand, or fetching it by pages, takes several blocks on each SM to keep memory
    // busy.
    bool isSlowToFeed = llvm::any_of(orientation.products, [&](const Product &product) {
      ReadOp other = nest.findPlainRead(product, product.b());
      return (other && nest.findPage(other, product.depth)) ||
             (!orientation.mainloop && (!other || !nest.findPlainRead(product, product.a())));
    });
    double wanted = std::min(sms * (isSlowToFeed ? 4 : 1) / tiles, terms / shortestPart);
    // Where data gives each result its length, one long sum must not be left to a few blocks. The
    // parts past a short one's end are empty. With many rows, their tiles already share it.
    constexpr double longestPart = 2048, mostParts = 16;
    auto isLength = [&](Value condition) {
      return readsData(condition) && dependence.uses(condition, orientation.mainloop) &&
             !dependence.uses(condition, orientation.rows);
    };
    if (orientation.isBackToBack() && nest.pointsOf(orientation.rows) <= 128 && eagerness > 0 &&
        llvm::any_of(conjunctsOf(collect<AccumulateOp>(loop).back().getWhere()), isLength)) {
      // Wide heads leave parts so large that there can be only one for each SM.
      bool isWide = nest.pointsOf(orientation.columns) > widestTile;
      double blocks = isWide ? sms : 5 * sms;
      Value requests = terms >= longestPart && (!isWide || 2 * tiles <= sms)
                           ? WorkList::findRequests(nest, orientation.mainloop)
                           : nullptr;
      if (requests && !orientation.tiledIndices().contains(requests)) {
        double count = nest.pointsOf(requests), slots = blocks * count / tiles;
        return {static_cast<int>(llvm::bit_ceil<unsigned>(std::clamp(slots / 4, mostParts, 128.0))),
                widestStep, orientation.mainloop, requests,
                static_cast<int>(std::max({slots - count, slots / 2, 1.0}))};
      }
      if (tiles <= 4 * sms && !isWide)
        wanted = std::max(wanted, std::min(terms / longestPart, mostParts));
    }
    return cutLongest(loop, wanted * eagerness, facts, [&](Value index) {
      return orientation.tiledIndices().contains(index) ? widestStep : 1;
    });
  }

  if (llvm::any_of(equation.getIndices(), [&](Value index) {
        return extentOf(index) != 1 && !dependence.of(loop.getResults()).contains(index);
      }))
    return {};
  // A block takes one result if the reduction is contiguous, and else a cache line of them.
  // A factor for each row says nothing about that.
  Value contiguous;
  auto reads = llvm::to_vector(collect<ReadOp>(loop));
  auto pointsOf = [&](ReadOp read) {
    return estimatePoints(dependence.of(read.getResult()).getArrayRef(), facts);
  };
  double most = 0;
  for (ReadOp read : reads)
    most = std::max(most, pointsOf(read));
  llvm::erase_if(reads, [&](ReadOp read) { return pointsOf(read) < most / 16; });
  for (ReadOp read : reads)
    if (std::optional<int> d =
            densestDimension(read.getTensor().getType(), facts, [](int) { return true; }))
      for (Value index : loop.getIndices())
        if (dependence.uses(read.getSubscripts()[*d], index))
          contiguous = index;
  double blocks = contiguous ? outputs : std::ceil(outputs / 128);
  if (blocks >= 2 * sms)
    return {};
  double wanted = std::min(8 * sms / blocks,
                           estimatePoints(loop.getIndices(), facts) / (contiguous ? 16384 : 256));
  bool isSpreadElsewhere = contiguous && estimatePoints(contiguous, facts) >= longRun;
  return cutLongest(loop, wanted * eagerness, facts, [&](Value index) {
    bool leavesEnough = !contiguous && estimatePoints(loop.getIndices(), facts) >=
                                           128 * estimatePoints(index, facts);
    return index == contiguous ? 8192 : isSpreadElsewhere || leavesEnough ? 1 : 256;
  });
}

static void split(EquationOp equation, ReduceOp loop, Split how) {
  Dependence dependence;
  SmallVector<Value> indices(loop.getIndices());
  std::stable_partition(indices.begin(), indices.end(), [&](Value i) { return i != how.index; });
  plan::Expr extent = extentOf(indices.back());
  plan::Expr chunk = max(ceilDiv(extent, how.parts * how.granule), 1) * how.granule;
  Builder::IndexSpec part{"part", extent.constant() ? ceilDiv(extent, chunk) : how.parts};

  std::optional<WorkList> list;
  SmallVector<Value> others(equation.getIndices());
  SmallVector<Builder::IndexSpec> specs{part};
  if (how.requests) {
    list.emplace(how.requests, how.index, how.spare, how.parts);
    llvm::erase(others, how.requests);
    specs = {{"slot", list->slots}};
    part.extent = how.parts;
    chunk =
        max(ceilDiv(extent * extentOf(how.requests), list->slots * how.granule), 1) * how.granule;
  }

  Builder b(equation);
  llvm::append_range(specs, llvm::map_range(others, Builder::specOf));
  EquationOp first = b.equation(specs);
  first.setNote("reduces parts, since the results alone are too few to fill the GPU");
  addCovered(first, coveredBy(equation));
  IRMapping mapping;
  mapping.map(others, first.getIndices().drop_front());
  WorkList::Work work{.part = first.getIndices().front()};
  if (list) {
    work = list->workOf(b, work.part);
    mapping.map(how.requests, work.request);
  }

  // Every accumulator is stored, since a rescaled sum needs the maximum that it follows.
  auto accumulators = llvm::to_vector(loop.getOps<AccumulateOp>());
  auto nows =
      llvm::map_to_vector(accumulators, [](AccumulateOp op) -> Value { return op.getNow(); });
  for (Value input : inputsOf(loop))
    rebuild(b, input, equation, mapping);
  ReduceOp partial =
      b.reduction(llvm::map_to_vector(indices, Builder::specOf), ValueRange(nows).getTypes());
  partial.getPartMutable().assign(work.part);
  if (list)
    partial.getPartsMutable().assign(work.parts);
  partial.setChunkAttr(SizeAttr::get(b.getContext(), chunk));
  mapping.map(indices, partial.getIndices());
  for (Operation &op : loop.getBody()->without_terminator())
    b.clone(op, mapping);
  // The indices may have changed places.
  anchorTo(partial);
  YieldOp::create(b, llvm::map_to_vector(nows, [&](Value now) { return mapping.lookup(now); }));

  b.setInsertionPoint(loop);
  ReduceOp merge = b.reduction(part, loop.getResultTypes());
  IRMapping merged;
  Value anchor = merge.getIndices().front();
  Value place = anchor, exists;
  if (list) {
    auto [firstSlot, count] = list->slotsOf(b, how.requests);
    place = b.add(firstSlot, anchor), exists = b.less(anchor, count);
    merge.setChunkAttr(SizeAttr::get(
        b.getContext(), min(2 * ceilDiv(list->slots, extentOf(how.requests)), how.parts)));
  }
  for (auto [accumulator, result] : llvm::zip(accumulators, partial.getResults())) {
    SmallVector<Value> here{place}, there{first.getIndices().front()};
    for (Value index : others)
      if (dependence.uses(accumulator.getNow(), index)) {
        here.push_back(index);
        there.push_back(mapping.lookup(index));
      }
    Value tensor = b.temporary("parts", llvm::map_to_vector(there, extentOf), result.getType());
    Builder end = Builder::atEnd(first.getBody());
    WriteOp::create(end, result, tensor, there);

    Value term = ReadOp::create(b, result.getType(), tensor, here, /*guarded=*/bool(list)), rescale;
    merged.map(accumulator.getResult(1), term);
    if (Value rule = accumulator.getRescale()) {
      // The part's sum was relative to the part's maximum, as the sum so far is to the old one.
      IRMapping fromPart = merged, fromBefore = merged;
      for (AccumulateOp other : accumulators)
        if (Value now = merged.lookupOrNull(other.getNow()))
          fromBefore.map(other.getBefore(), now.getDefiningOp<AccumulateOp>().getBefore());
      term = b.mul(term, rebuild(b, rule, loop, fromPart));
      rescale = rebuild(b, rule, loop, fromBefore);
    }
    term = b.mask(term, neutralOf(accumulator.getCombiner(), dtypeOf(term)), exists);
    merged.map(accumulator.getNow(),
               AccumulateOp::create(b, term.getType(), term.getType(), accumulator.getCombiner(),
                                    term, anchor, exists, rescale, Value(), nullptr)
                   .getNow());
  }
  b.clone(loop.getBody()->back(), merged);
  loop.replaceAllUsesWith(merge.getResults());
  loop.erase();
  simplify(first);
  simplify(equation);
}

/// Only a launch's one reduction can be split. Where several follow each other, as a variance does
/// its mean, and would leave even clusters far too few, all but the last get launches of their own.
static void separateLoops(EquationOp equation, Context &context) {
  constexpr int manyParts = 16;
  auto loops = llvm::to_vector(equation.getOps<ReduceOp>());
  if (loops.size() < 2 || !productsIn(equation).empty() || llvm::any_of(loops, [&](ReduceOp loop) {
        return proposeSplit(equation, loop, context).parts < manyParts;
      }))
    return;
  SmallVector<Value> indices(equation.getIndices());
  for (ReduceOp loop : llvm::drop_end(loops))
    for (Value result : loop.getResults()) {
      result.replaceAllUsesWith(outline(result, indices, "reduced"));
      addCovered(cast<EquationOp>(equation->getPrevNode()), coveredBy(equation));
    }
  simplify(equation);
}

/// A total over all pairs becomes one over a result for each first of a pair. A block then has many
/// results, which share what they read.
static void nestPairs(EquationOp equation, const Facts &facts) {
  constexpr double manyPoints = 1024;
  auto loops = collect<ReduceOp>(equation);
  if (loops.empty() || !productsIn(equation).empty() || loops[0]->getNumOperands() ||
      loops[0].getIndices().size() != 2 || loops[0].getNumResults() != 1 ||
      !llvm::hasSingleElement(loops[0].getOps<AccumulateOp>()) ||
      estimatePoints(equation.getIndices(), facts) >= manyPoints)
    return;
  ReduceOp loop = loops[0];
  Value first = loop.getIndices()[0], second = loop.getIndices()[1];
  Dependence dependence;
  auto usesBoth = [&](ReadOp read) {
    return dependence.uses(read, first) && dependence.uses(read, second);
  };
  if (std::min(estimatePoints(first, facts), estimatePoints(second, facts)) < manyPoints ||
      llvm::any_of(collect<ReadOp>(loop), usesBoth))
    return;

  Builder b(loop);
  ReduceOp outer = b.reduction(Builder::specOf(first), loop.getResultTypes());
  ReduceOp inner = b.reduction(Builder::specOf(second), loop.getResultTypes());
  IRMapping mapping;
  mapping.map(loop.getIndices(), std::array{outer.getIndices()[0], inner.getIndices()[0]});
  for (Operation &op : *loop.getBody())
    b.clone(op, mapping);
  anchorTo(inner);
  SmallVector<Value> indices(equation.getIndices());
  indices.push_back(outer.getIndices()[0]);
  Value each = outline(inner.getResult(0), indices, "pairs");
  addCovered(cast<EquationOp>(equation->getPrevNode()), coveredBy(equation));
  b.setInsertionPointToEnd(outer.getBody());
  loop.getResult(0).replaceAllUsesWith(
      b.finishReduction(outer, (*loop.getOps<AccumulateOp>().begin()).getCombiner(), each));
  simplify(equation->getPrevNode());
  simplify(equation);
}

/// The estimate that fills the GPU comes first, and then what the mapper may prefer to it.
constexpr std::array eagernesses{1.0, 0.0, 0.25, 2.0, 4.0, 6.0, 8.0};
/// One more alternative, which has two parts.
constexpr int halves = eagernesses.size();

static void splitWith(Operation *work, int number, Context &context) {
  auto equation = cast<EquationOp>(work);
  ReduceOp loop = *equation.getOps<ReduceOp>().begin();
  Split how = proposeSplit(equation, loop, context, eagernesses[std::min(number, halves - 1)]);
  if (number == halves)
    how.parts = 2;
  if (how.parts > 1)
    split(equation, loop, how);
}

/// A product of a few hundred rows fills the GPU only with tiles so small that their loads bound
/// it. Halves of its sum allow tiles twice as large. The model is fitted to such products, and so
/// needs no margin, but it counts a whole launch for a merge that starts early.
static bool gainsByHalves(EquationOp equation, int whole, Context &context) {
  constexpr double leastSide = 64, hiddenSeconds = 0.75 * launchSeconds;
  LoopNest nest(equation, context);
  auto orientations = nest.orientations();
  if (orientations.empty() || orientations.front().mainloop)
    return false;
  const Orientation &orientation = orientations.front();
  auto isPlain = [&](const Product &product) {
    return usesTensorCores(product.type()) && nest.findPlainRead(product, product.a()) &&
           nest.findPlainRead(product, product.b());
  };
  auto isWide = [&](Value index) { return index && nest.pointsOf(index) >= leastSide; };
  if (!isWide(orientation.rows) || !isWide(orientation.columns) ||
      !llvm::all_of(orientation.products, isPlain))
    return false;
  auto secondsOf = [&](int number) {
    return context.estimator->estimate(equation, splitReductions, splitWith, number).seconds;
  };
  return secondsOf(halves) - hiddenSeconds < secondsOf(whole);
}

void splitReductions(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    nestPairs(equation, context.facts);
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    separateLoops(equation, context);
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>())) {
    auto loops = equation.getOps<ReduceOp>();
    if (!llvm::hasSingleElement(loops) ||
        proposeSplit(equation, *loops.begin(), context, eagernesses.back()).parts == 1)
      continue;
    // The mapper cannot know how uneven the lengths are.
    if (proposeSplit(equation, *loops.begin(), context).requests) {
      splitWith(equation, 0, context);
      continue;
    }
    SmallVector<int> numbers;
    std::set<int> counts;
    for (auto [number, eagerness] : llvm::enumerate(eagernesses))
      if (counts.insert(proposeSplit(equation, *loops.begin(), context, eagerness).parts).second)
        numbers.push_back(number);
    int best = context.estimator->choose(equation, splitReductions, numbers, splitWith);
    if (proposeSplit(equation, *loops.begin(), context, eagernesses[best]).parts == 1 &&
        gainsByHalves(equation, best, context))
      best = halves;
    splitWith(equation, best, context);
  }
}

} // namespace heddle::compiler
