#pragma once

#include "runtime/emulator/Decoder.h"

namespace heddle::emulator {

/// Each file of this folder decodes one family of instructions. It returns false, having taken
/// nothing from the decoder, for an instruction of another family.
bool decodeControl(Decoder &d);
bool decodeArithmetic(Decoder &d);
bool decodeBits(Decoder &d);
bool decodeComparison(Decoder &d);
bool decodeConversion(Decoder &d);
bool decodeMemory(Decoder &d);
bool decodeCollective(Decoder &d);
bool decodeBarrier(Decoder &d);
bool decodeCopy(Decoder &d);
bool decodeMma(Decoder &d);
bool decodeWgmma(Decoder &d);

/// The half of `decodeArithmetic` that is for floats.
void decodeFloatArithmetic(Decoder &d, Type type);

} // namespace heddle::emulator
