// A product over windows may leave its tiles nearly empty, since a tile's axis holds one index, and
// rows are short or channels few. So its input is copied, with its padding, into one long row of
// positions. There each tap is a plain shift, and all sliding indices can be one:
//
//     Y[n, k, y, x] = sum[c, r, s](X[n, c, y + r, x + s] * W[k, c, r, s])
//     Y[p // (H * W), k, p // W % H, p % W] = sum[r, s, c](X'[p + r * W + s, c] * W'[r, s, k, c])
//
// Positions in the halo give results outside Y, which are dropped. A stride of 2 parts the copy
// into planes of even and of odd rows. With few channels, taps join them in the sum's index: those
// along a row for free, by a view whose rows overlap, and those of the next dimension by a larger
// copy.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/analysis/Density.h"
#include "compiler/mapping/LoopNest.h"
#include "compiler/planning/Copies.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;
using plan::Expr;

namespace {

/// A subscript `stride * index + offset`, whose offset runs from `least` over `span` values.
struct Sliding {
  int dimension;
  Value index;
  int64_t stride, least, span;
  /// The reduction's index, if the offset is that or its negative, plus a constant.
  Value tap;
  bool isReversed = false;
  /// The positions that the copy has along it.
  Expr pitch;
};

struct Windows {
  AccumulateOp product;
  ReadOp input;
  /// The term that is computed from that read, and the other.
  MaskOp operand, weights;
  /// The output's densest last.
  SmallVector<Sliding> sliding;
  /// The equation's and the reduction's indices that the input's other subscripts use.
  SmallVector<Value> groups, channels;
};

class Flattener : Windows {
public:
  /// The taps of the last `joined` sliding dimensions join the channels.
  Flattener(const Windows &windows, int joined, Context &context);
  void run();

private:
  Value buildCopy();
  Value readCopy(Value copy, Value position, Value depth, IRMapping &mapping);
  Value buildWeights(Value depth, IRMapping mapping);
  Value buildSum(Value copy, Value position, IRMapping &mapping);
  int64_t planesOf(const Sliding &each) const {
    return &each == folded || &each == &sliding.back() ? 1 : std::min(each.stride, each.span);
  }
  SmallVector<Expr> pitches() const {
    return llvm::map_to_vector(sliding, [](const Sliding &each) { return each.pitch; });
  }
  Expr positions() const { return productOf(pitches()); }

  EquationOp equation;
  ReduceOp loop;
  Facts &facts;
  Builder b;
  /// The dimensions whose taps have joined the channels, by the view and by the copy.
  const Sliding *overlapped = nullptr, *folded = nullptr;
  /// Of one element of the input, with and without the padding that aligns positions.
  Expr paddedChannels, channelCount;
  SmallVector<Expr> channelExtents;
};

} // namespace

static std::optional<Sliding> findSliding(int d, Value subscript, Value index,
                                          Dependence &dependence, Facts &facts) {
  constexpr int64_t mostOffsets = 4096, longestStride = 64;
  std::optional<Expr> slope = dependence.slope(subscript, index);
  Sliding sliding{d, index, slope ? facts.fix(*slope).value_or(0) : 0};
  SmallVector<std::pair<Value, int64_t>> others;
  int64_t count = 1;
  for (Value other : dependence.of(subscript))
    if (other != index) {
      if (count * estimatePoints(other, facts) > mostOffsets)
        return std::nullopt;
      count *= others.emplace_back(other, facts.fix(extentOf(other)).value_or(0)).second;
    }
  if (sliding.stride < 1 || sliding.stride > longestStride || count == 0)
    return std::nullopt;
  std::set<int64_t> offsets;
  for (int64_t number : llvm::seq(count)) {
    DenseMap<Value, int64_t> at{{index, 0}};
    for (auto [other, extent] : others)
      at[other] = std::exchange(number, number / extent) % extent;
    std::optional<int64_t> offset = evaluateAt(subscript, at, std::bind_front(&Facts::fix, &facts));
    if (!offset)
      return std::nullopt;
    offsets.insert(*offset);
  }
  sliding.least = *offsets.begin();
  sliding.span = *offsets.rbegin() - sliding.least + 1;
  if (Value tap = others.size() == 1 ? others[0].first : nullptr;
      tap && tap.getParentBlock() != index.getParentBlock() && !limitOf(tap) &&
      sliding.span == count)
    if (std::optional<Expr> direction = dependence.slope(subscript, tap)) {
      sliding.tap = tap;
      sliding.isReversed = facts.estimate(*direction) < 0;
    }
  return sliding;
}

