// One block of Philox gives the numbers of four counters. So where the counter runs along a
// thread's neighbouring elements, they share the work.

#include "compiler/analysis/Alignment.h"
#include "compiler/frontend/Philox.h"
#include "compiler/nvvm/Lowerings.h"

namespace heddle::compiler {

using namespace expr;
namespace philox = frontend::philox;

constexpr int wordsPerBlock = 4;

static Values wordsAt(Thread &b, Value seed, Value counter) {
  auto high = [&](Value wide) { return b.resize(b.shr(wide, 32), 32); };
  Value block = b.shr(counter, 2);
  Values key{b.resize(seed, 32), high(seed)},
      words{b.resize(block, 32), high(block), b.i32(0), b.i32(0)};
  for (int round = 0; round < philox::rounds; ++round) {
    Value x = b.mul(b.resize(words[0], 64), philox::multipliers[0]),
          y = b.mul(b.resize(words[2], 64), philox::multipliers[1]);
    words = {b.bitXor(b.bitXor(high(y), words[1]), key[0]), b.resize(y, 32),
             b.bitXor(b.bitXor(high(x), words[3]), key[1]), b.resize(x, 32)};
    for (auto [word, increment] : llvm::zip(key, philox::increments))
      word = b.add(word, static_cast<int32_t>(increment));
  }
  return words;
}

/// The high bits become the fraction of a number from 1 to 2, and the subtraction is exact.
static Value uniformOf(Thread &b, Value word) {
  Value real = b.bitcast(b.bitOr(b.shr(word, 9), 0x3f800000), b.getF32Type());
  return b.make<LLVM::FSubOp>(real, b.real(b.getF32Type(), 1 - 0x1p-24));
}

/// The iota from which a tile counts up by 1 along an axis, if it does.
static tile::IotaOp findCounter(Value tile, StringAttr axis) {
  Operation *op = tile.getDefiningOp();
  auto varies = [&](Value value) { return bool(tile::findAxis(value.getType(), axis)); };
  if (!op || !varies(tile) || isa<tile::IotaOp>(op))
    return varies(tile) ? dyn_cast_if_present<tile::IotaOp>(op) : nullptr;
  if (auto conversion = dyn_cast<CastOp>(op))
    return dtypeOf(tile) == DType::i64 ? findCounter(conversion.getInput(), axis) : nullptr;
  auto sum = dyn_cast<ApplyOp>(op);
  if (!sum || !(sum.getExact() || dtypeOf(tile) == DType::i64) ||
      llvm::count_if(sum.getInputs(), varies) != 1)
    return nullptr;
  bool isFirst = varies(sum.getInputs().front());
  bool keepsStep =
      sum.getFunction() == Function::Add || (sum.getFunction() == Function::Sub && isFirst);
  return keepsStep ? findCounter(sum.getInputs()[!isFirst], axis) : nullptr;
}

/// The bit of the lane's number that moves a position by `distance`, or 0 if none does.
static int laneBitFor(tile::LayoutAttr layout, int distance) {
  for (tile::Digit digit : layout.getDigits()) {
    if (distance < digit.radix)
      return digit.radix % (2 * distance) || digit.threadStride * distance >= tile::lanesPerWarp
                 ? 0
                 : digit.threadStride * distance;
    if (distance % digit.radix)
      return 0;
    distance /= digit.radix;
  }
  return 0;
}

namespace {

/// The neighbouring counters that a thread has along an axis.
struct Runs {
  StringAttr along;
  int width = 1;
  /// Each starts a block, or else `laneBits` name the lanes that have the rest of its block.
  bool isAligned = false;
  SmallVector<int, 2> laneBits;

