#include "dialects/tile/Tile.h"

using namespace mlir;
using namespace heddle;
using namespace heddle::tile;

/// Reads `[%base : i32 + 2 * axis inside, ...]`.
static ParseResult parseSubscripts(OpAsmParser &parser,
                                   SmallVectorImpl<OpAsmParser::UnresolvedOperand> &bases,
                                   SmallVectorImpl<Type> &types, ArrayAttr &along,
                                   DenseI32ArrayAttr &steps, DenseBoolArrayAttr &inside) {
  mlir::Builder &builder = parser.getBuilder();
  SmallVector<Attribute> axes;
  SmallVector<int32_t> stepList;
  SmallVector<bool> insideList;
  auto parseOne = [&]() -> ParseResult {
    std::string axis;
    int32_t step = 1;
    if (parser.parseOperand(bases.emplace_back()) || parser.parseColonType(types.emplace_back()))
      return failure();
    if (succeeded(parser.parseOptionalPlus()) &&
        ((parser.parseOptionalInteger(step).has_value() && parser.parseStar()) ||
         parser.parseKeywordOrString(&axis)))
      return failure();
    axes.push_back(builder.getStringAttr(axis));
    stepList.push_back(step);
    insideList.push_back(succeeded(parser.parseOptionalKeyword("inside")));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne))
    return failure();
  along = builder.getArrayAttr(axes);
  steps = builder.getDenseI32ArrayAttr(stepList);
  inside = builder.getDenseBoolArrayAttr(insideList);
  return success();
}

static void printSubscripts(OpAsmPrinter &printer, Operation *, ValueRange bases, TypeRange,
                            ArrayAttr along, DenseI32ArrayAttr steps, DenseBoolArrayAttr inside) {
  printer << '[';
  llvm::interleaveComma(llvm::seq(bases.size()), printer, [&](size_t d) {
    printer << bases[d] << " : " << bases[d].getType();
    if (auto axis = cast<StringAttr>(along[d]); !axis.empty()) {
      printer << " + " << (steps[d] == 1 ? "" : std::to_string(steps[d]) + " * ");
      printer.printKeywordOrString(axis.getValue());
    }
    printer << (inside[d] ? " inside" : "");
  });
  printer << ']';
}

#include "dialects/tile/TileDialect.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/tile/TileOps.cpp.inc"

void TileDialect::initialize() {
  registerTypesAndAttributes();
  addOperations<
#define GET_OP_LIST
#include "dialects/tile/TileOps.cpp.inc"
      >();
}

static bool hasAxesOf(Type wide, Type narrow) {
  return llvm::all_of(axesOf(narrow), [&](Axis axis) { return bool(findAxis(wide, axis.name)); });
}

//===- Launches -------------------------------------------------------------------------------===//

LayoutAttr LaunchOp::getLayout(StringAttr axis) {
  return getLayouts() ? getLayouts()->getAs<LayoutAttr>(axis) : nullptr;
}

static LogicalResult verifyLayouts(LaunchOp launch, Operation *op, RegistersType type) {
  int taken = 0;
  for (Axis axis : axesOf(type)) {
    LayoutAttr layout = launch.getLayout(axis.name);
    if (!layout || (axis.size != Axis::partial && layout.getSize() != axis.size))
      return op->emitOpError("has no layout of the right size for the axis ") << axis.name;
    if (taken & layout.getThreadMask())
      return op->emitOpError("spreads two axes over the same threads");
    taken |= layout.getThreadMask();
  }
  return success();
}

LogicalResult LaunchOp::verifyRegions() {
  auto verifyOp = [&](Operation *op) -> LogicalResult {
    if (isa<expr::ApplyOp, expr::CastOp>(op)) {
      SmallVector<Axis> axes;
      for (Value operand : op->getOperands()) {
        if (isa<PendingType, SharedType>(operand.getType()))
          return op->emitOpError("uses a tile that is not in registers");
        axes.append(axesOf(operand));
      }
      Type result = op->getResult(0).getType();
      if (result != tileOf(axes, getElementTypeOrSelf(result)))
        return op->emitOpError("must have exactly the axes of its operands");
    }
    for (Type type : op->getResultTypes())
      if (auto tile = dyn_cast<RegistersType>(type);
          tile && getLayouts() && failed(verifyLayouts(*this, op, tile)))
        return failure();
    return success();
  };
  return failure(walk([&](Operation *op) { return WalkResult(verifyOp(op)); }).wasInterrupted());
}