static std::optional<Windows> findWindows(LoopNest &nest, AccumulateOp product, int side) {
  constexpr int64_t mostPositions = 1 << 30;
  Dependence &dependence = nest.dependence;
  auto mask = product.getTerms()[side].getDefiningOp<MaskOp>();
  auto reads = llvm::filter_to_vector(coneOf(mask.getValue(), product->getParentOp()),
                                      llvm::IsaPred<ReadOp>);
  if (reads.empty())
    return std::nullopt;
  auto input = cast<ReadOp>(*std::ranges::max_element(
      reads, {}, [&](Operation *read) { return dependence.of(read->getResult(0)).size(); }));
  Windows windows{product, input, mask, product.getTerms()[1 - side].getDefiningOp<MaskOp>()};
  auto isUnfit = [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return isa<ReduceOp>(op) || (read && (nest.isGather(read) || variesByStep(read)));
  };
  if (windows.weights.getWhere() ||
      llvm::any_of(coneOf(product.getTerms(), nest.equation), isUnfit))
    return std::nullopt;
  ValueSet taps, others;
  SmallVector<Value> order = nest.densestFirst();
  for (auto [d, subscript] : llvm::enumerate(input.getSubscripts())) {
    auto own = llvm::filter_to_vector(dependence.of(subscript), [&](Value index) {
      return llvm::is_contained(order, index) && !dependence.uses(windows.weights, index) &&
             !numbersParts(index);
    });
    std::optional<Sliding> sliding =
        own.size() == 1 ? findSliding(d, subscript, own[0], dependence, nest.facts) : std::nullopt;
    if (own.empty()) {
      others.insert_range(dependence.of(subscript));
      continue;
    }
    if (!sliding)
      return std::nullopt;
    windows.sliding.push_back(*sliding);
    for (Value index : dependence.of(subscript))
      if (!taps.insert(index) && (index == own[0] || !llvm::is_contained(order, index)))
        return std::nullopt;
  }
  for (Value index : others) {
    bool isGroup = llvm::is_contained(order, index);
    if (taps.contains(index) ||
        (!isGroup && (limitOf(index) || index.getParentBlock() != product->getBlock())))
      return std::nullopt;
    (isGroup ? windows.groups : windows.channels).push_back(index);
  }
  // What is computed from the input must see its place only through the same subscripts.
  auto isSliding = [&](Value value) {
    return llvm::any_of(windows.sliding, [&](const Sliding &each) {
      return input.getSubscripts()[each.dimension] == value;
    });
  };
  for (Operation *op : coneOf(mask.getResult(), nest.equation, isSliding))
    for (Value operand : op->getOperands())
      if (op != mask && isa<BlockArgument>(operand) && !isSliding(operand) &&
          !others.contains(operand))
        return std::nullopt;
  llvm::sort(windows.sliding, [&](const Sliding &x, const Sliding &y) {
    return llvm::find(order, x.index) > llvm::find(order, y.index);
  });
  auto isWritten = [&](const Sliding &each) {
    return llvm::all_of(nest.equation.getOps<WriteOp>(), [&](WriteOp write) {
      return dependence.of(write.getSubscripts()).contains(each.index);
    });
  };
  bool hasWindow = llvm::any_of(
      windows.sliding, [](const Sliding &each) { return each.span > 1 || each.stride > 1; });
  Expr positions = 1;
  for (const Sliding &each : windows.sliding)
    positions = positions * (extentOf(each.index) + each.span - 1);
  return hasWindow &&
                 nest.facts.holds(
                     atMost(positions * windows.sliding.back().stride, mostPositions)) &&
                 llvm::all_of(windows.sliding, isWritten)
             ? std::optional(windows)
             : std::nullopt;
}

