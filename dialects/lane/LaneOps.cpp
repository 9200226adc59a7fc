#include "dialects/lane/Lane.h"
#include "dialects/tile/Tile.h"

using namespace mlir;
using namespace heddle;
using namespace heddle::lane;

#include "dialects/lane/LaneDialect.cpp.inc"
#include "dialects/lane/LaneEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/lane/LaneOps.cpp.inc"

void LaneDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/lane/LaneOps.cpp.inc"
      >();
}

//===- Launches and their threads -------------------------------------------------------------===//

static LogicalResult verifyHasCluster(Operation *op) {
  auto launch = op->getParentOfType<tile::LaunchOp>();
  if (!launch || launch.getBlocks() == 1)
    return op->emitOpError("needs a launch whose clusters have several blocks");
  return success();
}

LogicalResult LaunchIdOp::verify() {
  auto launch = (*this)->getParentOfType<tile::LaunchOp>();
  auto differs = [&](LaunchIdOp other) {
    return WalkResult(success(other.getCount() == getCount()));
  };
  if (!launch || launch.walk(differs).wasInterrupted())
    return emitOpError("must be in a launch, and agree with any other on the count");
  return success();
}

LogicalResult BarrierOp::verify() {
  return getScope() == Scope::Cluster ? verifyHasCluster(*this) : success();
}

LogicalResult ShuffleOp::verify() {
  if (getDistance() >= tile::lanesPerWarp)
    return emitOpError("reaches outside the warp");
  return success();
}

//===- Memory ---------------------------------------------------------------------------------===//

static LogicalResult verifyAccess(Operation *op, expr::TensorType tensor, ValueRange subscripts,
                                  Type element) {
  if (tensor.getRank() != std::ssize(subscripts))
    return op->emitOpError("needs ") << tensor.getRank() << " subscripts";
  if (tensor.isEncoded())
    return op->emitOpError("cannot address a packed or sparse tensor");
  if (element != tensor.getElementType())
    return op->emitOpError("must have the tensor's element type");
  return success();
}

static LogicalResult verifyVector(Operation *op) {
  if (op->getNumResults() == 0 || !llvm::all_equal(op->getResultTypes()))
    return op->emitOpError("needs one or more results of one type");
  unsigned bits = op->getNumResults() * storageBits(expr::dtypeOf(op->getResult(0)));
  if (!llvm::isPowerOf2_32(bits) || bits > 128)
    return op->emitOpError("must read a power of two of bytes, up to 16");
  return success();
}

static LogicalResult verifyAtomic(Operation *op, std::optional<expr::Combiner> combiner,
                                  Value value) {
  if (combiner == expr::Combiner::Prod)
    return op->emitOpError("has no atomic product");
  if (combiner && storageBits(expr::dtypeOf(value)) < 32)
    return op->emitOpError("combines only values of 32 or 64 bits");
  return success();
}

LogicalResult LoadOp::verify() {
  expr::TensorType tensor = getTensor().getType();
  if (failed(verifyVector(*this)) ||
      failed(verifyAccess(*this, tensor, getSubscripts(), getType(0))))
    return failure();
  if (getNumResults() > 1 && (tensor.getRank() == 0 || tensor.getStride(tensor.getRank() - 1) != 1))
    return emitOpError("reads a vector along a dimension that is not contiguous");
  return success();
}

LogicalResult StoreOp::verify() {
  if (expr::TensorOp tensor = expr::declarationOf(getTensor());
      tensor && tensor.getRole() == expr::Role::Input)
    return emitOpError("writes an input");
  if (failed(verifyAccess(*this, getTensor().getType(), getSubscripts(), getValue().getType())))
    return failure();
  return verifyAtomic(*this, getCombiner(), getValue());
}

LogicalResult LoadSharedOp::verify() { return verifyVector(*this); }

LogicalResult StoreSharedOp::verify() {
  if (getRank() && failed(verifyHasCluster(*this)))
    return failure();
  return verifyAtomic(*this, getCombiner(), getValue());
}

//===- Packed arithmetic ----------------------------------------------------------------------===//

LogicalResult PackedOp::verify() {
  if (getCombiner() == expr::Combiner::Prod)
    return emitOpError("has no packed product");
  return success();
}
