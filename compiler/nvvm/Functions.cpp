#include "compiler/nvvm/Scalars.h"

#include <numbers>

namespace heddle::compiler {

using enum expr::Function;
using Integer = LLVM::ICmpPredicate;
using Real = LLVM::FCmpPredicate;

static Value compare(Thread &b, Real how, Value x, Value y) {
  return LLVM::FCmpOp::create(b, how, x, y);
}

static Value approximate(Thread &b, StringRef instruction, ValueRange inputs) {
  return b
      .ptx(instruction + ".f32 $0, $1" + (inputs.size() > 1 ? ", $2;" : ";"), Thread::Effect::None,
           b.getF32Type(), {}, inputs)
      .front();
}

/// The lowest coefficient comes first.
static Value polynomial(Thread &b, Value x, ArrayRef<double> coefficients) {
  Value sum = b.real(x.getType(), coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = LLVM::FMAOp::create(b, sum, x, b.real(x.getType(), coefficient));
  return sum;
}

// libdevice's versions of these two branch, which would keep a thread's elements from overlapping.
// Each polynomial is a least-squares fit at Chebyshev nodes, and is off by about one rounding.

static Value hyperbolicTangent(Thread &b, Value x) {
  auto real = [&](double number) { return b.real(x.getType(), number); };
  Value a = LLVM::FAbsOp::create(b, x), square = b.make<LLVM::FMulOp>(a, a);
  Value rest = polynomial(b, square,
                          {-0.333333045, 0.133321062, -0.0537975989, 0.0208383612, -0.00594098959});
  Value near = LLVM::FMAOp::create(b, b.make<LLVM::FMulOp>(rest, square), a, a);
  Value growth =
      approximate(b, "ex2.approx.ftz", b.make<LLVM::FMulOp>(a, real(2 * std::numbers::log2e)));
  Value far = LLVM::FMAOp::create(
      b, approximate(b, "rcp.approx.ftz", b.make<LLVM::FAddOp>(growth, real(1))), real(-2),
      real(1));
  return b.make<LLVM::CopySignOp>(b.select(compare(b, Real::olt, a, real(0.6)), near, far), x);
}

/// Near 0, where the hardware's error is absolute, it is `2 atanh(s)` with `s = x / (2 + x)`.
static Value logarithmOfOnePlus(Thread &b, Value x) {
  auto real = [&](double number) { return b.real(x.getType(), number); };
  Value s =
      b.make<LLVM::FMulOp>(x, approximate(b, "rcp.approx.ftz", b.make<LLVM::FAddOp>(x, real(2))));
  Value square = b.make<LLVM::FMulOp>(s, s);
  Value rest = polynomial(b, square, {0.666664481, 0.400199234, 0.280245394, 0.279119492});
  Value near = LLVM::FMAOp::create(
      b, LLVM::FMAOp::create(b, rest, square, LLVM::FNegOp::create(b, x)), s, x);
  Value far = b.make<LLVM::FMulOp>(
      approximate(b, "lg2.approx.ftz", b.make<LLVM::FAddOp>(x, real(1))), real(std::numbers::ln2));
  return b.select(compare(b, Real::ole,
                          LLVM::FAbsOp::create(b, b.make<LLVM::FSubOp>(x, real(0.25))), real(0.75)),
                  near, far);
}

/// Good enough for 16 bits: the logarithm of `1 - erf` is nearly a polynomial.
static Value coarseErrorFunction(Thread &b, Value x) {
  Value a = LLVM::FAbsOp::create(b, x);
  Value slope =
      polynomial(b, a, {-1.62788901, -0.918509362, -0.148665637, 0.0295900494, -0.00294415992});
  Value rest = approximate(b, "ex2.approx.ftz", b.make<LLVM::FMulOp>(a, slope));
  return b.make<LLVM::CopySignOp>(b.make<LLVM::FSubOp>(b.real(x.getType(), 1), rest), x);
}

/// The functions that have a hardware approximation within a few units in the last place.
static Value applyApproximate(Thread &b, expr::Function function, Value x, Value y, bool isCoarse) {
  switch (function) {
  case Div:
    return isCoarse ? b.make<LLVM::FMulOp>(x, approximate(b, "rcp.approx.ftz", y)) : nullptr;
  case Exp:
    return approximate(b, "ex2.approx.ftz",
                       b.make<LLVM::FMulOp>(x, b.real(x.getType(), std::numbers::log2e)));
  case Exp2:
    return approximate(b, "ex2.approx.ftz", x);
  case Rsqrt:
    // A sum of squares is subnormal long before its terms are.
    return approximate(b, "rsqrt.approx", x);
  case Tanh:
    return isCoarse ? approximate(b, "tanh.approx", x) : hyperbolicTangent(b, x);
  case Erf:
    return isCoarse ? coarseErrorFunction(b, x) : nullptr;
  case Log1p:
    return logarithmOfOnePlus(b, x);
  default:
    return nullptr;
  }
}

/// `//` and `%`, step for step as in `frontend/Arithmetic.h`.
static std::pair<Value, Value> divideRealDown(Thread &b, Value x, Value y) {
  Value zero = b.real(x.getType(), 0), one = b.real(x.getType(), 1);
  Value rest = b.library("fmod", {x, y}), isWhole = compare(b, Real::oeq, rest, zero);
  Value isOpposite = b.bitXor(compare(b, Real::olt, rest, zero), compare(b, Real::olt, y, zero));
  Value modulo = b.select(isWhole, b.make<LLVM::CopySignOp>(zero, y),
                          b.select(isOpposite, b.make<LLVM::FAddOp>(rest, y), rest));

  Value near = b.make<LLVM::FSubOp>(b.make<LLVM::FDivOp>(b.make<LLVM::FSubOp>(x, rest), y),
                                    b.select(isWhole, zero, b.select(isOpposite, one, zero)));
  Value below = LLVM::FFloorOp::create(b, near);
  Value isLow = compare(b, Real::ogt, b.make<LLVM::FSubOp>(near, below), b.real(x.getType(), 0.5));
  Value whole = b.select(isLow, b.make<LLVM::FAddOp>(below, one), below);
  // Products give these two without a second division.
  Value byZero =
      b.make<LLVM::FMulOp>(x, b.make<LLVM::CopySignOp>(b.real(x.getType(), HUGE_VAL), y));
  Value signedZero =
      b.make<LLVM::FMulOp>(b.make<LLVM::CopySignOp>(zero, x), b.make<LLVM::CopySignOp>(one, y));
  whole = b.select(compare(b, Real::oeq, near, zero), signedZero, whole);
  return {b.select(compare(b, Real::oeq, y, zero), byZero, whole), modulo};
}

static Value applyReal(Thread &b, expr::Function function, ValueRange inputs, bool isCoarse) {
  Value x = inputs.front(), y = inputs.back();
  Type type = x.getType();
  if (Value result = type.isF32() ? applyApproximate(b, function, x, y, isCoarse) : nullptr)
    return result;
  switch (function) {
  case Add:
    return b.make<LLVM::FAddOp>(x, y);
  case Sub:
    return b.make<LLVM::FSubOp>(x, y);
  case Mul:
    return b.make<LLVM::FMulOp>(x, y);
  case Div:
    return b.make<LLVM::FDivOp>(x, y);
  case Fma:
    return LLVM::FMAOp::create(b, x, inputs[1], y);
  case FloorDiv:
    return divideRealDown(b, x, y).first;
  case Mod:
    return divideRealDown(b, x, y).second;
  case Neg:
    return LLVM::FNegOp::create(b, x);
  case Abs:
    return LLVM::FAbsOp::create(b, x);
  case Min:
    return b.make<LLVM::MinimumOp>(x, y);
  case Max:
    return b.make<LLVM::MaximumOp>(x, y);
  case Equal:
    return compare(b, Real::oeq, x, y);
  case NotEqual:
    return compare(b, Real::une, x, y);
  case Less:
    return compare(b, Real::olt, x, y);
  case LessEqual:
    return compare(b, Real::ole, x, y);
  case IsNan:
    return compare(b, Real::uno, x, x);
  case Sqrt:
    return LLVM::SqrtOp::create(b, x);
  case Floor:
    return LLVM::FFloorOp::create(b, x);
  case Ceil:
    return LLVM::FCeilOp::create(b, x);
  case Round:
    return LLVM::RoundEvenOp::create(b, x);
  case Pow: {
    // The library may miss a whole power by a last place, which a cast would make a whole unit.
    auto rounded = [&](Value value) -> Value { return LLVM::RoundEvenOp::create(b, value); };
    Value isWhole = b.both(compare(b, Real::oeq, x, rounded(x)),
                           compare(b, Real::oeq, y, rounded(LLVM::FAbsOp::create(b, y))));
    Value result = b.library(stringifyFunction(function), inputs);
    return b.select(isWhole, rounded(result), result);
  }
  case Bits:
    return b.bitcast(x, b.getI32Type());
  case Ordinal: {
    // Adding 0 joins the two zeros. Negative numbers count down, so their magnitudes are inverted.
    unsigned width = type.getIntOrFloatBitWidth();
    Value bits = b.bitcast(b.make<LLVM::FAddOp>(x, b.real(type, 0)), b.getIntegerType(width));
    Value ordered = b.bitXor(bits, b.shr(b.make<LLVM::AShrOp>(bits, width - 1), 1));
    return b.select(compare(b, Real::uno, x, x), b.constant(bits.getType(), llvm::maxIntN(width)),
                    ordered);
  }
  default:
    return b.library(stringifyFunction(function), inputs);
  }
}

/// The quotient and the remainder, rounded down. Neither 0 nor -1 reaches the hardware's division.
static std::pair<Value, Value> divideDown(Thread &b, Value x, Value y) {
  Value isTrivial = b.compare(Integer::ule, b.add(y, 1), 1), zero = b.constant(x.getType(), 0);
  Value divisor = b.select(isTrivial, b.constant(x.getType(), 1), y);
  Value quotient = b.make<LLVM::SDivOp>(x, divisor), rest = b.sub(x, b.mul(quotient, divisor));
  Value isOff =
      b.both(b.compare(Integer::ne, rest, 0), b.compare(Integer::slt, b.bitXor(rest, divisor), 0));
  return {b.select(isTrivial, b.mul(x, y), b.select(isOff, b.sub(quotient, 1), quotient)),
          b.add(rest, b.select(isOff, divisor, zero))};
}

static Value power(Thread &b, Value base, Value exponent) {
  Value one = b.constant(base.getType(), 1), zero = b.constant(base.getType(), 0);
  Value result =
      b.loop(
           {one, base, exponent},
           [&](ValueRange state) { return b.compare(Integer::ne, state[2], 0); },
           [&](ValueRange state) -> Values {
             return {b.select(b.resize(state[2], 1), b.mul(state[0], state[1]), state[0]),
                     b.mul(state[1], state[1]), b.shr(state[2], 1)};
           })
          .front();
  // Under a negative exponent only 1 and -1 keep a whole part.
  Value isUnit = b.bitOr(b.equal(base, 1), b.equal(base, -1));
  return b.select(b.bitOr(isUnit, b.compare(Integer::sge, exponent, 0)), result, zero);
}

static Value applyInteger(Thread &b, expr::Function function, Value x, Value y) {
  Type type = x.getType();
  int64_t bits = type.getIntOrFloatBitWidth();
  switch (function) {
  case Add:
    return b.add(x, y);
  case Sub:
    return b.sub(x, y);
  case Mul:
    return b.mul(x, y);
  case FloorDiv:
    return divideDown(b, x, y).first;
  case Mod:
    return divideDown(b, x, y).second;
  case Quotient:
    return b.div(x, y);
  case Remainder:
    return b.rem(x, y);
  case Pow:
    return power(b, x, y);
  case Neg:
    return b.sub(b.constant(type, 0), x);
  case Abs:
    return b.make<LLVM::SMaxOp>(x, b.sub(b.constant(type, 0), x));
  case Min:
    return b.make<LLVM::SMinOp>(x, y);
  case Max:
    return b.make<LLVM::SMaxOp>(x, y);
  case And:
    return b.bitAnd(x, y);
  case Or:
    return b.bitOr(x, y);
  case Xor:
    return b.bitXor(x, y);
  case Not:
    return b.bitXor(x, -1);
  case ShiftLeft: {
    // In two halves, since NVPTX drops the test of a 64-bit count's range and then truncates it.
    Value count = b.make<LLVM::UMinOp>(y, bits), half = b.shr(count, 1);
    return b.shl(b.shl(x, half), b.sub(count, half));
  }
  case ShiftRight:
    return b.make<LLVM::AShrOp>(x, b.make<LLVM::UMinOp>(y, bits - 1));
  case Popcount:
    return LLVM::CtPopOp::create(b, x);
  case Equal:
    return b.equal(x, y);
  case NotEqual:
    return b.compare(Integer::ne, x, y);
  case Less:
    return b.compare(Integer::slt, x, y);
  case LessEqual:
    return b.compare(Integer::sle, x, y);
  case FromBits:
    return b.bitcast(x, b.getF32Type());
  case Below:
    return b.below(x, y);
  case IsNan:
    return b.constant(b.getI1Type(), 0);
  default:
    assert(function == Floor || function == Ceil || function == Round);
    return x;
  }
}

Value applyFunction(Thread &b, expr::Function function, ValueRange inputs, DType type,
                    bool isCoarse) {
  if (function == Select)
    return b.select(inputs[0], inputs[1], inputs[2]);
  return isFloat(type) ? applyReal(b, function, inputs, isCoarse)
                       : applyInteger(b, function, inputs.front(), inputs.back());
}

} // namespace heddle::compiler