static std::optional<Windows> findWindows(LoopNest nest) {
  auto products = productsIn(nest.equation);
  if (products.size() != 1 || collect<AccumulateOp>(products[0]->getParentOp()).size() != 1)
    return std::nullopt;
  AccumulateOp product = products[0];
  if (product.getWhere() || product.getPacked() || product.getCombiner() != Combiner::Sum ||
      dtypeOf(product.getTerms()[0]) != dtypeOf(product.getTerms()[1]))
    return std::nullopt;
  for (int side : {0, 1})
    if (std::optional<Windows> windows = findWindows(nest, product, side))
      return windows;
  return std::nullopt;
}

Flattener::Flattener(const Windows &windows, int joined, Context &context)
    : Windows(windows), equation(product->getParentOfType<EquationOp>()),
      loop(cast<ReduceOp>(product->getParentOp())), facts(context.facts), b(equation) {
  overlapped = joined > 0 ? &sliding.back() : nullptr;
  folded = joined > 1 ? &sliding.end()[-2] : nullptr;
  // A few channels are written out, which takes their number.
  for (Value index : channels) {
    std::optional<int64_t> count = overlapped ? facts.fix(extentOf(index)) : std::nullopt;
    channelExtents.push_back(count ? *count : extentOf(index));
  }
  if (folded) {
    channels.insert(channels.begin(), folded->tap);
    channelExtents.insert(channelExtents.begin(), folded->span);
  }
  channelCount = productOf(channelExtents);
  int64_t aligned = 128 / storageBits(dtypeOf(product.getTerms()[0]));
  paddedChannels =
      roundUp(channelCount, overlapped ? aligned / std::gcd(aligned, overlapped->stride) : aligned);
  for (Sliding &each : sliding)
    each.pitch = extentOf(each.index) + (&each == folded ? 0 : (each.span - 1) / each.stride);
  // Rows that start on a multiple of a run can be stored by the run.
  Expr width = extentOf(sliding.back().index);
  for (int run : {8, 4, 2})
    if (facts.estimate(width) >= 8 * run - 4 && facts.happensToDivide(run, width)) {
      sliding.back().pitch = roundUp(sliding.back().pitch, run);
      break;
    }
}

/// Its dimensions are the groups, the planes, the positions and the channels.
Value Flattener::buildCopy() {
  auto specs = llvm::map_to_vector(groups, Builder::specOf);
  for (const Sliding &each : sliding)
    if (planesOf(each) > 1)
      specs.push_back({"plane", planesOf(each)});
  auto lengths = pitches();
  lengths.back() = lengths.back() * sliding.back().stride;
  // A thin copy is one long run, since its rows would leave threads idle.
  bool isThin = overlapped || facts.estimate(paddedChannels) < 16;
  if (isThin)
    specs.push_back({"position", productOf(lengths)});
  else
    for (auto [each, length] : llvm::zip(sliding, lengths))
      specs.push_back({nameOfIndex(each.index), length});
  specs.push_back({"channel", paddedChannels});
  EquationOp copy = b.equation(specs);
  auto spatial = copy.getIndices().drop_back();
  SmallVector<Value> places = isThin ? digitsOf(b, spatial.back(), lengths)
                                     : SmallVector<Value>(spatial.take_back(sliding.size()));
  IRMapping mapping;
  mapping.map(groups, copy.getIndices());
  Value channel = copy.getIndices().back();
  mapping.map(channels, digitsOf(b, channel, channelExtents));

  auto plane = copy.getIndices().begin() + groups.size();
  for (auto [each, position] : llvm::zip(sliding, places)) {
    Value start =
        b.add(b.mul(position, &each == &sliding.back() ? 1 : each.stride), b.size(each.least));
    Value subscript = input.getSubscripts()[each.dimension];
    if (&each == folded)
      mapping.map(each.index, position);
    else
      mapping.map(subscript, b.convert(planesOf(each) > 1 ? b.add(start, *plane++) : start,
                                       dtypeOf(subscript)));
  }
  Value value = rebuild(b, operand.getValue(), equation, mapping);
  if (operand.getWhere())
    value = b.select(rebuild(b, operand.getWhere(), equation, mapping), value, b.like(value, 0));
  if (paddedChannels != channelCount)
    value = b.select(b.isInRange(channel, channelCount), value, b.like(value, 0));

  auto shape = llvm::map_to_vector(specs, [](const auto &spec) { return spec.extent; });
  Value tensor =
      b.temporary(declarationOf(input.getTensor()).getName() + ".flat", shape, value.getType());
  tensor.setType(TensorType::getPadded(shape, value.getType(), /*denseRank=*/2));
  WriteOp::create(b, value, tensor, copy.getIndices());
  markCopy(copy, "lays the input of a window out as one row of positions", input.getLoc());
  simplify(copy);
  collapseIndicesOf(copy, facts);
  return tensor;
}

