#include "compiler/equations/Import.h"

#include "compiler/equations/Inlining.h"
#include "compiler/frontend/Operands.h"

#include <set>

namespace heddle::compiler {

using namespace expr;
using frontend::IndexId;
using frontend::NodeId;
using frontend::Reducer;

static_assert(static_cast<int>(frontend::Function::Random) == static_cast<int>(Function::Random));

namespace {

using IndexIds = std::set<IndexId>;

/// A value that has an equation of its own, and can be read wherever its indices are bound.
struct Outlined {
  Value tensor;
  IndexIds indices;
};

class Importer {
public:
  Importer(const frontend::Program &program, const plan::Bindings &fixed, Builder &b, Facts &facts)
      : program(program), fixed(fixed), b(b), facts(facts) {}

  void run();

private:
  using Body = function_ref<Value()>;

  void importStage(const frontend::Stage &stage);
  Location locate(frontend::Position position);
  Value declare(const frontend::Tensor &tensor);
  IndexIds findFreeIndices(const frontend::Node &node) const;
  bool equatesData(NodeId condition) const;
  SmallVector<Builder::IndexSpec> specsOf(ArrayRef<IndexId> ids) const;
  void bind(ArrayRef<IndexId> ids);
  EquationOp define(ArrayRef<IndexId> ids, Body body, function_ref<Value(Type)> tensorFor);
  Outlined outline(const IndexIds &ids, StringRef kind, Body body);
  Value read(const Outlined &outlined);
  Outlined reduce(Combiner combiner, ArrayRef<IndexId> over, IndexIds used,
                  std::optional<NodeId> where, Body term);

  /// The masked scores, their maximum, and the sum of their weights.
  SmallVector<Outlined, 3> weigh(NodeId id, ArrayRef<IndexId> over, std::optional<NodeId> where,
                                 NodeId term);
  Value shiftFor(const Outlined &top);
  Value weightOf(const Outlined &score, const Outlined &top);
  Value divide(Value dividend, Value divisor, bool isRelaxed);

  Value emit(NodeId id);
  Value emit(NodeId id, const frontend::Constant &constant);
  Value emit(NodeId id, const frontend::Size &size);
  Value emit(NodeId id, const frontend::Scalar &scalar);
  Value emit(NodeId id, const frontend::IndexValue &index);
  Value emit(NodeId id, const frontend::Read &read);
  Value emit(NodeId id, const frontend::Cast &conversion);
  Value emit(NodeId id, const frontend::Apply &apply);
  Value emit(NodeId id, const frontend::Reduce &reduce);
  Value emit(NodeId id, const frontend::Softmax &softmax);
  Value emit(NodeId id, const frontend::Rank &rank);
  Value emitLogSum(NodeId id, const frontend::Reduce &reduce);
  Value emitMean(NodeId id, const frontend::Reduce &mean);
  Value emitPosition(NodeId id, const frontend::Reduce &search);
  DType typeOf(NodeId id) const { return program.nodes[id].type; }

  const frontend::Program &program;
  const plan::Bindings &fixed;
  Builder &b;
  Facts &facts;
  SmallVector<Value> tensors;
  std::vector<IndexIds> freeIndices;
  std::string currentName;