//===- Registers ------------------------------------------------------------------------------===//

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1 || !getType().getElementType().isInteger(32))
    return emitOpError("must give i32 along one axis");
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (!hasAxesOf(getType(), getInput().getType()))
    return emitOpError("cannot drop an axis");
  return success();
}

LogicalResult FetchOp::verify() {
  SmallVector<Axis> axes = axesOf(getInput());
  if (int64_t repeat = findAxis(getType(), axes.front().name).size / axes.front().size;
      axes.size() == 2 && llvm::isPowerOf2_64(repeat))
    axes.front().size *= repeat;
  if (getType() != tileOf(axes, getInput().getType().getElementType()))
    return emitOpError("must keep the axes and the element type");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (!findAxis(getInput().getType(), getAxisAttr()))
    return emitOpError("reduces an axis that its input lacks");
  if (findAxis(getType(), getAxisAttr()).size != Axis::partial)
    return emitOpError("must drop the axis, or leave it partial");
  return success();
}

LogicalResult ScanOp::verify() {
  SmallVector<Axis> axes = axesOf(getTerm());
  if (!findAxis(getTerm().getType(), getAxisAttr()))
    return emitOpError("scans an axis that its term lacks");
  llvm::erase_if(axes, [&](Axis axis) { return axis.name == getAxisAttr(); });
  if (axes != axesOf(getStart()))
    return emitOpError("must start from a tile with its term's other axes");
  return success();
}

//===- Accesses -------------------------------------------------------------------------------===//

std::optional<int> Access::contiguousDimension() const {
  for (int d = type().getRank() - 1; d >= 0; --d)
    if (subscripts[d].axis && subscripts[d].step == 1 && type().getStride(d) == 1)
      return d;
  return std::nullopt;
}

StringAttr Access::axisAlong(int dimension) const {
  SmallVector<Axis> gathered = axesOf(subscripts[dimension].base);
  return subscripts[dimension].axis || gathered.size() != 1 ? subscripts[dimension].axis
                                                            : gathered[0].name;
}

std::optional<int> Access::dimensionOf(StringAttr axis) const {
  for (auto [d, subscript] : llvm::enumerate(subscripts))
    if (subscript.axis == axis)
      return d;
  return std::nullopt;
}

OperationState Access::state(Location location, StringRef name, ValueRange leading) const {
  mlir::Builder builder(location.getContext());
  OperationState state(location, name, leading, {});
  state.addOperands(tensor);
  SmallVector<Attribute> along;
  SmallVector<int32_t> steps;
  SmallVector<bool> inside;
  for (const Subscript &subscript : subscripts) {
    state.addOperands(subscript.base);
    along.push_back(subscript.axis ? subscript.axis : builder.getStringAttr(""));
    steps.push_back(subscript.step);
    inside.push_back(subscript.isInside);
  }
  state.addAttribute("along", builder.getArrayAttr(along));
  state.addAttribute("steps", builder.getDenseI32ArrayAttr(steps));
  state.addAttribute("inside", builder.getDenseBoolArrayAttr(inside));
  return state;
}

static LogicalResult verifyAccess(Operation *op, const Access &access, Type tile) {
  if (static_cast<int>(access.subscripts.size()) != access.type().getRank())
    return op->emitOpError("needs ") << access.type().getRank() << " subscripts";
  auto shared = dyn_cast<SharedType>(tile);
  auto bitsOf = [](Type type) { return storageBits(expr::dtypeOf(type)); };
  if (Type element = access.type().getElementType();
      getElementTypeOrSelf(tile) != element &&
      !(shared && bitsOf(element) == 8 && bitsOf(tile) == 16))
    return op->emitOpError("must keep the tensor's element type");
  for (const Subscript &subscript : access.subscripts) {
    if ((!shared && !hasAxesOf(tile, subscript.base.getType())) ||
        (subscript.axis && !findAxis(tile, subscript.axis)))
      return op->emitOpError("has a subscript along an axis that the tile lacks");
    if (shared && !axesOf(subscript.base).empty() &&
        (axesOf(subscript.base).size() > 1 || shared.getNames().size() != 2 ||
         access.dimensionOf(shared.getNames().front())))
      return op->emitOpError("can gather only whole rows into shared memory");
  }
  if (shared) {
    std::optional<int> contiguous = access.contiguousDimension();
    if (!contiguous || access.subscripts[*contiguous].axis != shared.getNames().back())
      return op->emitOpError("must keep the contiguous axis last");
  }
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, Access::of(*this), getType()); }
LogicalResult StageOp::verify() { return verifyAccess(*this, Access::of(*this), getType()); }

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, Access::of(*this), getValue().getType());
}