Value Flattener::readCopy(Value copy, Value position, Value depth, IRMapping &mapping) {
  Value plane = b.size(0), within = b.size(0);
  Expr planes = 1;
  auto addPlanes = [&](Value number, const Expr &count) {
    plane = b.add(b.mul(plane, b.size(count)), number);
    planes = planes * count;
  };
  for (Value index : groups)
    addPlanes(mapping.lookup(index), extentOf(index));
  Value shift = b.size(0);
  for (const Sliding &each : sliding) {
    shift = b.mul(shift, b.size(each.pitch));
    if (&each == overlapped || &each == folded)
      continue;
    IRMapping atOrigin = mapping;
    atOrigin.map(each.index, b.size(0));
    for (Operation *op : coneOf(input.getSubscripts()[each.dimension], equation))
      atOrigin.erase(op->getResult(0));
    Value offset = b.sub(rebuild(b, input.getSubscripts()[each.dimension], equation, atOrigin),
                         b.size(each.least));
    shift = b.add(shift, b.quotient(offset, b.size(each.stride)));
    if (&each == &sliding.back())
      within = b.remainder(offset, b.size(each.stride));
    else if (planesOf(each) > 1)
      addPlanes(b.remainder(offset, b.size(each.stride)), planesOf(each));
  }

  int64_t stride = sliding.back().stride;
  Expr pitch = stride * paddedChannels;
  // No row of the view may reach past the copy.
  Expr rows = positions() - (overlapped ? (overlapped->span - 1) / stride : 0);
  Type element = tensorTypeOf(copy).getElementType();
  Value view = viewAs(
      copy, TensorType::get({planes, max(rows, 0), overlapped ? 1 : stride, extentOf(depth)},
                            {positions() * pitch, pitch, overlapped ? pitch : paddedChannels, 1},
                            element));
  return ReadOp::create(b, element, view, ValueRange{plane, b.add(position, shift), within, depth},
                        true);
}

Value Flattener::buildWeights(Value depth, IRMapping mapping) {
  Value channel = depth;
  if (overlapped) {
    Value size = b.size(max(paddedChannels, 1)), place = b.quotient(depth, size);
    mapping.map(overlapped->tap,
                overlapped->isReversed ? b.sub(b.size(overlapped->span - 1), place) : place);
    channel = b.remainder(depth, size);
  }
  mapping.map(channels, digitsOf(b, channel, channelExtents));
  Value value = rebuild(b, weights.getValue(), equation, mapping);
  return b.select(b.isInRange(channel, channelCount), value, b.like(value, 0));
}

Value Flattener::buildSum(Value copy, Value position, IRMapping &mapping) {
  auto taps = llvm::filter_to_vector(SmallVector<Value>(loop.getIndices()), [&](Value index) {
    return !llvm::is_contained(channels, index) && !(overlapped && index == overlapped->tap);
  });
  auto specs = llvm::map_to_vector(taps, Builder::specOf);
  specs.push_back({"depth", overlapped ? overlapped->span * paddedChannels : channelCount});
  SmallVector<Value> limits;
  for (auto [number, spec] : llvm::enumerate(specs))
    limits.push_back(number < taps.size() && limitOf(taps[number])
                         ? mapping.lookup(limitOf(taps[number]))
                         : b.size(spec.extent));
  ReduceOp sum = b.reduction(specs, loop.getResultTypes());
  if (!loop.getLimits().empty())
    sum.getLimitsMutable().assign(limits);
  mapping.map(taps, sum.getIndices());
  Value depth = sum.getIndices().back();
  std::array terms{b.mask(readCopy(copy, position, depth, mapping), 0.0),
                   b.mask(buildWeights(depth, mapping), 0.0)};
  Type type = loop.getType(0);
  YieldOp::create(b,
                  AccumulateOp::create(b, type, type, Combiner::Sum, terms,
                                       sum.getIndices().front(), Value(), Value(), Value(), nullptr)
                      .getNow());
  b.setInsertionPointAfter(sum);
  return sum.getResult(0);
}