  int sharedWidth() const { return width << laneBits.size(); }
};

} // namespace

static Runs findRuns(Launch &launch, Value seed, Value counter) {
  constexpr int longestRun = 16;
  Runs best;
  for (tile::Axis axis : tile::axesOf(counter)) {
    tile::IotaOp iota = findCounter(counter, axis.name);
    if (!iota || tile::findAxis(seed.getType(), axis.name))
      continue;
    tile::LayoutAttr layout = launch.op.getLayout(axis.name);
    Runs runs{axis.name, std::gcd(layout.getRun(), longestRun)};
    for (int bit = 0;
         runs.sharedWidth() < wordsPerBlock && (bit = laneBitFor(layout, runs.sharedWidth()));)
      runs.laneBits.push_back(bit);
    Facts &facts = launch.context.facts;
    runs.isAligned = runs.sharedWidth() >= wordsPerBlock &&
                     isMultiple(iota.getOrigin(), wordsPerBlock, facts) &&
                     isMultiple(counter, wordsPerBlock, facts, Value(iota));
    if (!runs.isAligned)
      runs.laneBits.clear();
    if (runs.sharedWidth() > best.sharedWidth())
      best = runs;
  }
  return best;
}

/// Lanes that share blocks each compute that of another run, and then exchange the words. Gives
/// this lane's words of each run in turn.
static Values shareBlocks(Launch &launch, const Runs &runs, Values seeds, Values counters) {
  Thread &b = launch.b;
  auto isSet = [&](int bit) {
    return b.compare(LLVM::ICmpPredicate::ne, b.bitAnd(launch.thread, bit), 0);
  };
  for (int bit : llvm::reverse(runs.laneBits))
    for (Values *choices : {&seeds, &counters}) {
      size_t half = choices->size() / 2;
      for (size_t i : llvm::seq(half))
        (*choices)[i] = b.select(isSet(bit), (*choices)[half + i], (*choices)[i]);
      choices->resize(half);
    }
  Values words = wordsAt(b, seeds.front(), counters.front());
  for (auto [stage, bit] : llvm::enumerate(runs.laneBits))
    for (int distance = runs.width << stage; int i : llvm::seq(wordsPerBlock))
      if (!(i & distance)) {
        Value &low = words[i], &high = words[i + distance];
        Value other = b.shuffle(NVVM::ShflKind::bfly, b.select(isSet(bit), low, high), bit);
        low = b.select(isSet(bit), other, low);
        high = b.select(isSet(bit), high, other);
      }
  return words;
}

static Values wordsOfRun(Thread &b, const Runs &runs, Value seed, Value first) {
  Values words;
  for (int start = 0; start < runs.width + (runs.isAligned ? 0 : wordsPerBlock - 1);
       start += wordsPerBlock)
    words.append(wordsAt(b, seed, b.add(first, start)));
  for (int distance = 1; distance < wordsPerBlock && !runs.isAligned; distance *= 2) {
    Value moves = b.compare(LLVM::ICmpPredicate::ne, b.bitAnd(b.resize(first, 32), distance), 0);
    for (size_t i = 0; i + distance < words.size(); ++i)
      words[i] = b.select(moves, words[i + distance], words[i]);
  }
  return words;
}

void lowerRandom(Launch &launch, ApplyOp op) {
  Value seed = op.getInputs()[0], counter = op.getInputs()[1];
  Runs runs = findRuns(launch, seed, counter);
  SmallVector<int> elements;
  launch.fragmentOf(op.getType())
      .forEachRun(runs.along, runs.width,
                  [&](const Offsets &, ArrayRef<int> run) { llvm::append_range(elements, run); });
  while (elements.size() % runs.sharedWidth())
    elements.push_back(elements[elements.size() - runs.width]);

  Values seeds = launch.broadcast(seed, op.getType()),
         counters = launch.broadcast(counter, op.getType()), numbers(counters.size());
  for (ArrayRef<int> rest = elements; !rest.empty(); rest = rest.drop_front(runs.sharedWidth())) {
    Values ownSeeds, firsts;
    for (int i = 0; i < runs.sharedWidth(); i += runs.width) {
      ownSeeds.push_back(seeds[rest[i]]);
      firsts.push_back(counters[rest[i]]);
    }
    Values words = runs.laneBits.empty()
                       ? wordsOfRun(launch.b, runs, ownSeeds.front(), firsts.front())
                       : shareBlocks(launch, runs, ownSeeds, firsts);
    for (auto [element, word] : llvm::zip(rest.take_front(runs.sharedWidth()), words))
      numbers[element] = uniformOf(launch.b, word);
  }
  launch.define(op, numbers);
}

} // namespace heddle::compiler
