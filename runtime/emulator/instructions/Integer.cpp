// Integer arithmetic. Operands are extended to 64 bits, so one closure serves every width.

#include "runtime/emulator/instructions/Instructions.h"

namespace heddle::emulator {
namespace {

Word highProduct(Type type, Word a, Word b) {
  return static_cast<unsigned __int128>(type.integer(a)) * type.integer(b) >> type.bits;
}

/// `add.cc`, `addc`, `sub.cc`, `subc`, `mad.cc` and `madc`.
void decodeCarryChain(Decoder &d, Type type, bool writesCarry) {
  bool readsCarry = d.opcode.ends_with('c'), subtracts = d.opcode.starts_with("sub");
  bool multiplies = d.opcode.starts_with("mad");
  bool isHigh = multiplies && d.expectOneOf({"lo", "hi"}) == 1;
  Slot result = d.destination(), first = d.source(type);
  Slot factor = multiplies ? d.source(type) : d.constant(1), second = d.source(type);
  d.emitForEachLane([=](Warp &warp, int lane) {
    Word a = warp[first][lane], f = warp[factor][lane], mask = lowBits(type.bits);
    __int128 left = (isHigh ? highProduct(type, a, f) : a * f) & mask;
    __int128 right = __int128{warp[second][lane] & mask} + (readsCarry && warp.carries[lane]);
    __int128 sum = subtracts ? left - right : left + right;
    warp[result][lane] = static_cast<Word>(sum);
    if (writesCarry)
      warp.carries[lane] = sum >> type.bits != 0;
  });
}

void decodeProduct(Decoder &d, Type type) {
  int arity = d.opcode.starts_with("mad") ? 3 : 2;
  Word addend = arity == 3 ? lowBits(64) : 0;
  int part = d.expectOneOf({"lo", "hi", "wide"});
  if (d.opcode.ends_with("24"))
    d.lanewise(
        type,
        [=, narrow = Type{type.kind, 24}](Word a, Word b, Word c) {
          return (narrow.extend(a) * narrow.extend(b) >> 16 * part) + (c & addend);
        },
        arity);
  else if (part == 1)
    d.lanewise(
        type, [=](Word a, Word b, Word c) { return highProduct(type, a, b) + (c & addend); },
        arity);
  else
    d.lanewise(
        type,
        [=](Word a, Word b, Word c) { return type.extend(a) * type.extend(b) + (c & addend); },
        arity);
}

void decodeSum(Decoder &d, Type type) {
  bool subtracts = d.opcode == "sub";
  if (d.take("sat"))
    d.lanewise(type, [=](Word a, Word b) {
      return type.saturate(type.integer(a) + (subtracts ? -type.integer(b) : type.integer(b)));
    });
  else if (subtracts)
    d.lanewise(type, [](Word a, Word b) { return a - b; });
  else if (type.count == 1)
    d.lanewise(type, [](Word a, Word b) { return a + b; });
  else
    d.lanewise(type, [=](Word a, Word b) { return reduce(Reduction::Add, type, a, b); });
}

void decodeExtremum(Decoder &d, Type type) {
  bool isMax = d.opcode == "max", clampsAtZero = d.take("relu");
  if (type.count == 1 && !clampsAtZero)
    d.lanewise(type, [=](Word a, Word b) {
      return type.less(type.extend(a), type.extend(b)) == isMax ? b : a;
    });
  else
    d.lanewise(type, [=](Word a, Word b) {
      Word result = reduce(isMax ? Reduction::Max : Reduction::Min, type, a, b);
      return clampsAtZero ? reduce(Reduction::Max, type, result, 0) : result;
    });
}

/// Division by zero is no fault on a GPU: it gives all ones.
void decodeDivision(Decoder &d, Type type) {
  d.lanewise(type, [type, wantsRemainder = d.opcode == "rem"](Word a, Word b) {
    __int128 dividend = type.integer(a), divisor = type.integer(b);
    if (divisor == 0)
      return lowBits(64);
    return static_cast<Word>(wantsRemainder ? dividend % divisor : dividend / divisor);
  });
}

void decodeDotProduct(Decoder &d, Type type) {
  int count = d.opcode == "dp4a" ? 4 : 2;
  int skipped = count == 2 ? 16 * d.expectOneOf({"lo", "hi"}) : 0;
  Type left{type.kind, 32 / count}, right{d.takeType().kind, 8};
  d.lanewise(type, [=](Word a, Word b, Word c) {
    for (int i = 0; i < count; ++i)
      c += left.extend(a >> i * left.bits) * right.extend(b >> (skipped + 8 * i));
    return c;
  });
}

void decodeIntegerArithmetic(Decoder &d, Type type) {
  std::string_view op = d.opcode;
  if (type.count > 1 && op != "add" && op != "min" && op != "max")
    d.reject("the instruction has no packed form");
  if (bool writesCarry = d.take("cc"); writesCarry || op.ends_with('c'))
    decodeCarryChain(d, type, writesCarry);
  else if (op == "add" || op == "sub")
    decodeSum(d, type);
  else if (op.starts_with("mul") || op.starts_with("mad"))
    decodeProduct(d, type);
  else if (op == "min" || op == "max")
    decodeExtremum(d, type);
  else if (op == "div" || op == "rem")
    decodeDivision(d, type);
  else if (op == "neg")
    d.lanewise(type, [](Word a) { return -a; });
  else if (op == "abs")
    d.lanewise(type, [=](Word a) { return type.integer(a) < 0 ? -a : a; });
  else if (op == "sad")
    d.lanewise(type, [=](Word a, Word b, Word c) {
      return c + (type.integer(a) < type.integer(b) ? b - a : a - b);
    });
  else if (op.starts_with("dp"))
    decodeDotProduct(d, type);
  else
    d.reject("the instruction has no integer form");
}

} // namespace

bool decodeArithmetic(Decoder &d) {
  static constexpr std::string_view opcodes[] = {
      "add",  "sub",  "mul",   "mad",  "fma",  "div",   "rem",   "min",     "max", "neg",
      "abs",  "addc", "subc",  "madc", "sad",  "rcp",   "ex2",   "lg2",     "sin", "cos",
      "tanh", "sqrt", "rsqrt", "dp4a", "dp2a", "mul24", "mad24", "copysign"};
  if (!std::ranges::count(opcodes, d.opcode))
    return false;
  Type type = d.takeType();
  if (type.isFloat())
    decodeFloatArithmetic(d, type);
  else
    decodeIntegerArithmetic(d, type);
  return true;
}

} // namespace heddle::emulator