void Flattener::run() {
  Value copy = buildCopy();
  auto others = llvm::filter_to_vector(SmallVector<Value>(equation.getIndices()), [&](Value index) {
    return llvm::none_of(sliding, [&](const Sliding &each) { return each.index == index; });
  });
  auto specs = llvm::map_to_vector(others, Builder::specOf);
  specs.push_back({"position", positions()});
  b.setInsertionPoint(equation);
  EquationOp flat = b.equation(specs);
  addCovered(flat, coveredBy(equation));
  IRMapping mapping;
  mapping.map(others, flat.getIndices());
  Value position = flat.getIndices().back();
  for (auto [each, digit] : llvm::zip(sliding, digitsOf(b, position, pitches())))
    mapping.map(each.index, digit);
  for (Operation &op : *equation.getBody())
    b.clone(op, mapping);

  // The copy of the old loop makes way for the new one.
  Operation *old = mapping.lookup(loop.getOperation());
  for (Operation *op : collect<Operation *>(loop))
    llvm::for_each(op->getResults(), [&](Value result) { mapping.erase(result); });
  b.setInsertionPoint(old);
  auto sum = buildSum(copy, position, mapping).getDefiningOp<ReduceOp>();
  old->replaceAllUsesWith(sum);
  old->erase();
  equation.erase();
  simplify(flat);

  // The weights' own indices and the sum's come last, since a tile has those.
  auto mask = productsIn(flat).front().getTerms()[1].getDefiningOp<MaskOp>();
  Dependence dependence;
  SmallVector<Value> indices(dependence.of(mask.getValue()).getArrayRef());
  Value other = productsIn(flat).front().getTerms()[0];
  auto rankOf = [&](Value index) {
    return index == sum.getIndices().back()
               ? 2
               : !dependence.uses(other, index) && !numbersParts(index) &&
                     index.getParentBlock() != sum.getBody();
  };
  llvm::stable_sort(indices, [&](Value x, Value y) { return rankOf(x) < rankOf(y); });
  mask.getValueMutable().set(storeOperand(mask.getValue(), indices, "weights.flat",
                                          "orders a window's weights as its input lies"));
  simplify(flat);
}

static void flattenWith(Operation *work, int number, Context &context) {
  if (number > 0)
    Flattener(*findWindows(LoopNest(cast<EquationOp>(work), context)), number - 1, context).run();
}

/// Leaving it alone comes first, and then one more than the number of dimensions whose taps join.
static SmallVector<int> propose(EquationOp equation, const Context &context) {
  constexpr double fewChannels = 32, mostFolded = 16;
  Context scratch{context.target, context.options, context.facts.afresh()};
  std::optional<Windows> windows = findWindows(LoopNest(equation, scratch));
  if (!windows)
    return {0};
  SmallVector<int> numbers{0, 1};
  double channels = estimatePoints(windows->channels, context.facts);
  ArrayRef<Sliding> sliding = windows->sliding;
  if (sliding.back().tap && channels <= fewChannels)
    numbers.push_back(2);
  if (numbers.size() > 2 && sliding.size() > 1 && sliding.end()[-2].tap &&
      channels * sliding.end()[-2].span <= mostFolded)
    numbers.push_back(3);
  return numbers;
}

void flattenWindows(KernelOp kernel, Context &context) {
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    flattenWith(equation,
                context.estimator->choose(equation, flattenWindows, propose(equation, context),
                                          flattenWith),
                context);
}

} // namespace heddle::compiler