  /// Of the equation that is being built.
  struct Scope {
    EquationOp equation;
    std::map<IndexId, Value> indices;
    std::map<NodeId, Value> values;
    bool isInReduction = false;
  };
  Scope scope;
  /// What a node has put in equations of their own, which later uses of the node share.
  DenseMap<NodeId, SmallVector<Outlined, 3>> outlinedFor;
};

} // namespace

/// Says that a tensor holds every point of this tensor or node of the program. A pass may change
/// its strides or narrow its type without loss; one that changes its contents must make a new
/// tensor.
template <typename Origin>
static void setOrigin(Value tensor, const Origin &origin) {
  tensor.setLoc(mlir::OpaqueLoc::get(&origin, tensor.getLoc()));
}

Location Importer::locate(frontend::Position position) {
  return mlir::FileLineColLoc::get(b.getStringAttr(program.files[position.file]), position.line,
                                   position.column);
}

Value Importer::declare(const frontend::Tensor &tensor) {
  auto shape = llvm::map_to_vector(tensor.shape, [&](auto size) { return size.substitute(fixed); });
  if (!tensor.parameter)
    return b.temporary(tensor.name, shape, b.typeOf(tensor.type));
  const plan::Parameter &parameter = program.signature.parameters[*tensor.parameter];
  bool isEncoded = parameter.isSparse || isPacked(tensor.type);
  SmallVector<plan::Expr> strides;
  for (size_t d = 0; d < shape.size(); ++d) {
    plan::Expr stride = plan::strideOf(tensor.name, d);
    bool isLast = d + 1 == shape.size();
    // Rows that are one byte apart are not neighbouring elements of a packed type.
    bool isUnit = isEncoded
                      ? isLast
                      : (isLast || facts.estimate(stride) == 1) && facts.holds(equal(stride, 1));
    strides.push_back(isUnit ? 1 : stride);
  }
  return TensorOp::create(
      b, TensorType::get(shape, strides, b.typeOf(tensor.type), parameter.isSparse),
      parameter.isOutput ? Role::Output : Role::Input, tensor.name);
}

IndexIds Importer::findFreeIndices(const frontend::Node &node) const {
  IndexIds ids;
  forOperands(node, [&](NodeId operand) {
    ids.insert(freeIndices[operand].begin(), freeIndices[operand].end());
  });
  if (const auto *reduce = std::get_if<frontend::Reduce>(&node.what))
    for (IndexId bound : reduce->indices)
      ids.erase(bound);
  std::visit(
      [&](const auto &what) {
        if constexpr (requires { what.index; })
          ids.insert(what.index);
      },
      node.what);
  return ids;
}

/// Whether a condition says that a value from a tensor equals something.
bool Importer::equatesData(NodeId condition) const {
  DenseSet<NodeId> seen;
  auto search = [&](auto &self, NodeId id, bool isEquated) -> bool {
    const frontend::Node &node = program.nodes[id];
    const auto *apply = std::get_if<frontend::Apply>(&node.what);
    bool isFound = isEquated && std::holds_alternative<frontend::Read>(node.what);
    isEquated |= apply && apply->function == frontend::Function::Equal;
    if (seen.insert(id).second)
      forOperands(node, [&](NodeId operand) { isFound |= self(self, operand, isEquated); });
    return isFound;
  };
  return search(search, condition, false);
}

SmallVector<Builder::IndexSpec> Importer::specsOf(ArrayRef<IndexId> ids) const {
  return llvm::map_to_vector(ids, [&](IndexId id) {
    const frontend::Index &index = program.indices[id];
    return Builder::IndexSpec{index.name, index.extent.substitute(fixed)};
  });
}

void Importer::bind(ArrayRef<IndexId> ids) {
  for (auto [id, index] : llvm::zip(ids, b.getBlock()->getArguments()))
    scope.indices[id] = index;
}

EquationOp Importer::define(ArrayRef<IndexId> ids, Body body, function_ref<Value(Type)> tensorFor) {
  Builder::InsertionGuard guard(b);
  if (scope.equation)
    b.setInsertionPoint(scope.equation);
  EquationOp equation = b.equation(specsOf(ids));
  Scope outer = std::exchange(scope, Scope{equation});
  bind(ids);
  Value value = body();
  WriteOp::create(b, value, tensorFor(value.getType()), equation.getIndices());
  scope = std::move(outer);
  simplify(equation);
  return equation;
}

Outlined Importer::outline(const IndexIds &ids, StringRef kind, Body body) {
  SmallVector<IndexId> order(ids.begin(), ids.end());
  Value tensor;
  define(order, body, [&](Type element) {
    auto shape = llvm::map_to_vector(specsOf(order), [](auto spec) { return spec.extent; });
    return tensor = b.temporary(currentName + "." + kind, shape, element);
  });
  return {tensor, ids};
}

Value Importer::read(const Outlined &outlined) {
  SmallVector<Value> subscripts;
  for (IndexId id : outlined.indices)
    subscripts.push_back(scope.indices.at(id));
  return ReadOp::create(b, tensorTypeOf(outlined.tensor).getElementType(), outlined.tensor,
                        subscripts);
}

Outlined Importer::reduce(Combiner combiner, ArrayRef<IndexId> over, IndexIds used,
                          std::optional<NodeId> where, Body term) {
  for (IndexId id : over)
    used.erase(id);
  return outline(used, stringifyCombiner(combiner), [&] {
    // A loop of one point, as over a dimension that was kept, would only hide the loops within.
    // One that data may key is left to become a scatter.
    if (llvm::all_of(specsOf(over), [](const auto &index) { return index.extent == 1; }) &&
        !(where && equatesData(*where))) {
      for (IndexId id : over)
        scope.indices[id] = b.size(0);
      Value value = term();
      DType type = dtypeOf(value);
      return where ? b.select(emit(*where), value, b.constant(neutralOf(combiner, type), type))
                   : value;
    }
    ReduceOp loop = b.reduction(specsOf(over), b.getF32Type());
    bind(over);
    scope.isInReduction = true;
    Value value = term();
    loop.getResult(0).setType(value.getType());
    return b.finishReduction(loop, combiner, value, where ? emit(*where) : Value());
  });
}

Value Importer::emit(NodeId id) {
  if (scope.values.contains(id))
    return scope.values[id];
  Location outer = b.getLoc();
  b.setLoc(locate(program.nodes[id].position));
  Value value =
      std::visit([&](const auto &what) { return emit(id, what); }, program.nodes[id].what);
  b.setLoc(outer);
  return scope.values[id] = value;
}

Value Importer::emit(NodeId id, const frontend::Constant &constant) {
  return b.constant(constant.value, typeOf(id));
}

Value Importer::emit(NodeId, const frontend::Size &size) {
  return b.size(size.value.substitute(fixed), DType::i64);
}

Value Importer::emit(NodeId id, const frontend::Scalar &scalar) {
  const std::string &name = program.signature.parameters[scalar.parameter].name;
  DType type = typeOf(id);
  if (isFloat(type))
    return b.convert(ScalarOp::create(b, b.typeOf(type == DType::f64 ? type : DType::f32), name),
                     type);
  plan::Expr value = plan::Expr::variable(name).substitute(fixed);
  return b.convert(b.size(value, type == DType::i64 ? type : DType::i32), type, /*isExact=*/true);
}

Value Importer::emit(NodeId, const frontend::IndexValue &index) {
  return b.convert(scope.indices.at(index.index), DType::i64);
}

Value Importer::emit(NodeId id, const frontend::Read &read) {
  Value tensor = tensors[read.tensor];
  TensorType type = tensorTypeOf(tensor);
  auto subscripts = llvm::map_to_vector(read.subscripts, [&](NodeId subscript) -> Value {
    const auto *index = std::get_if<frontend::IndexValue>(&program.nodes[subscript].what);
    return index ? scope.indices.at(index->index) : emit(subscript);
  });
  Value element =
      ReadOp::create(b, type.getElementType(), tensor, subscripts, read.fallback.has_value());
  if (!read.fallback)
    return element;
  element = b.convert(element, typeOf(id));
  Value fallback = emit(*read.fallback);
  if (isConstant(fallback, 0) &&
      !std::signbit(std::get<double>(convert(*constantOf(fallback), DType::f64))))
    return element;
  Value isInside;
  for (auto [d, subscript] : llvm::enumerate(subscripts))
    isInside = b.both(isInside, b.isInRange(subscript, type.getSize(d)));
  return isInside ? b.select(isInside, element, fallback) : element;
}

Value Importer::emit(NodeId id, const frontend::Cast &conversion) {
  auto body = [&] { return b.convert(emit(conversion.operand), typeOf(id)); };
  int bits = storageBits(typeOf(id));
  if (!scope.isInReduction || bits < 8 || bits > 16 ||
      holdsAll(typeOf(id), typeOf(conversion.operand)))
    return body();
  if (!outlinedFor.contains(id)) {
    Outlined narrow = outline(freeIndices[id], nameOf(typeOf(id)), body);
    setOrigin(narrow.tensor, program.nodes[id]);
    outlinedFor[id] = {narrow};
  }
  return read(outlinedFor[id].front());
}

Value Importer::divide(Value dividend, Value divisor, bool isRelaxed) {
  Value quotient = b.apply(Function::Div, {dividend, divisor});
  if (ApplyOp division = matchApply(quotient, Function::Div); division && quotient != dividend)
    division.setCoarse(isRelaxed);
  return quotient;
}

Value Importer::emit(NodeId id, const frontend::Apply &apply) {
  auto inputs = llvm::map_to_vector(apply.operands, [&](NodeId operand) { return emit(operand); });
  auto function = static_cast<Function>(apply.function);
  // Passes know a mask by a constant in its `else`, and people write it either way round.
  if (function == Function::Select && isFloat(dtypeOf(inputs[1])) && constantOf(inputs[1]) &&
      !constantOf(inputs[2]))
    inputs = {negate(b, inputs[0]), inputs[2], inputs[1]};
  return function == Function::Div ? divide(inputs[0], inputs[1], program.nodes[id].isRelaxed)
                                   : b.apply(function, inputs);
}

Value Importer::emit(NodeId id, const frontend::Reduce &node) {
  if (node.reducer == Reducer::ArgMax || node.reducer == Reducer::ArgMin)
    return emitPosition(id, node);
  if (node.reducer == Reducer::LogSumExp)
    return emitLogSum(id, node);
  if (!outlinedFor.contains(id)) {
    Combiner combiner = node.reducer == Reducer::Prod  ? Combiner::Prod
                        : node.reducer == Reducer::Max ? Combiner::Max
                        : node.reducer == Reducer::Min ? Combiner::Min
                                                       : Combiner::Sum;
    Outlined total = reduce(combiner, node.indices, freeIndices[id], node.where,
                            [&] { return emit(node.term); });
    if (node.reducer != Reducer::Mean)
      setOrigin(total.tensor, program.nodes[id]);
    outlinedFor[id] = {total};
  }
  return node.reducer == Reducer::Mean ? emitMean(id, node) : read(outlinedFor[id].front());
}

Value Importer::emitMean(NodeId id, const frontend::Reduce &mean) {
  Value count;
  if (mean.where) {
    if (outlinedFor[id].size() == 1) {
      DType type = mean.indices.size() == 1 ? DType::i32 : DType::i64;
      Outlined passing = reduce(Combiner::Sum, mean.indices, freeIndices[*mean.where], mean.where,
                                [&] { return b.constant(1.0, type); });
      outlinedFor[id].push_back(passing);
    }
    count = read(outlinedFor[id].back());
  } else {
    plan::Expr points = 1;
    for (const Builder::IndexSpec &index : specsOf(mean.indices))
      points = points * index.extent;
    count = b.size(points, DType::i64);
  }
  Value total = b.convert(read(outlinedFor[id].front()), typeOf(id));
  return divide(total, b.convert(count, typeOf(id)), program.nodes[id].isRelaxed);
}

/// `argmax` and `argmin`. A 32-bit term and its position fit one key, whose maximum takes one pass.
/// A wider term takes two: the extreme, and then the first place that has it.
Value Importer::emitPosition(NodeId id, const frontend::Reduce &search) {
  DType type = typeOf(search.term);
  bool isMax = search.reducer == Reducer::ArgMax, fitsKey = storageBits(type) == 32;
  constexpr int64_t last = std::numeric_limits<int32_t>::max();
  auto i64 = [&](int64_t value) { return b.constant(value, DType::i64); };
  auto distanceFromEnd = [&] {
    return b.convert(b.sub(b.size(last), scope.indices.at(search.indices.front())), DType::i64);
  };
  auto maximum = [&](Body key) {
    return reduce(Combiner::Max, search.indices, freeIndices[id], search.where, key);
  };
  if (!outlinedFor.contains(id) && fitsKey) {
    Outlined best = maximum([&] {
      Value term = emit(search.term);
      if (!isMax)
        term = b.apply(isFloat(type) ? Function::Neg : Function::Not, term);
      Value ordinal =
          b.convert(isFloat(type) ? b.apply(Function::Ordinal, term) : term, DType::i64);
      return b.apply(Function::Or,
                     {b.apply(Function::ShiftLeft, {ordinal, i64(32)}), distanceFromEnd()});
    });
    outlinedFor[id] = {best};
  } else if (!outlinedFor.contains(id)) {
    Outlined extreme = reduce(isMax ? Combiner::Max : Combiner::Min, search.indices,
                              freeIndices[id], search.where, [&] { return emit(search.term); });
    Outlined best = maximum([&] {
      Value term = emit(search.term);
      Value isExtreme = b.apply(Function::Equal, {term, read(extreme)});
      if (isFloat(type))
        isExtreme = b.apply(Function::Or, {isExtreme, b.apply(Function::IsNan, term)});
      return b.select(isExtreme, distanceFromEnd(), i64(0));
    });
    outlinedFor[id] = {best};
  }
  // No position is at a distance of 0, which is what the low half of the empty maximum holds.
  Value distance = b.convert(b.apply(Function::And, {read(outlinedFor[id].front()), i64(last)}),
                             DType::i32, /*isExact=*/true);
  return b.select(b.apply(Function::Equal, {distance, b.size(0)}), b.size(-1),
                  b.sub(b.size(last), distance));
}

/// A shift that is finite turns a row of -inf into zeros, and not into NaN.
Value Importer::shiftFor(const Outlined &top) {
  Value greatest = read(top);
  return b.max(greatest, b.like(greatest, dtypeOf(greatest) == DType::f64
                                              ? std::numeric_limits<double>::lowest()
                                              : std::numeric_limits<float>::lowest()));
}

Value Importer::weightOf(const Outlined &score, const Outlined &top) {
  Value shift = shiftFor(top);
  return b.apply(Function::Exp, b.sub(read(score), shift));
}

SmallVector<Outlined, 3> Importer::weigh(NodeId id, ArrayRef<IndexId> over,
                                         std::optional<NodeId> where, NodeId term) {
  if (!outlinedFor.contains(id)) {
    IndexIds used = freeIndices[id];
    used.insert(over.begin(), over.end());
    Outlined score = outline(used, "score", [&] {
      Value value = b.convert(emit(term), typeOf(id));
      return where ? b.select(emit(*where), value, b.like(value, -HUGE_VAL)) : value;
    });
    Outlined top = reduce(Combiner::Max, over, used, {}, [&] { return read(score); });
    Outlined total = reduce(Combiner::Sum, over, used, {}, [&] { return weightOf(score, top); });
    outlinedFor[id] = {score, top, total};
  }
  return outlinedFor[id];
}

Value Importer::emit(NodeId id, const frontend::Softmax &softmax) {
  SmallVector<Outlined, 3> parts = weigh(id, softmax.index, softmax.where, softmax.term);
  Value total = read(parts[2]), zero = b.like(total, 0);
  Value normaliser = b.select(b.apply(Function::Equal, {total, zero}), zero,
                              divide(b.like(total, 1), total, typeOf(id) == DType::f32));
  Value share = b.mul(weightOf(parts[0], parts[1]), normaliser);
  return softmax.where ? b.select(emit(*softmax.where), share, b.like(share, 0)) : share;
}

Value Importer::emitLogSum(NodeId id, const frontend::Reduce &reduce) {
  SmallVector<Outlined, 3> parts = weigh(id, reduce.indices, reduce.where, reduce.term);
  Value shift = shiftFor(parts[1]);
  return b.select(b.apply(Function::Equal, {shift, b.like(shift, HUGE_VAL)}), shift,
                  b.add(shift, b.apply(Function::Log, read(parts[2]))));
}

Value Importer::emit(NodeId id, const frontend::Rank &rank) {
  if (!outlinedFor.contains(id)) {
    Outlined ranks = outline(freeIndices[id], "rank", [&]() -> Value {
      Value term = emit(rank.term), where = rank.where ? emit(*rank.where) : Value();
      return RankOp::create(b, b.getI32Type(), term, scope.indices.at(rank.index), where);
    });
    setOrigin(ranks.tensor, program.nodes[id]);
    outlinedFor[id] = {ranks};
  }
  return read(outlinedFor[id].front());
}

void Importer::importStage(const frontend::Stage &stage) {
  RecurrenceOp recurrence;
  b.setLoc(locate(stage.equations.front().position));
  if (!stage.sweeps.empty()) {
    recurrence = RecurrenceOp::create(
        b, llvm::map_to_vector(stage.sweeps, [](auto sweep) { return sweep.dimension; }),
        llvm::map_to_vector(stage.sweeps, [](auto sweep) { return sweep.isDescending; }),
        /*wavefront=*/false, /*unfolded=*/false, /*scan=*/false);
    b.createBlock(&recurrence.getRegion());
  }
  DenseSet<Value> members;
  for (const frontend::Equation &equation : stage.equations) {
    currentName = program.tensors[equation.tensor].name;
    b.setLoc(locate(equation.position));
    EquationOp made = define(
        equation.indices, [&] { return emit(equation.value); },
        [&](Type) { return tensors[equation.tensor]; });
    addCovered(made, StringRef(currentName));
    members.insert(tensors[equation.tensor]);
  }
  if (recurrence) {
    settleHelpers(recurrence, members);
    b.setInsertionPointAfter(recurrence);
  }
}

void Importer::run() {
  DenseMap<const frontend::Tensor *, frontend::Position> definitions;
  for (const frontend::Stage &stage : program.stages)
    for (const frontend::Equation &equation : stage.equations)
      definitions[&program.tensors[equation.tensor]] = equation.position;
  for (const frontend::Tensor &tensor : program.tensors) {
    b.setLoc(locate(definitions.lookup(&tensor)));
    setOrigin(tensors.emplace_back(declare(tensor)), tensor);
  }
  for (const frontend::Node &node : program.nodes)
    freeIndices.push_back(findFreeIndices(node));
  for (const frontend::Stage &stage : program.stages)
    importStage(stage);
}

KernelOp importProgram(const frontend::Program &program, const plan::Bindings &fixed,
                       mlir::ModuleOp module, Context &context) {
  Builder b = Builder(module);
  b.setInsertionPointToEnd(module.getBody());
  auto kernel = KernelOp::create(b, program.signature.name);
  b.createBlock(&kernel.getRegion());
  Importer(program, fixed, b, context.facts).run();
  return kernel;
}

} // namespace heddle::compiler
