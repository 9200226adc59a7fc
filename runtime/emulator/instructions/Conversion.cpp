// `cvt` in all its forms.

#include "runtime/emulator/instructions/Instructions.h"

#include <cmath>

namespace heddle::emulator {
namespace {

struct Conversion {
  Type to, from;
  Rounding rounding;
  int integerRounding; ///< As a `Rounding`, or -1.
  bool flushes, saturates, staysFinite, clampsAtZero;

  double read(Word word) const {
    double value = from.value(word);
    if (flushes && from.format == &f32Format)
      value = f32Format.flush(value);
    switch (integerRounding) {
    case static_cast<int>(Rounding::NearestEven):
      return std::nearbyint(value);
    case static_cast<int>(Rounding::Zero):
      return std::trunc(value);
    case static_cast<int>(Rounding::Down):
      return std::floor(value);
    case static_cast<int>(Rounding::Up):
      return std::ceil(value);
    default:
      return value;
    }
  }

  Word writeFloat(double value) const {
    if (saturates)
      value = value > 0 ? std::min(value, 1.0) : 0.0;
    if (clampsAtZero && value <= 0)
      value = 0;
    Word bits = to.format->encode(value, rounding, staysFinite);
    if (flushes && to.format == &f32Format)
      return f32Format.encode(f32Format.flush(f32Format.decode(bits)));
    return to.format == &tf32Format ? bits << tf32Padding : bits;
  }

  Word writeInteger(double value) const {
    if (std::isnan(value))
      return from.bits == 64 || to.bits == 64 ? to.extend(Word{1} << (to.bits - 1)) : 0;
    return to.saturate(static_cast<__int128>(std::clamp(value, -0x1p65, 0x1p65)));
  }
};

/// The integer as a double whose last bit tells if any were lost, so that it can be rounded again.
double roundToOdd(__int128 value) {
  auto magnitude = static_cast<Word>(value < 0 ? -value : value);
  if (int lost = std::bit_width(magnitude) - 53; lost > 0 && (magnitude & lowBits(lost)))
    magnitude = (magnitude & ~lowBits(lost)) | Word{1} << lost;
  return value < 0 ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

/// `cvt.pack.sat`: two saturated integers below the low bits of a third operand.
void decodePack(Decoder &d) {
  d.expect("sat");
  Type to = d.takeType(), from = d.takeType();
  int arity = d.takeOptionalType() ? 3 : 2;
  if (to.bits > 16)
    d.reject("cannot pack to this type");
  d.lanewise(
      from,
      [=](Word a, Word b, Word c) {
        auto narrow = [&](Word x) { return to.saturate(from.integer(x)) & lowBits(to.bits); };
        return (c << to.bits | narrow(a)) << to.bits | narrow(b);
      },
      arity);
}

void decodeFromInteger(Decoder &d, const Conversion &how) {
  Type to = how.to, from = how.from;
  if (!to.isFloat() && how.saturates) {
    d.lanewise(from, [=](Word a) { return to.saturate(from.integer(a)); });
  } else if (!to.isFloat()) {
    d.lanewise(from, [=](Word a) { return to.extend(from.extend(a)); });
  } else if (to.bits < 64) {
    d.lanewise(from, [=](Word a) { return how.writeFloat(roundToOdd(from.integer(a))); });
  } else {
    d.lanewise(from, [=](Word a) {
      a = from.extend(a);
      return how.writeFloat(static_cast<double>(
          from.isSigned() ? static_cast<long double>(static_cast<int64_t>(a)) : a));
    });
    d.roundWith(how.rounding);
  }
}

void decodeFromFloat(Decoder &d, const Conversion &how) {
  Type to = how.to, from = how.from;
  if (!to.isFloat())
    d.lanewise(from, [=](Word a) { return how.writeInteger(how.read(a)); });
  else if (to.count == 1)
    d.lanewise(from, [=](Word a) { return how.writeFloat(how.read(a)); });
  else if (from.count == 1)
    d.lanewise(from, [=](Word high, Word low) {
      return how.writeFloat(how.read(high)) << to.bits | how.writeFloat(how.read(low));
    });
  else
    d.lanewise(from, [=](Word a) {
      return how.writeFloat(how.read(a >> from.bits)) << to.bits | how.writeFloat(how.read(a));
    });
}

} // namespace

bool decodeConversion(Decoder &d) {
  if (d.opcode != "cvt")
    return false;
  if (d.take("pack")) {
    decodePack(d);
    return true;
  }
  Conversion how{d.takeType(),
                 d.takeType(),
                 d.takeRounding().value_or(Rounding::NearestEven),
                 d.takeOneOf({"rni", "rzi", "rmi", "rpi"}),
                 d.take("ftz"),
                 d.take("sat"),
                 d.take("satfinite"),
                 d.take("relu")};
  for (Type type : {how.to, how.from})
    if (type.isFloat() && type.bits == 8)
      d.needs(89);
  if (how.from.isFloat())
    decodeFromFloat(d, how);
  else
    decodeFromInteger(d, how);
  return true;
}

} // namespace heddle::emulator
