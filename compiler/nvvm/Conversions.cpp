#include "compiler/nvvm/Scalars.h"

namespace heddle::compiler {

using enum DType;
using Effect = Thread::Effect;

static bool isFp8(DType type) { return type == e4m3 || type == e5m2; }
static bool isSigned(DType type) { return integerRange(type).first < 0; }

/// Calls `convert` on neighbours, and on a last odd element with itself.
static Values inPairs(ValueRange elements, function_ref<Values(Value, Value)> convert) {
  Values results;
  for (size_t i = 0; i < elements.size(); i += 2)
    results.append(convert(elements[i], elements[std::min(i + 1, elements.size() - 1)]));
  results.resize(elements.size());
  return results;
}

static Values widenFp8(Thread &b, ValueRange elements, DType type) {
  Type half = b.getF16Type();
  // By the word, or LLVM would take each pair apart and put it together again.
  if (type == e4m3 && b.target.convertsFp8 && elements.size() % 4 == 0) {
    Values words;
    for (Value word : b.pack(elements))
      words.append(b.ptx("{ .reg .b16 low, high; mov.b32 {low, high}, $2; cvt.rn.f16x2.e4m3x2 $0, "
                         "low; cvt.rn.f16x2.e4m3x2 $1, high; }",
                         Effect::None, {b.getI32Type(), b.getI32Type()}, {}, word));
    return b.unpack(words, half);
  }
  if (type == e4m3 && b.target.convertsFp8)
    return inPairs(elements, [&](Value low, Value high) {
      return b.unpack(b.ptx("cvt.rn.f16x2.e4m3x2 $0, $1;", Effect::None, b.getI32Type(), {},
                            b.pack({low, high})),
                      half);
    });
  return llvm::map_to_vector(elements, [&](Value byte) -> Value {
    Value bits = b.shl(b.resize(byte, 16), 8);
    if (type == e5m2)
      return b.bitcast(bits, half);
    // Under one more bit of exponent, the same bits are 256 times too small.
    Value magnitude = b.bitAnd(bits, 0x7f00);
    Value small = b.bitcast(b.bitOr(b.bitAnd(bits, 0x8000), b.shr(magnitude, 1)), half);
    return b.select(b.equal(magnitude, 0x7f00), b.real(half, std::nan("")),
                    b.make<LLVM::FMulOp>(small, b.real(half, 256)));
  });
}

static Value roundToFp8BySteps(Thread &b, Value x, DType type) {
  int fraction = type == e4m3 ? 3 : 2, bias = type == e4m3 ? 7 : 15, dropped = 23 - fraction;
  auto number = [&](double value) { return b.real(x.getType(), value); };
  Value magnitude =
      b.make<LLVM::MinNumOp>(LLVM::FAbsOp::create(b, x), number(type == e4m3 ? 448 : 57344));
  Value bits = b.bitcast(magnitude, b.getI32Type());
  Value evened = b.add(b.add(bits, (1 << (dropped - 1)) - 1), b.bitAnd(b.shr(bits, dropped), 1));
  Value normal = b.sub(b.shr(evened, dropped), (127 - bias) << fraction);
  // Adding a power of two whose last place is the smallest subnormal does the rounding.
  Value shifted = b.make<LLVM::FAddOp>(magnitude, number(std::ldexp(1, 24 - bias - fraction)));
  Value code =
      b.select(b.below(bits, (128 - bias) << 23), b.bitcast(shifted, b.getI32Type()), normal);
  code = b.select(applyFunction(b, expr::Function::IsNan, x, f32), b.i32(0x7f), code);
  return b.resize(b.bitOr(code, b.bitAnd(b.shr(b.bitcast(x, b.getI32Type()), 24), 0x80)), 8);
}

static Values narrowF32(Thread &b, ValueRange elements, DType to) {
  if (isFp8(to) && b.target.convertsFp8)
    return inPairs(elements, [&](Value low, Value high) {
      Values pair = b.ptx("cvt.rn.satfinite." + llvm::Twine(nameOf(to)) + "x2.f32 $0, $1, $2;",
                          Effect::None, b.getI16Type(), {}, {high, low});
      return b.unpack(pair, b.getI8Type());
    });
  if (storageBits(to) == 16)
    return inPairs(elements, [&](Value low, Value high) {
      Values pair = b.ptx("cvt.rn." + llvm::Twine(nameOf(to)) + "x2.f32 $0, $1, $2;", Effect::None,
                          b.getI32Type(), {}, {high, low});
      return b.unpack(pair, b.registerType(to));
    });
  return llvm::map_to_vector(elements, [&](Value x) {
    return isFp8(to) ? roundToFp8BySteps(b, x, to)
                     : b.bitcast(b.intrinsic("nvvm.f2tf32.rna", b.getI32Type(), x), x.getType());
  });
}

/// An `f32` whose last bit is set if anything was dropped, so that rounding it again is right.
static Value roundToOdd(Thread &b, Value x, DType from) {
  auto rounded = [&](StringRef mode) {
    StringRef source = from == f64 ? "f64" : from == i64 ? "s64" : "s32";
    return b.bitcast(
        b.ptx("cvt." + mode + ".f32." + source + " $0, $1;", Effect::None, b.getF32Type(), {}, x)
            .front(),
        b.getI32Type());
  };
  Value down = rounded("rm");
  return b.bitcast(b.select(b.resize(down, 1), down, rounded("rp")), b.getF32Type());
}

static Value toInteger(Thread &b, Value x, DType from, DType to, bool isExact) {
  if (to == boolean)
    return applyFunction(b, expr::Function::NotEqual, {x, b.constant(0.0, from)}, from);
  if (isFloat(from)) {
    from = to == i64 ? i64 : i32;
    x = b.intrinsic("fptosi.sat", b.registerType(from), x);
  }
  if (!expr::holdsAll(to, from) && !isExact) {
    auto [low, high] = integerRange(to);
    x = b.resize(x, from == i64 ? 64 : 32, isSigned(from));
    x = b.make<LLVM::SMinOp>(b.make<LLVM::SMaxOp>(x, low), high);
  }
  return b.resize(x, b.registerType(to).getIntOrFloatBitWidth(), isSigned(from));
}

/// Gives an `f64` if that is what `to` is, and else an `f32` on the way to it.
static Value toReal(Thread &b, Value x, DType from, DType to, bool isExact) {
  Type type = b.registerType(to == f64 ? f64 : f32);
  if (!isFloat(from) && to != f64 && (isExact || storageBits(from) <= 16) && from != boolean) {
    // The conversion unit is eight times slower than an addition, which does it for 22 bits.
    constexpr int magic = 0x4b400000;
    Value biased = b.bitcast(b.add(b.resize(x, 32, isSigned(from)), magic), type);
    return b.make<LLVM::FSubOp>(biased, b.real(type, std::bit_cast<float>(magic)));
  }
  if (to != f64 && to != f32 && !expr::holdsAll(f32, from))
    return roundToOdd(b, x, from);
  if (!isFloat(from))
    return isSigned(from) ? Value(LLVM::SIToFPOp::create(b, type, x))
                          : LLVM::UIToFPOp::create(b, type, x);
  if (x.getType() == type)
    return x;
  return from == f64 ? Value(LLVM::FPTruncOp::create(b, type, x))
                     : LLVM::FPExtOp::create(b, type, x);
}

Values convertElements(Thread &b, ValueRange elements, DType from, DType to, bool isExact) {
  Values values(elements);
  if (isFp8(from)) {
    values = widenFp8(b, values, from);
    from = f16;
  }
  if (from == to)
    return values;
  if (!isFloat(to) && isFloat(from) && from != f64 && from != f32)
    return convertElements(b, convertElements(b, values, from, f32, false), f32, to, false);
  for (Value &x : values)
    x = isFloat(to) ? toReal(b, x, from, to, isExact)
                    : toInteger(b, x, from, to, isExact && !isFloat(from));
  return !isFloat(to) || to == f32 || to == f64 ? values : narrowF32(b, values, to);
}

} // namespace heddle::compiler
