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

void lowerRandom(Launch &launch, ApplyOp op) {
  constexpr int longestRun = 16;
  Thread &b = launch.b;
  Value seed = op.getInputs()[0], counter = op.getInputs()[1];
  StringAttr along;
  int width = 1;
  bool isAligned = false;
  for (tile::Axis axis : tile::axesOf(counter))
    if (tile::IotaOp iota = findCounter(counter, axis.name);
        iota && !tile::findAxis(seed.getType(), axis.name))
      if (int run = std::gcd(launch.op.getLayout(axis.name).getRun(), longestRun); run > width) {
        Facts &facts = launch.context.facts;
        along = axis.name, width = run;
        isAligned = isMultiple(iota.getOrigin(), wordsPerBlock, facts) &&
                    isMultiple(counter, wordsPerBlock, facts, Value(iota)) &&
                    width >= wordsPerBlock;
      }

  Values seeds = launch.broadcast(seed, op.getType()),
         counters = launch.broadcast(counter, op.getType()), numbers(counters.size());
  launch.fragmentOf(op.getType()).forEachRun(along, width, [&](const Offsets &, ArrayRef<int> run) {
    Value first = counters[run.front()];
    Values words;
    for (int start = 0; start < width + (isAligned ? 0 : wordsPerBlock - 1); start += wordsPerBlock)
      words.append(wordsAt(b, seeds[run.front()], b.add(first, start)));
    for (int distance = 1; distance < wordsPerBlock && !isAligned; distance *= 2) {
      Value moves = b.compare(LLVM::ICmpPredicate::ne, b.bitAnd(b.resize(first, 32), distance), 0);
      for (size_t i = 0; i + distance < words.size(); ++i)
        words[i] = b.select(moves, words[i + distance], words[i]);
    }
    for (auto [element, word] : llvm::zip(run, words))
      numbers[element] = uniformOf(b, word);
  });
  launch.define(op, numbers);
}

} // namespace heddle::compiler
