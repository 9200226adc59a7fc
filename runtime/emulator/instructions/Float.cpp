// Floating-point arithmetic. The approximate instructions give the nearest result here.

#include "runtime/emulator/instructions/Instructions.h"

#include <cmath>

namespace heddle::emulator {
namespace {

/// What `.ftz`, `.sat` and `.relu` do around an operation.
struct Treatment {
  Type type;
  bool flushes, saturates, clampsAtZero;

  double before(Word word) const {
    return flushes ? type.format->flush(type.value(word)) : type.value(word);
  }

  Word after(double value) const {
    if (saturates)
      value = value > 0 ? std::min(value, 1.0) : 0.0;
    if (clampsAtZero && value <= 0)
      value = 0;
    Word bits = type.format->encode(value);
    return flushes ? type.format->encode(type.format->flush(type.format->decode(bits))) : bits;
  }
};

using Operation = double (*)(double, double, double);

void emitInDouble(Decoder &d, const Treatment &how, int arity, Operation operation) {
  d.lanewise(
      how.type,
      [=](Word a, Word b, Word c) {
        Word result = 0;
        for (int shift = 0; shift < how.type.bits * how.type.count; shift += how.type.bits)
          result |= how.after(operation(how.before(a >> shift), how.before(b >> shift),
                                        how.before(c >> shift)))
                    << shift;
        return result;
      },
      arity);
}

float asFloat(Word word) { return std::bit_cast<float>(static_cast<uint32_t>(word)); }

/// An operation that IEEE 754 defines, which the host then rounds as the GPU would.
template <typename Compute>
void emitExact(Decoder &d, const Treatment &how, int arity, Compute compute) {
  Rounding rounding = d.takeRounding().value_or(Rounding::NearestEven);
  if (how.type.bits < 32 && rounding != Rounding::NearestEven)
    d.reject("16-bit arithmetic rounds only to nearest");
  if (how.type.bits != 32)
    emitInDouble(d, how, arity, compute);
  else if (how.flushes || how.saturates)
    emitInDouble(d, how, arity, [](double a, double b, double c) -> double {
      return Compute{}(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    });
  else
    d.lanewise(
        how.type,
        [=](Word a, Word b, Word c) -> Word {
          float result = compute(asFloat(a), asFloat(b), asFloat(c));
          return std::isnan(result) ? lowBits(31) : std::bit_cast<uint32_t>(result);
        },
        arity);
  d.roundWith(rounding);
}

/// All operands but the last have 16 bits, and the result is `f32`.
void decodeMixed(Decoder &d, Type narrow) {
  d.needs(100);
  d.expect("rn");
  if (d.opcode != "add" && d.opcode != "sub" && d.opcode != "fma")
    d.reject("only add, sub and fma mix precisions");
  bool multiplies = d.opcode == "fma";
  d.lanewise(
      u32Type,
      [=, sign = d.opcode == "sub" ? -1.0F : 1.0F](Word a, Word b, Word c) {
        auto widened = [&](Word word) { return static_cast<float>(narrow.value(word)); };
        return f32Format.encode(multiplies ? std::fma(widened(a), widened(b), asFloat(c))
                                           : widened(a) + sign * asFloat(b));
      },
      multiplies ? 3 : 2);
}

void decodeDivision(Decoder &d, const Treatment &how) {
  // `div.approx` multiplies by a reciprocal, which is flushed when the divisor is huge.
  if (d.takeOneOf({"full", "approx"}) == 1)
    emitInDouble(d, how, 2, [](double a, double b, double) {
      return std::abs(b) > 0x1p126 ? a * 0 * (1 / b) : a / b;
    });
  else
    emitExact(d, how, 2, [](auto a, auto b, auto) { return a / b; });
}

void decodeReciprocal(Decoder &d, const Treatment &how) {
  // This form reads and writes only the high half of its double.
  if (d.take("approx") && how.type.bits == 64)
    d.lanewise(how.type,
               [=](Word a) { return how.after(1 / how.before(a & ~lowBits(32))) & ~lowBits(32); });
  else
    emitExact(d, how, 1, [](auto a, auto, auto) { return 1 / a; });
}

void decodeExtremum(Decoder &d, const Treatment &how) {
  static constexpr Operation operations[2][2] = {
      {[](double a, double b, double) { return extremum(a, b, false); },
       [](double a, double b, double) { return extremum(a, b, false, true); }},
      {[](double a, double b, double) { return extremum(a, b, true); },
       [](double a, double b, double) { return extremum(a, b, true, true); }}};
  emitInDouble(d, how, 2, operations[d.opcode == "max"][d.take("NaN")]);
}

void decodeSignChange(Decoder &d, const Treatment &how) {
  Word signs = Word{1} << (how.type.bits - 1);
  signs |= how.type.count == 2 ? signs << how.type.bits : 0;
  if (d.opcode == "copysign")
    d.lanewise(how.type, [=](Word a, Word b) { return (a & signs) | (b & ~signs); });
  else if (how.flushes && d.opcode == "neg")
    emitInDouble(d, how, 1, [](double a, double, double) { return -a; });
  else if (how.flushes)
    emitInDouble(d, how, 1, [](double a, double, double) { return std::abs(a); });
  else
    d.lanewise(how.type, [=, negates = d.opcode == "neg"](Word a) {
      return negates ? a ^ signs : a & ~signs;
    });
}

void decodeApproximation(Decoder &d, const Treatment &how) {
  static constexpr std::pair<std::string_view, Operation> functions[] = {
      {"ex2", [](double a, double, double) { return std::exp2(a); }},
      {"lg2", [](double a, double, double) { return std::log2(a); }},
      {"sin", [](double a, double, double) { return std::sin(a); }},
      {"cos", [](double a, double, double) { return std::cos(a); }},
      {"tanh", [](double a, double, double) { return std::tanh(a); }},
      {"rsqrt", [](double a, double, double) { return 1 / std::sqrt(a); }}};
  for (auto [name, function] : functions) {
    if (name == d.opcode) {
      d.expect("approx");
      emitInDouble(d, how, 1, function);
      return;
    }
  }
  d.reject("the instruction has no floating-point form");
}

} // namespace

void decodeFloatArithmetic(Decoder &d, Type type) {
  std::string_view op = d.opcode;
  if (type.bits < 16 || type.format == &tf32Format ||
      type.bits * type.count > std::max(type.bits, 32))
    d.reject("there is no arithmetic on this type");
  if (type.format == &bf16Format && op != "fma" && op != "min" && op != "max" && op != "neg" &&
      op != "abs")
    d.needs(90);
  if (std::optional<Type> narrow = type.bits == 32 ? d.takeOptionalType() : std::nullopt)
    return decodeMixed(d, *narrow);
  Treatment how{type, d.take("ftz"), d.take("sat"), d.take("relu")};
  if (op == "add")
    emitExact(d, how, 2, [](auto a, auto b, auto) { return a + b; });
  else if (op == "sub")
    emitExact(d, how, 2, [](auto a, auto b, auto) { return a - b; });
  else if (op == "mul")
    emitExact(d, how, 2, [](auto a, auto b, auto) { return a * b; });
  else if (op == "fma" || op == "mad")
    emitExact(d, how, 3, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  else if (op == "div")
    decodeDivision(d, how);
  else if (op == "rcp")
    decodeReciprocal(d, how);
  else if (op == "sqrt") {
    d.take("approx");
    emitExact(d, how, 1, [](auto a, auto, auto) { return std::sqrt(a); });
  } else if (op == "min" || op == "max")
    decodeExtremum(d, how);
  else if (op == "neg" || op == "abs" || op == "copysign")
    decodeSignChange(d, how);
  else
    decodeApproximation(d, how);
}

} // namespace heddle::emulator
