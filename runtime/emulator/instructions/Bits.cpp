// Logic, shifts and bit fields.

#include "runtime/emulator/instructions/Instructions.h"

namespace heddle::emulator {
namespace {

uint32_t low32(Word word) { return static_cast<uint32_t>(word); }

Word shiftRight(Type type, Word word, uint32_t count) {
  word = type.extend(word);
  if (type.isSigned())
    return static_cast<int64_t>(word) >> std::min(count, 63U);
  return count < 64 ? word >> count : 0;
}

void decodeLookupTable(Decoder &d) {
  d.lanewise(d.takeType(), [](Word a, Word b, Word c, Word table) {
    Word result = 0;
    for (int row = 0; row < 8; ++row)
      if (table >> row & 1)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
  });
}

void decodeFunnelShift(Decoder &d) {
  bool isLeft = d.expectOneOf({"r", "l"}), clamps = d.expectOneOf({"wrap", "clamp"});
  d.lanewise(d.takeType(), [=](Word a, Word b, Word c) {
    uint32_t count = clamps ? std::min(low32(c), 32U) : c & 31;
    Word both = b << 32 | low32(a);
    return isLeft ? both << count >> 32 : both >> count;
  });
}

void decodePermute(Decoder &d) {
  // Each mode picks, by the two low bits of the selector, one of four plain selectors.
  static constexpr uint16_t selectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  int mode = d.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  d.lanewise(d.takeType(), [=](Word a, Word b, Word c) {
    Word bytes = b << 32 | low32(a), selector = mode < 0 ? c : selectors[mode][c & 3], result = 0;
    for (int i = 0; i < 4; ++i, selector >>= 4) {
      Word byte = bytes >> 8 * (selector & 7) & 0xff;
      result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
  });
}

void decodeExtractField(Decoder &d) {
  Type type = d.takeType();
  d.lanewise(type, [=](Word a, Word start, Word length) -> Word {
    int bits = std::min(static_cast<int>(length & 0xff), 64);
    return bits ? Type{type.kind, bits}.extend(shiftRight(type, a, start & 0xff)) : 0;
  });
}

void decodeInsertField(Decoder &d) {
  d.lanewise(d.takeType(), [](Word field, Word into, Word start, Word length) {
    start &= 0xff;
    if (start >= 64)
      return into;
    Word mask = lowBits(static_cast<int>(length & 0xff)) << start;
    return (into & ~mask) | (field << start & mask);
  });
}

void decodeFindBit(Decoder &d) {
  Type type = d.takeType();
  d.lanewise(type, [type, givesShift = d.take("shiftamt")](Word a) -> Word {
    a = type.extend(a);
    int width = std::bit_width(type.less(a, 0) ? ~a : a);
    return givesShift && width ? type.bits - width : width - 1;
  });
}

void decodeMask(Decoder &d) {
  bool clamps = d.expectOneOf({"wrap", "clamp"});
  d.lanewise(d.takeType(), [=](Word start, Word length) {
    auto limit = [=](Word count) { return clamps ? std::min(low32(count), 32U) : count & 31; };
    return lowBits(static_cast<int>(limit(length))) << limit(start);
  });
}

void decodeExtend(Decoder &d) {
  bool clamps = d.expectOneOf({"wrap", "clamp"});
  Type type = d.takeType();
  d.lanewise(type, [=](Word a, Word count) -> Word {
    int bits = static_cast<int>(clamps ? std::min(low32(count), 32U) : count & 31);
    return bits ? Type{type.kind, bits}.extend(a) : 0;
  });
}

/// The instructions whose only modifier is their type.
void decodePlain(Decoder &d, Type type) {
  std::string_view op = d.opcode;
  if (op == "and")
    d.lanewise(type, [](Word a, Word b) { return a & b; });
  else if (op == "or")
    d.lanewise(type, [](Word a, Word b) { return a | b; });
  else if (op == "xor")
    d.lanewise(type, [](Word a, Word b) { return a ^ b; });
  else if (op == "not")
    d.lanewise(type, [](Word a) { return ~a; });
  else if (op == "cnot")
    d.lanewise(type, [=](Word a) -> Word { return type.extend(a) == 0; });
  else if (op == "shl")
    d.lanewise(type, [](Word a, Word b) { return low32(b) < 64 ? a << low32(b) : 0; });
  else if (op == "shr")
    d.lanewise(type, [=](Word a, Word b) { return shiftRight(type, a, low32(b)); });
  else if (op == "popc")
    d.lanewise(type, [=](Word a) -> Word { return std::popcount(type.extend(a)); });
  else if (op == "clz")
    d.lanewise(type, [=](Word a) -> Word { return type.bits - std::bit_width(type.extend(a)); });
  else
    d.lanewise(type, [=](Word a) {
      Word reversed = 0;
      for (int i = 0; i < type.bits; ++i)
        reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
}

} // namespace

bool decodeBits(Decoder &d) {
  static constexpr std::string_view plain[] = {"and", "or",  "xor",  "not", "cnot",
                                               "shl", "shr", "popc", "clz", "brev"};
  static constexpr std::pair<std::string_view, void (*)(Decoder &)> others[] = {
      {"lop3", decodeLookupTable}, {"shf", decodeFunnelShift}, {"prmt", decodePermute},
      {"bfe", decodeExtractField}, {"bfi", decodeInsertField}, {"bfind", decodeFindBit},
      {"bmsk", decodeMask},        {"szext", decodeExtend}};
  if (std::ranges::count(plain, d.opcode))
    decodePlain(d, d.takeType());
  for (auto [name, decode] : others)
    if (name == d.opcode)
      decode(d);
  return d.instruction.action != nullptr;
}

} // namespace heddle::emulator
