#include "dialects/expr/Expr.h"

#include "runtime/plan/Plan.h"

using namespace mlir;
using namespace heddle;
using namespace heddle::expr;

#include "dialects/expr/ExprDialect.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/expr/ExprOps.cpp.inc"

void ExprDialect::initialize() {
  registerTypesAndAttributes();
  addOperations<
#define GET_OP_LIST
#include "dialects/expr/ExprOps.cpp.inc"
      >();
}

//===- Tensors --------------------------------------------------------------------------------===//

void TensorOp::getAsmResultNames(OpAsmSetValueNameFn setName) { setName(getResult(), getName()); }

TensorOp TensorOp::findOriginal() {
  if (getOriginalAttr())
    for (auto tensor : (*this)->getBlock()->getOps<TensorOp>())
      if (tensor.getNameAttr() == getOriginalAttr())
        return tensor;
  return nullptr;
}

TensorOp expr::declarationOf(Value tensor) {
  while (auto view = tensor.getDefiningOp<ViewOp>())
    tensor = view.getSource();
  return tensor.getDefiningOp<TensorOp>();
}

plan::Expr expr::addressOf(Value tensor) {
  if (auto view = tensor.getDefiningOp<ViewOp>())
    return addressOf(view.getSource()) + view.getOffset();
  TensorOp declaration = declarationOf(tensor);
  if (declaration.getRole() == Role::Temporary)
    return plan::workspaceAddress() + declaration.getOffset().value_or(0);
  return plan::addressOf(declaration.getName());
}

template <typename Access>
static LogicalResult verifyRank(Access op) {
  int rank = op.getTensor().getType().getRank();
  if (rank != static_cast<int>(op.getSubscripts().size()))
    return op.emitOpError("needs ") << rank << " subscripts";
  return success();
}

LogicalResult ReadOp::verify() { return verifyRank(*this); }

LogicalResult WriteOp::verify() {
  if (TensorOp tensor = declarationOf(getTensor()); tensor && tensor.getRole() == Role::Input)
    return emitOpError("writes an input");
  return verifyRank(*this);
}

//===- Scalar functions -----------------------------------------------------------------------===//

bool expr::givesBool(Function function) {
  using enum Function;
  return llvm::is_contained({Equal, NotEqual, Less, LessEqual, IsNan, Below}, function);
}

DType expr::resultTypeOf(Function function, DType operand) {
  if (function == Function::Bits || function == Function::Ordinal)
    return operand == DType::f64 ? DType::i64 : DType::i32;
  if (function == Function::FromBits || function == Function::Random)
    return DType::f32;
  return givesBool(function) ? DType::boolean : operand;
}

static size_t arityOf(Function function) {
  using enum Function;
  if (function == Select || function == Fma || function == ScaledSub)
    return 3;
  bool isUnary = (function >= Exp && function <= FromBits) ||
                 llvm::is_contained({Neg, Abs, Not, Popcount, IsNan, Ordinal}, function);
  return isUnary ? 1 : 2;
}

LogicalResult ApplyOp::verify() {
  if (getInputs().size() != arityOf(getFunction()))
    return emitOpError("needs ") << arityOf(getFunction()) << " operands";
  ValueRange values = getInputs();
  if (getFunction() == Function::Select) {
    if (dtypeOf(values.front()) != DType::boolean)
      return emitOpError("selects by a value that is not i1");
    values = values.drop_front();
  }
  DType type = dtypeOf(values.front());
  if (llvm::any_of(values, [&](Value value) { return dtypeOf(value) != type; }))
    return emitOpError("mixes element types");
  if (dtypeOf(getResult()) != resultTypeOf(getFunction(), type))
    return emitOpError("has the wrong result type");
  return success();
}

ApplyOp expr::matchApply(Value value, Function function) {
  auto op = value.getDefiningOp<ApplyOp>();
  return op && op.getFunction() == function ? op : nullptr;
}

//===- Equations and reductions ---------------------------------------------------------------===//

plan::Expr expr::extentOf(Value index) {
  auto argument = cast<BlockArgument>(index);
  Operation *owner = argument.getOwner()->getParentOp();
  auto equation = dyn_cast<EquationOp>(owner);
  ArrayAttr extents = equation ? equation.getExtents() : cast<ReduceOp>(owner).getExtents();
  return cast<SizeAttr>(extents[argument.getArgNumber()]).getValue();
}

