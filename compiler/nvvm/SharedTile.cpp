#include "compiler/nvvm/SharedTile.h"

namespace heddle::compiler {

SharedTile::SharedTile(Launch &launch, tile::SharedType type, Value start)
    : launch(launch), b(launch.b), type(type), axes(tile::axesOf(type)),
      bits(storageBits(expr::dtypeOf(type))), panel(type.getPanelBytes()),
      swizzle(type.isSwizzled() ? panel - 16 : 0), start(start) {}

SharedTile &SharedTile::from(Value row, Value byte) {
  Value plain = b.add(b.mul(row, panel), b.rem(byte, panel));
  swizzled = b.add(b.bitXor(plain, b.bitAnd(b.shr(plain, 3), swizzle)),
                   b.mul(b.div(byte, panel), type.getRows() * panel));
  bases.clear();
  return *this;
}

/// A tile that is smaller than an axis is one warp's, which has the low digits of the position.
SharedTile &SharedTile::fromThread(Value thread, Value moreRows, Value moreBytes) {
  auto position = [&](tile::Axis axis) {
    Value whole = launch.positionAlong(axis.name, thread);
    return axis.size < launch.op.getLayout(axis.name).getSize() ? b.rem(whole, axis.size) : whole;
  };
  Value row = b.i32(0);
  for (tile::Axis axis : llvm::drop_end(axes))
    row = b.add(b.mul(row, axis.size), position(axis));
  return from(b.add(row, moreRows), b.add(b.div(b.mul(position(axes.back()), bits), 8), moreBytes));
}

SharedTile &SharedTile::fromLayouts() { return fromThread(launch.thread, b.i32(0), b.i32(0)); }

SharedTile &SharedTile::fromMatrixLanes(ArrayRef<tile::Axis> spread, bool isAcrossFirst) {
  isTransposed = spread.back().name == axes.back().name;
  Value lane = launch.lane(), first = b.rem(b.div(lane, 8), 2), second = b.div(lane, 16);
  if (isTransposed != isAcrossFirst)
    std::swap(first, second);
  return fromThread(b.bitAnd(launch.thread, -tile::lanesPerWarp),
                    b.add(b.rem(lane, 8), b.mul(first, 8)), b.mul(second, 16));
}

SharedAddress SharedTile::at(int row, int byte) {
  int low = row % 8 * panel + byte % panel;
  low ^= (low >> 3) & swizzle;
  // Only the bits of the piece's number can meet the thread's.
  int piece = low & swizzle;
  Value &base = bases[piece];
  if (!base)
    base = b.add(start, b.bitXor(swizzled, piece));
  return {base, low - piece + (row - row % 8) * panel + byte / panel * type.getRows() * panel};
}

SharedAddress SharedTile::at(const Offsets &offsets) {
  int row = 0;
  for (tile::Axis axis : llvm::drop_end(axes))
    row = row * axis.size + offsets.lookup(axis.name) % axis.size;
  return at(row, offsets.lookup(axes.back().name) % axes.back().size * bits / 8);
}

static NVVM::LdStMatrixShapeAttr eightByEight(Thread &b) {
  return NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8);
}

Values SharedTile::loadMatrices(const Offsets &offsets) {
  auto four =
      LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  Value loaded =
      NVVM::LdMatrixOp::create(b, four, launch.pointerTo(at(offsets)), 4,
                               isTransposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                               eightByEight(b), NVVM::LdStMatrixEltType::B16);
  return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, loaded, i);
  });
}

void SharedTile::storeMatrices(const Offsets &offsets, ValueRange registers) {
  NVVM::StMatrixOp::create(b, launch.pointerTo(at(offsets)), registers,
                           isTransposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                           eightByEight(b), NVVM::LdStMatrixEltType::B16);
}

} // namespace heddle::compiler
