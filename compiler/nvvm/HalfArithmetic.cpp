// One `f32` operation on numbers that 16 bits hold exactly, rounded to 16 bits, gives what the
// 16-bit operation gives, and that takes two elements at once. Small integers get into that form
// by bit operations alone. Together this is how quantised weights are expanded.

#include "compiler/analysis/Dependence.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Scalars.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// Pairs of numbers that the 16-bit type holds exactly.
struct Pairs {
  Values words;
  /// Is yet to be added to each. Integers also have their range, with this in it.
  double offset = 0;
  std::optional<std::pair<int64_t, int64_t>> range;
};

class PairLowering {
public:
  PairLowering(Launch &launch, CastOp conversion)
      : launch(launch), b(launch.b), shape(conversion.getType()), type(dtypeOf(shape)),
        fractionBits(type == DType::f16 ? 10 : 7) {}
  std::optional<Values> rounded(Value value);

private:
  std::optional<Pairs> exact(Value value);
  std::optional<Pairs> fromInteger(Value value, int bits, std::pair<int64_t, int64_t> range);
  std::optional<Pairs> exactSum(ApplyOp sum);
  Values splat(double number);
  Values fma(ValueRange x, ValueRange y, ValueRange z);
  Values finish(const Pairs &pairs) {
    return pairs.offset == 0 ? pairs.words : fma(pairs.words, splat(1), splat(pairs.offset));
  }
  bool holds(double integer) const { return std::abs(integer) <= 2 << fractionBits; }

  Launch &launch;
  Thread &b;
  Type shape;
  DType type;
  int fractionBits;
};

} // namespace

Values PairLowering::splat(double number) {
  Value half = b.real(b.registerType(type), number);
  return Values(launch.fragmentOf(shape).size() / 2, b.pack({half, half}).front());
}

/// It is the only 16-bit arithmetic that every target has for both types.
Values PairLowering::fma(ValueRange x, ValueRange y, ValueRange z) {
  return llvm::map_to_vector(llvm::seq(x.size()), [&](size_t i) {
    return b
        .ptx("fma.rn." + llvm::Twine(nameOf(type)) + "x2 $0, $1, $2, $3;", Thread::Effect::None,
             b.getI32Type(), {}, {x[i], y[i], z[i]})
        .front();
  });
}

/// Under the exponent at which the last place is 1, the bits of a fraction count whole numbers.
std::optional<Pairs> PairLowering::fromInteger(Value value, int bits,
                                               std::pair<int64_t, int64_t> range) {
  DType from = dtypeOf(value);
  if (from == DType::boolean || bits > fractionBits + 1)
    return std::nullopt;
  if (bits > fractionBits)
    return Pairs{
        b.pack(convertElements(b, launch.broadcast(value, shape), from, type, /*isExact=*/true)), 0,
        range};
  int unit = 1 << fractionBits;
  int exponent = ((type == DType::f16 ? 15 : 127) + fractionBits) << fractionBits;
  Pairs pairs{{}, double(range.first - unit), range};
  Values elements = launch.broadcast(value, shape);
  for (size_t i = 0; i < elements.size(); i += 2) {
    Value both = b.bitOr(b.resize(elements[i], 32), b.shl(b.resize(elements[i + 1], 32), 16));
    // Flipping a sign bit counts from the least value.
    pairs.words.push_back(
        b.bitXor(b.bitAnd(both, 0x10001 * ((1 << bits) - 1)), 0x10001 * (exponent - range.first)));
  }
  return pairs;
}

std::optional<Pairs> PairLowering::exactSum(ApplyOp sum) {
  int sign = sum.getFunction() == Function::Add ? 1 : -1;
  std::optional<Pairs> x = exact(sum.getInputs()[0]), y = exact(sum.getInputs()[1]);
  if (!x || !y || !x->range || !y->range)
    return std::nullopt;
  auto [low, high] = std::minmax({sign * y->range->first, sign * y->range->second});
  x->range = {x->range->first + low, x->range->second + high};
  if (!holds(x->range->first) || !holds(x->range->second))
    return std::nullopt;
  if (low == high && holds(x->offset + low))
    x->offset += low;
  else
    *x = {fma(finish(*y), splat(sign), finish(*x)), 0, x->range};
  return x;
}

static bool isSum(ApplyOp op) {
  return op && (op.getFunction() == Function::Add || op.getFunction() == Function::Sub);
}

std::optional<Pairs> PairLowering::exact(Value value) {
  if (std::optional<Number> number = constantOf(value)) {
    double whole = std::get<double>(convert(*number, DType::f64));
    if (whole != std::trunc(whole) || !holds(whole))
      return std::nullopt;
    return Pairs{splat(whole), 0, std::pair<int64_t, int64_t>(whole, whole)};
  }
  if (dtypeOf(value) == type)
    return Pairs{b.pack(launch.broadcast(value, shape))};
  if (dtypeOf(value) != DType::f32 && dtypeOf(value) != DType::i32)
    return isFloat(dtypeOf(value))
               ? std::nullopt
               : fromInteger(value, storageBits(dtypeOf(value)), integerRange(dtypeOf(value)));
  // A field of a word.
  if (ApplyOp field = matchApply(value, Function::And))
    if (auto mask = sizeOf(field.getInputs()[1]).value_or(0).constant().value_or(0);
        mask > 0 && llvm::isMask_64(mask))
      return fromInteger(value, llvm::bit_width<uint64_t>(mask), {0, mask});
  if (auto conversion = value.getDefiningOp<CastOp>();
      conversion && (isFloat(dtypeOf(value)) || !isFloat(dtypeOf(conversion.getInput()))))
    return exact(conversion.getInput());
  // Only a sum with something narrow in it is followed, which keeps the search short.
  auto sum = value.getDefiningOp<ApplyOp>();
  return isSum(sum) && !isSum(sum.getInputs()[1].getDefiningOp<ApplyOp>()) ? exactSum(sum)
                                                                           : std::nullopt;
}

std::optional<Values> PairLowering::rounded(Value value) {
  if (std::optional<Pairs> pairs = exact(value))
    return finish(*pairs);
  auto op = value.getDefiningOp<ApplyOp>();
  if (matchApply(value, Function::Fma) && dtypeOf(value) == DType::f32) {
    auto parts = llvm::map_to_vector(op.getInputs(), [&](Value input) { return exact(input); });
    if (parts[0] && parts[1] && parts[2])
      return fma(finish(*parts[0]), finish(*parts[1]), finish(*parts[2]));
  }
  if (!op || dtypeOf(value) != DType::f32 || (!isSum(op) && op.getFunction() != Function::Mul))
    return std::nullopt;
  std::optional<Pairs> x = exact(op.getInputs()[0]), y = exact(op.getInputs()[1]);
  if (!x || !y)
    return std::nullopt;
  if (op.getFunction() == Function::Mul)
    return fma(finish(*x), finish(*y), splat(-0.0));
  return fma(finish(*y), splat(op.getFunction() == Function::Add ? 1 : -1), finish(*x));
}

bool tryLowerInPairs(Launch &launch, CastOp conversion) {
  DType type = dtypeOf(conversion.getType());
  if ((type != DType::f16 && type != DType::bf16) ||
      launch.fragmentOf(conversion.getType()).size() % 2)
    return false;
  std::optional<Values> words = PairLowering(launch, conversion).rounded(conversion.getInput());
  if (words)
    launch.define(conversion, launch.b.unpack(*words, launch.b.registerType(type)));
  return words.has_value();
}

} // namespace heddle::compiler
