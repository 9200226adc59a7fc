// What keeps the NaN of an excluded term out of a product; see tiles/GenerateExclusions.cpp.

#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/SharedTile.h"

namespace heddle::compiler {

/// Each lane has positions along the sum, and the warps share out what lies across it.
static void clearOperand(Launch &launch, Value operand, Value kept, tile::Axis depth) {
  Thread &b = launch.b;
  auto type = cast<tile::SharedType>(operand.getType());
  StringAttr axis = tile::axesOf(kept).front().name;
  int bytes = storageBits(expr::dtypeOf(type)) / 8;
  bool isAlongRows = type.getNames().back() == depth.name;
  Values zeros =
      isAlongRows ? Values{b.constant(b.getIntegerType(8 * bytes), 0)} : Values(4, b.i32(0));
  int count = isAlongRows ? type.getRows() : type.getRowBytes() / 16;
  SmallVector<int> offsets = launch.op.getLayout(axis).getRegisterOffsets();
  auto clearAcross = [&](ValueRange across) {
    for (auto [offset, isKept] : llvm::zip(offsets, launch.valuesOf(kept))) {
      Value position = b.add(launch.positionAlong(axis), offset);
      b.when(b.both(b.bitXor(isKept, -1), b.below(position, depth.size)), [&] {
        SharedTile shared(launch, type, launch.scalarOf(operand));
        isAlongRows ? shared.from(across.front(), b.mul(position, bytes))
                    : shared.from(position, b.mul(across.front(), 16));
        launch.storeShared(shared.at(0, 0), zeros);
      });
    }
    return Values{b.add(across.front(), launch.op.getWarps())};
  };
  b.loop(
      b.div(launch.thread, tile::lanesPerWarp),
      [&](ValueRange across) { return b.below(across.front(), count); }, clearAcross);
}

void clearExcluded(Launch &launch, tile::DotOp op) {
  if (!op.clears())
    return;
  launch.b.when(op.getIsEdge() ? launch.scalarOf(op.getIsEdge()) : Value(), [&] {
    // Another warp may still be using the tile for an earlier product.
    if (op.getB().getDefiningOp<tile::ViewOp>() || op.clearsAgain())
      launch.synchroniseGroup();
    if (op.getKeptA())
      clearOperand(launch, op.getA(), op.getKeptA(), op.getDepthAxis());
    if (op.getKeptB())
      clearOperand(launch, op.getB(), op.getKeptB(), op.getDepthAxis());
    if (op.getUnit() == tile::Unit::Wgmma)
      launch.fenceAsyncProxy();
    launch.synchroniseGroup();
  });
}

/// One multiply-add looks at two elements. It may overflow, and then only errs on the safe side.
void lower(Launch &launch, tile::AllFiniteOp op) {
  constexpr size_t chains = 4;
  Thread &b = launch.b;
  const Values &elements = launch.valuesOf(op.getInput());
  Type type = elements.front().getType();
  Values sums(std::min(chains, (elements.size() + 1) / 2), b.real(type, 0));
  for (size_t i = 0; i < elements.size(); i += 2) {
    Value &sum = sums[i / 2 % chains];
    sum = LLVM::FMAOp::create(b, elements[i], elements[std::min(i + 1, elements.size() - 1)], sum);
  }
  Value total = sums.pop_back_val();
  for (Value sum : sums)
    total = b.make<LLVM::FAddOp>(total, sum);
  Value isFinite = LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::olt, LLVM::FAbsOp::create(b, total),
                                        b.real(type, std::numeric_limits<double>::infinity()));
  launch.define(op, {b.inAllLanes(isFinite)});
}

} // namespace heddle::compiler