// Names live in locations, so that reductions which differ only in them are still equal.
StringRef expr::nameOfIndex(Value index) {
  auto named = dyn_cast<NameLoc>(index.getLoc());
  return named ? named.getName().getValue() : "i";
}

static void nameIndices(Region &region, OpAsmSetValueNameFn setName) {
  for (BlockArgument index : region.getArguments())
    setName(index, nameOfIndex(index));
}

void EquationOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameIndices(region, setName);
}

void ReduceOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameIndices(region, setName);
}

/// Reads `(%i < "N", ...)`, then whatever `parseMiddle` does, then the attributes and the body.
static ParseResult parseLoop(OpAsmParser &parser, OperationState &state,
                             llvm::function_ref<ParseResult()> parseMiddle) {
  mlir::Builder &builder = parser.getBuilder();
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<Attribute> extents;
  auto parseIndex = [&]() -> ParseResult {
    OpAsmParser::Argument &index = indices.emplace_back();
    SizeAttr extent;
    if (parser.parseArgument(index) || parser.parseLess() ||
        parser.parseCustomAttributeWithFallback(extent))
      return failure();
    index.type = builder.getI32Type();
    index.sourceLoc = NameLoc::get(builder.getStringAttr(index.ssaName.name.drop_front()));
    extents.push_back(extent);
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseIndex) || parseMiddle() ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  state.addAttribute("extents", builder.getArrayAttr(extents));
  return parser.parseRegion(*state.addRegion(), indices);
}

static void printLoop(OpAsmPrinter &printer, Operation *op,
                      llvm::function_ref<void()> printMiddle) {
  printer << " (";
  llvm::interleaveComma(op->getRegion(0).getArguments(), printer, [&](Value index) {
    printer << index << " < \"" << extentOf(index).str() << '"';
  });
  printer << ')';
  printMiddle();
  printer.printOptionalAttrDictWithKeyword(op->getAttrs(),
                                           {"extents", "chunk", "operandSegmentSizes"});
  printer << ' ';
  printer.printRegion(op->getRegion(0), /*printEntryBlockArgs=*/false);
}

ParseResult EquationOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseLoop(parser, state, [] { return success(); });
}

void EquationOp::print(OpAsmPrinter &printer) {
  printLoop(printer, *this, [] {});
}

ParseResult ReduceOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseLoop(parser, state, [&]() -> ParseResult {
    if (SizeAttr typical; succeeded(parser.parseOptionalKeyword("typically"))) {
      if (parser.parseCustomAttributeWithFallback(typical))
        return failure();
      state.addAttribute("chunk", typical);
    } else if (succeeded(parser.parseOptionalKeyword("part"))) {
      OpAsmParser::UnresolvedOperand part;
      SizeAttr chunk;
      if (parser.parseOperand(part) || parser.parseKeyword("of") ||
          parser.parseCustomAttributeWithFallback(chunk) ||
          parser.resolveOperand(part, parser.getBuilder().getI32Type(), state.operands))
        return failure();
      state.addAttribute("chunk", chunk);
    }
    int part = state.operands.size();
    if (OpAsmParser::UnresolvedOperand count;
        succeeded(parser.parseOptionalKeyword("among")) &&
        (parser.parseOperand(count) ||
         parser.resolveOperand(count, parser.getBuilder().getI32Type(), state.operands)))
      return failure();
    int parts = state.operands.size() - part;
    SmallVector<OpAsmParser::UnresolvedOperand> limits;
    if (succeeded(parser.parseOptionalKeyword("limits")) &&
        (parser.parseOperandList(limits) ||
         parser.resolveOperands(limits, parser.getBuilder().getI32Type(), state.operands)))
      return failure();
    state.getOrAddProperties<Properties>().operandSegmentSizes = {part, parts, int(limits.size())};
    return parser.parseArrowTypeList(state.types);
  });
}

