// A mask such as `i - w < j <= i` keeps a band of each row. A thread's elements lie in order along
// the row, so those in the band are a run of bits in a word. The hardware moves several such bits
// into predicates at once, where each bound would take a comparison for each element.

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"

namespace heddle::compiler {

using expr::Function;

namespace {

/// It holds before `limit` along the ramp, or else `fromThereOn`.
struct Bound {
  Value ramp, limit;
  bool includesLimit, fromThereOn;
};

/// A thread's elements along an axis: `count` in all, in runs that lie `stride` apart.
struct Comb {
  int count, run, stride;
};

} // namespace

/// Whether a tile grows by 1 along its one axis.
static bool isRamp(Value value) {
  if (auto cast = value.getDefiningOp<expr::CastOp>())
    return expr::dtypeOf(value) == DType::i64 && isRamp(cast.getInput());
  auto sum = value.getDefiningOp<expr::ApplyOp>();
  if (!sum)
    return value.getDefiningOp<tile::IotaOp>();
  auto shifts = [&](int side) {
    return tile::axesOf(sum.getInputs()[1 - side]).empty() && isRamp(sum.getInputs()[side]);
  };
  bool adds = sum.getFunction() == Function::Add;
  return sum.getExact() && (adds || sum.getFunction() == Function::Sub) &&
         (shifts(0) || (adds && shifts(1)));
}

static std::optional<Bound> matchBound(Value condition, tile::Axis axis) {
  auto compare = condition.getDefiningOp<expr::ApplyOp>();
  if (!compare || !llvm::is_contained({Function::Less, Function::LessEqual, Function::Below},
                                      compare.getFunction()))
    return std::nullopt;
  auto varies = [&](Value value) { return llvm::is_contained(tile::axesOf(value), axis); };
  bool isOnRight = varies(compare.getInputs()[1]);
  Value ramp = compare.getInputs()[isOnRight], limit = compare.getInputs()[!isOnRight];
  // Only a position itself is known not to be negative.
  if (!varies(ramp) || varies(limit) || !isRamp(ramp) ||
      (compare.getFunction() == Function::Below &&
       (isOnRight || !ramp.getDefiningOp<tile::IotaOp>())))
    return std::nullopt;
  return Bound{ramp, limit, (compare.getFunction() == Function::LessEqual) != isOnRight, isOnRight};
}

static std::optional<Comb> matchComb(tile::LayoutAttr layout) {
  SmallVector<int> offsets = layout.getRegisterOffsets();
  int count = static_cast<int>(offsets.size()), run = layout.getRun();
  Comb comb{count, run, run < count ? offsets[run] : run};
  for (int place : llvm::seq(count))
    if (offsets[place] != place / run * comb.stride + place % run)
      return std::nullopt;
  return comb;
}

/// The words whose bits tell which of a thread's elements pass, in a row with this limit.
static Values wordsFor(Launch &launch, const Bound &bound, Value limit, Comb comb) {
  Thread &b = launch.b;
  Value first = launch.valuesOf(bound.ramp).front();
  // This difference fits, if it is read as unsigned.
  Value distance = b.sub(b.make<LLVM::SMaxOp>(limit, first), first);
  Value end = b.resize(b.make<LLVM::UMinOp>(distance, comb.count / comb.run * comb.stride), 32);
  if (bound.includesLimit)
    end = b.add(end, b.resize(b.compare(LLVM::ICmpPredicate::sle, first, limit), 32));
  Value before = b.add(b.mul(b.div(end, comb.stride), comb.run),
                       b.make<LLVM::UMinOp>(b.rem(end, comb.stride), comb.run));
  Values words;
  for (int done = 0; done < comb.count; done += 32) {
    Value bits = b.make<LLVM::UMinOp>(b.make<LLVM::USubSat>(before, done), 32);
    Value later = b.resize(b.shl(b.constant(b.getI64Type(), -1), b.resize(bits, 64)), 32);
    words.push_back(bound.fromThereOn ? later : b.bitXor(later, -1));
  }
  return words;
}

bool tryLowerBand(Launch &launch, expr::ApplyOp op) {
  // A word takes about as many instructions to make as this many comparisons.
  constexpr int fewestElements = 16;
  if (op.getFunction() != Function::Select || tile::axesOf(op.getResult()).size() < 2)
    return false;
  Fragment fragment = launch.fragmentOf(op.getType());
  tile::Axis axis = fragment.fastestAxis();
  std::optional<Comb> comb = matchComb(launch.op.getLayout(axis.name));
  if (!comb || comb->count < fewestElements || axis.size == tile::Axis::partial)
    return false;

  auto wide = [&](Value value) { return launch.broadcast(value, op.getType()); };
  SmallVector<std::pair<Bound, Values>> bounds;
  SmallVector<Values> others;
  for (Value condition : conjunctsOf(op.getInputs()[0]))
    if (std::optional<Bound> bound = matchBound(condition, axis))
      bounds.emplace_back(*bound, wide(bound->limit));
    else
      others.push_back(wide(condition));
  if (bounds.empty())
    return false;

  Thread &b = launch.b;
  Values inside = wide(op.getInputs()[1]), outside = wide(op.getInputs()[2]), chosen;
  for (int row = 0; row < fragment.size(); row += comb->count) {
    Values words(llvm::divideCeil(comb->count, 32));
    for (const auto &[bound, limits] : bounds)
      for (auto [word, own] : llvm::zip(words, wordsFor(launch, bound, limits[row], *comb)))
        word = b.both(word, own);
    // `ptxas` joins the tests only if each stands beside its use.
    for (int place : llvm::seq(comb->count)) {
      Value bit = b.bitAnd(words[place / 32], int32_t(1U << place % 32));
      Value holds = b.compare(LLVM::ICmpPredicate::ne, bit, 0);
      for (const Values &other : others)
        holds = b.both(holds, other[row + place]);
      chosen.push_back(b.select(holds, inside[row + place], outside[row + place]));
    }
  }
  launch.define(op, chosen);
  return true;
}

} // namespace heddle::compiler