LogicalResult CopyOp::verify() {
  if (!getTarget().getDefiningOp<AcquireOp>())
    return emitOpError("must copy into an acquired slot");
  return verifyAccess(*this, Access::of(*this), getTarget().getType());
}

template <typename SlotOp>
static LogicalResult verifySlot(SlotOp op) {
  if (!llvm::equal(op.getResultTypes(), op.getChannel().getType().getTiles()))
    return op.emitOpError("must give the tiles of its channel");
  return success();
}

LogicalResult AcquireOp::verify() { return verifySlot(*this); }
LogicalResult WaitOp::verify() { return verifySlot(*this); }

//===- Products -------------------------------------------------------------------------------===//

SmallVector<Operation *> tile::readersOf(Operation *op) {
  SmallVector<Operation *> readers;
  for (Operation *user : op->getUsers())
    readers.append(isa<ViewOp>(user) ? readersOf(user) : SmallVector{user});
  return readers;
}

LogicalResult PutOp::verify() {
  if (getInput().getType() != tileOf(axesOf(getType()), getType().getElementType()))
    return emitOpError("must keep the axes and the element type");
  return success();
}

LogicalResult ViewOp::verify() {
  SharedType from = getInput().getType(), to = getType();
  if (from.getElementType() != to.getElementType() || from.getRows() != to.getRows() ||
      from.getPanelBytes() != to.getPanelBytes() || from.getRowBytes() < to.getRowBytes())
    return emitOpError("must keep the rows, the element type and whole panels");
  return success();
}

RegistersType DotOp::getTileType() {
  auto pending = dyn_cast<PendingType>(getType());
  return pending ? pending.getTile() : cast<RegistersType>(getType());
}

SmallVector<Axis> DotOp::getRowAxes() {
  return llvm::map_to_vector(getRows().getAsRange<StringAttr>(),
                             [&](StringAttr name) { return findAxis(getType(), name); });
}

static Axis axisOfB(DotOp dot, bool isKept) {
  for (Axis axis : axesOf(dot.getB()))
    if (bool(findAxis(dot.getType(), axis.name)) == isKept)
      return axis;
  return {};
}

Axis DotOp::getColumnAxis() { return axisOfB(*this, true); }
Axis DotOp::getDepthAxis() { return axisOfB(*this, false); }

bool DotOp::clearsAgain() {
  auto isOlder = [&](Value tile) { return tile.getParentBlock() != (*this)->getBlock(); };
  return (getKeptA() && isOlder(getA())) || (getKeptB() && isOlder(getB()));
}

LogicalResult DotOp::verify() {
  if (getB().getType().getRank() != 2 || !getColumnAxis() || !getDepthAxis())
    return emitOpError("needs b to have one axis that the result keeps and one that it lacks");
  SmallVector<Axis> rows = getRowAxes();
  bool rowsMatch = llvm::all_of(
      rows, [&](Axis row) { return row && findAxis(getA().getType(), row.name) == row; });
  if (!rowsMatch || axesOf(getA()).size() != rows.size() + 1 ||
      axesOf(getType()).size() != rows.size() + 1 ||
      !findAxis(getA().getType(), getDepthAxis().name))
    return emitOpError("needs a to have the rows and the axis that the result lacks");
  if (getAddend() && axesOf(getAddend()) != axesOf(getType()))
    return emitOpError("must add to a tile with the result's axes");
  if (isa<PendingType>(getType()) && getUnit() == Unit::Fma)
    return emitOpError("can be asynchronous only on the tensor cores");
  if (getScale() && (getUnit() != Unit::Wgmma || !getAddend() || isa<PendingType>(getType())))
    return emitOpError("can have a scale only on wgmma, with an addend, and if not asynchronous");
  if (getKeptA() && !isa<SharedType>(getA().getType()))
    return emitOpError("can clear only a shared tile");
  return success();
}

LogicalResult AwaitOp::verify() {
  auto tiles = llvm::map_range(getInputs().getTypes(),
                               [](Type type) -> Type { return cast<PendingType>(type).getTile(); });
  if (!llvm::equal(tiles, getResultTypes()))
    return emitOpError("must give back the tiles that it awaits");
  return success();
}