void ReduceOp::print(OpAsmPrinter &printer) {
  printLoop(printer, *this, [&] {
    if (getPart())
      printer << " part " << getPart() << " of \"" << getChunk()->str() << '"';
    else if (getChunk())
      printer << " typically \"" << getChunk()->str() << '"';
    if (getParts())
      printer << " among " << getParts();
    if (!getLimits().empty())
      printer << " limits " << getLimits();
    printer << " -> (" << getResultTypes() << ')';
  });
}

template <typename Loop>
static LogicalResult verifyIndices(Loop op) {
  if (op.getIndices().size() != op.getExtents().size())
    return op.emitOpError("needs an extent for each index");
  return success();
}

LogicalResult EquationOp::verify() {
  if (getBody()->getOps<WriteOp>().empty())
    return emitOpError("writes nothing");
  // Only the first equation is sure to have the recurrence's rank.
  if (auto cycle = dyn_cast<RecurrenceOp>((*this)->getParentOp());
      cycle && !(*this)->getPrevNode()) {
    if (cycle.getSweeps().empty() || cycle.getSweeps().size() != cycle.getDescending().size())
      return emitOpError("is in a recurrence that needs a direction for each sweep");
    if (llvm::any_of(cycle.getSweeps(), [&](size_t d) { return d >= getIndices().size(); }))
      return emitOpError("lacks a dimension that its recurrence sweeps");
  }
  return verifyIndices(*this);
}

LogicalResult LaunchOp::verify() {
  if (!llvm::hasSingleElement(*getBody()) ||
      !(isa<EquationOp>(getWork()) || isSettledWork(getWork())))
    return emitOpError("must hold one equation, recurrence, scatter or sort");
  if (getForm().has_value() != getSchedule().has_value())
    return emitOpError("needs both a form and a schedule, or neither");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (getIndices().empty())
    return emitOpError("needs an index");
  if (!getLimits().empty() && getLimits().size() != getIndices().size())
    return emitOpError("needs a limit for each index, or for none");
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getOperandTypes() != getResultTypes())
    return emitOpError("must yield its result types");
  for (Value value : yield.getValues()) {
    auto accumulator = value.getDefiningOp<AccumulateOp>();
    if (!accumulator || accumulator.getNow() != value || accumulator->getParentOp() != *this)
      return emitOpError("must yield its own accumulators");
  }
  return verifyIndices(*this);
}

LogicalResult ScanOp::verify() {
  auto equation = (*this)->getParentOfType<EquationOp>();
  if (!equation || !llvm::is_contained(equation.getIndices(), getAlong()))
    return emitOpError("must run along an index of its equation");
  if (getDecay() && (getCombiner() != Combiner::Sum || getDecay().getType() != getNow().getType()))
    return emitOpError("can decay only as a sum, and only by a value of its type");
  return success();
}

LogicalResult OrderOp::verify() {
  auto equation = cast<EquationOp>((*this)->getParentOp());
  if (!isa<SortOp>(equation->getParentOp()) || equation.getIndices().empty() ||
      equation.getIndices().back() != getAlong())
    return emitOpError("must run along the last index of a sort");
  if (getBits() == 0 || getBits() > 32 || getShift() > 32 - getBits())
    return emitOpError("needs some of its key's 32 bits");
  return success();
}

LogicalResult AccumulateOp::verify() {
  if (getOver() != cast<ReduceOp>((*this)->getParentOp()).getIndices().front())
    return emitOpError("must be over the first index of its reduction");
  if (!isProduct() && (getTerms().size() != 1 || getTerms()[0].getType() != getNow().getType()))
    return emitOpError("needs one term of the result's type, or two factors");
  if (getRescale() && getCombiner() != Combiner::Sum)
    return emitOpError("can rescale only a sum");
  if (getLeaks() && (!isProduct() || !getWhere()))
    return emitOpError("can leak only as a product with a condition");
  if (getStart() && (getCombiner() != Combiner::Sum || getRescale() ||
                     getStart().getType() != getNow().getType()))
    return emitOpError("can start only a plain sum, and only from a value of its type");
  return success();
}

Function expr::functionOf(Combiner combiner) {
  constexpr std::array functions{Function::Add, Function::Mul, Function::Max, Function::Min};
  return functions[static_cast<int>(combiner)];
}

Number expr::neutralOf(Combiner combiner, DType type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array values{0.0, 1.0, -infinity, infinity};
  return convert(values[static_cast<int>(combiner)], type);
}
