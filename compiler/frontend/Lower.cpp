/// Writes out the `Program`: only what an output needs, with every conversion explicit.
///
/// A loose term has no type until a user asks for one, so the work is driven by demands, each a
/// term and the type it is wanted in. They wait on a stack of our own, since chains can be long.

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Draft.h"
#include "compiler/frontend/Transplant.h"

#include <algorithm>
#include <unordered_map>

namespace heddle::frontend::draft {
namespace {

struct Demand {
  TermId term;
  DType type;
  /// Only the low bits are wanted, where a cast would saturate.
  bool wraps = false;

  std::int64_t key() const { return std::int64_t{term} << 9 | int(wraps) << 8 | int(type); }
};

/// What becomes of an untyped integer that meets an `i32` and may not fit one.
enum class Overflow : std::uint8_t { WrapsOrWidens, Saturates };

class Lowering {
public:
  Lowering(const Kernel &kernel, Overflow overflow)
      : kernel(kernel), overflow(overflow), tensorIds(kernel.tensors.size(), none),
        indexIds(kernel.indices.size(), none) {}

  Program run() {
    addNeededTensors();
    for (const Stage &stage : kernel.stages) {
      const Equation &first = kernel.equations[stage.equations.front()];
      if (first.call)
        inlineCall(*first.call);
      if (first.call || tensorIds[first.tensor] == none)
        continue;
      frontend::Stage lowered{{}, stage.sweeps};
      for (std::int32_t equation : stage.equations)
        lowered.equations.push_back(lowerEquation(kernel.equations[equation]));
      program.stages.push_back(std::move(lowered));
    }
    program.signature = kernel.signature;
    // A callee may need an argument only for a result that is dropped.
    bool hasCalls = std::ranges::any_of(kernel.equations,
                                        [](const Equation &each) { return each.call.has_value(); });
    return hasCalls ? withoutUnneeded(program) : std::move(program);
  }

private:
  NodeId argumentFor(const Call &call, std::int32_t scalar) {
    const plan::Parameter &parameter = call.parameters()[scalar];
    if (call.tensors[scalar] == none)
      return add(Constant{*parameter.defaultValue}, parameter.type);
    const Equation &argument = kernel.equations[kernel.tensors[call.tensors[scalar]].equation];
    if (std::ranges::any_of(argument.terms(),
                            [&](TermId id) { return kernel.terms[id].isReduction(); }))
      return add(Read{tensorIds[argument.tensor]}, parameter.type);
    return satisfy({argument.value, parameter.type});
  }

  /// For an output whose type or shape is not written as the callee's result is.
  void assign(TensorId output, TensorId result) {
    frontend::Equation copy{.tensor = output, .position = position};
    Read read{result};
    for (const plan::Expr &extent : program.tensors[output].shape) {
      copy.indices.push_back(IndexId(program.indices.size()));
      program.indices.push_back({std::string(1, char('i' + read.subscripts.size())), extent});
      read.subscripts.push_back(add(IndexValue{copy.indices.back()}, DType::i64));
    }
    copy.value = cast(add(read, program.tensors[result].type), program.tensors[output].type);
    program.stages.push_back({{copy}});
  }

  void inlineCall(const Call &call) {
    Transplant moved{.sizes = call.sizes,
                     .scalar = [&](std::int32_t scalar) { return argumentFor(call, scalar); }};
    std::map<TensorId, TensorId> assigned;
    for (TensorId id = 0; id < std::ssize(call.callee->tensors); ++id) {
      frontend::Tensor declared = call.callee->tensors[id];
      TensorId own = declared.parameter ? tensorIds[call.tensors[*declared.parameter]] : none;
      if (own == none)
        continue;
      moved.tensors[id] = own;
      if (!call.parameters()[*declared.parameter].isOutput)
        continue;
      if (moved.prefix.empty())
        moved.prefix = program.tensors[own].name + ".";
      for (plan::Expr &extent : declared.shape)
        extent = extent.substitute(call.sizes);
      if (declared.type != program.tensors[own].type ||
          declared.shape != program.tensors[own].shape) {
        moved.tensors[id] = assigned[own] = TensorId(program.tensors.size());
        program.tensors.push_back({moved.prefix + declared.name, declared.type, declared.shape});
      }
    }
    transplant(*call.callee, program, moved);
    position = call.name.span.position;
    for (auto [output, result] : assigned)
      assign(output, result);
  }

  void addNeededTensors() {
    std::vector<bool> isNeeded(kernel.tensors.size());
    std::vector<TensorId> pending;
    for (std::size_t id = 0; id < kernel.tensors.size(); ++id)
      if (kernel.tensors[id].parameter)
        pending.push_back(TensorId(id));
    while (!pending.empty()) {
      TensorId id = pending.back();
      pending.pop_back();
      if (std::int32_t equation = kernel.tensors[id].equation; equation != none && !isNeeded[id])
        std::ranges::copy(kernel.inputsOf(kernel.equations[equation]), std::back_inserter(pending));
      isNeeded[id] = true;
    }

    for (std::size_t id = 0; id < kernel.tensors.size(); ++id) {
      const Tensor &tensor = kernel.tensors[id];
      if (!isNeeded[id])
        continue;
      tensorIds[id] = TensorId(program.tensors.size());
      program.tensors.push_back({std::string(tensor.name.text),
                                 tensor.parameter ? tensor.type : unpacked(tensor.type),
                                 tensor.shape, tensor.parameter});
    }
  }

  std::vector<IndexId> indicesFrom(IndexId first, std::size_t count) {
    std::vector<IndexId> ids;
    for (std::size_t i = first; i < first + count; ++i) {
      if (indexIds[i] == none) {
        indexIds[i] = IndexId(program.indices.size());
        program.indices.push_back(
            {std::string(kernel.indices[i].name.text), *kernel.indices[i].extent});
      }
      ids.push_back(indexIds[i]);
    }
    return ids;
  }

  frontend::Equation lowerEquation(const Equation &equation) {
    TensorId id = tensorIds[equation.tensor];
    const frontend::Tensor &tensor = program.tensors[id];
    return {id, indicesFrom(equation.firstIndex, tensor.shape.size()),
            satisfy({equation.value, tensor.type}), equation.span.position};
  }

  NodeId satisfy(Demand root) {
    std::unordered_map<std::int64_t, NodeId> done;
    for (std::vector<Demand> pending = {root}; !pending.empty();) {
      Demand demand = pending.back();
      if (done.contains(demand.key())) {
        pending.pop_back();
        continue;
      }
      const Term &term = kernel.terms[demand.term];
      DType own = demand.wraps ? DType::i64 : ownType(term, demand.type);
      std::vector<Demand> needs =
          own == demand.type ? needsOf(term, own) : std::vector<Demand>{{demand.term, own}};
      std::vector<NodeId> operands(needs.size());
      std::size_t waiting = pending.size();
      for (std::size_t i = needs.size(); i-- > 0;) {
        if (auto found = done.find(needs[i].key()); found != done.end())
          operands[i] = found->second;
        else
          pending.push_back(needs[i]);
      }
      if (pending.size() > waiting)
        continue;
      position = term.token.span.position;
      done[demand.key()] = own == demand.type ? build(term, own, std::move(operands))
                           : demand.wraps     ? wrap(operands[0])
                                              : cast(operands[0], demand.type);
    }
    return done[root.key()];
  }

  /// The type in which a term is computed when it is wanted in another.
  DType ownType(const Term &term, DType wanted) const {
    DType alone = term.type.element;
    if (!term.type.isLoose && exceedsI32(term))
      return DType::i64;
    if (!term.type.isLoose)
      return term.form == Form::Read && !term.hasOption
                 ? program.tensors[tensorIds[term.subject]].type
                 : alone;
    if (term.form == Form::Literal)
      return wanted;
    if (term.form == Form::Apply && term.function == Function::Select && !isSize(term))
      return isFloat(alone) && !isFloat(wanted) ? alone : wanted;
    if (isFloat(alone) || (term.hasPower && isFloat(wanted)))
      return wanted == DType::f64 ? DType::f64 : DType::f32;
    return alone;
  }

  bool exceedsI32(const Term &term) const {
    return term.mayExceedI32 && overflow == Overflow::WrapsOrWidens;
  }

  static bool isSize(const Term &term) { return term.size && term.type.element == DType::i64; }

  /// The exponent of a power that is better written as multiplications.
  std::optional<int> smallExponent(const Term &term) const {
    constexpr double largest = 16;
    if (term.form != Form::Apply || term.function != Function::Pow)
      return std::nullopt;
    const Term &exponent = kernel.terms[term.operands[1]];
    double value = realOf(exponent.literal);
    if (exponent.form != Form::Literal || value != std::floor(value) || std::abs(value) > largest)
      return std::nullopt;
    return int(value);
  }

  std::vector<Demand> needsOf(const Term &term, DType type) const {
    bool isIntegerNanTest =
        term.form == Form::Apply && term.function == Function::IsNan && !isFloat(term.operandType);
    if (isSize(term) || isIntegerNanTest || smallExponent(term) == 0)
      return {};
    if (smallExponent(term))
      return meetI32(term, {{term.operands[0], type}});

    bool changesType = term.isReduction()
                           ? term.form == Form::Rank || term.reducer == Reducer::ArgMax ||
                                 term.reducer == Reducer::ArgMin
                           : isComparison(term.function) || term.function == Function::IsNan ||
                                 hasFixedTypes(term.function);
    std::vector<Demand> needs;
    for (TermId operand : term.operands)
      needs.push_back({operand, changesType && term.form != Form::Cast ? term.operandType : type});
    if (term.form == Form::Read)
      for (Demand &subscript : std::span(needs).first(needs.size() - term.hasOption))
        subscript.type = DType::i64;
    if (term.isReduction() ? term.hasOption
                           : term.form == Form::Apply && term.function == Function::Select)
      needs.front().type = DType::boolean;
    return meetI32(term, std::move(needs));
  }

  /// An operand that may not fit an `i32` wraps in arithmetic, and makes a comparison wide.
  std::vector<Demand> meetI32(const Term &term, std::vector<Demand> needs) const {
    auto overflows = [&](const Demand &need) {
      return need.type == DType::i32 && exceedsI32(kernel.terms[need.term]);
    };
    if (term.form != Form::Apply || term.function == Function::Select ||
        std::ranges::none_of(needs, overflows))
      return needs;
    for (Demand &need : needs)
      need = term.compares() ? Demand{need.term, DType::i64}
                             : Demand{need.term, need.type, overflows(need)};
    return needs;
  }

  NodeId add(decltype(Node::what) what, DType type) {
    program.nodes.push_back({std::move(what), type, position});
    return NodeId(program.nodes.size() - 1);
  }

  NodeId constant(Literal value, DType type) {
    return add(Constant{convertLiteral(value, type)}, type);
  }

  NodeId apply(Function function, std::vector<NodeId> operands, DType type) {
    return add(Apply{function, std::move(operands)}, type);
  }

  NodeId cast(NodeId value, DType type) {
    DType from = program.nodes[value].type;
    if (from == type)
      return value;
    if (type != DType::boolean || from == DType::b1)
      return add(Cast{value}, type);
    DType wide = storageBits(from) == 64 ? from : isFloat(from) ? DType::f32 : DType::i32;
    return apply(Function::NotEqual, {cast(value, wide), constant(Wide(0), wide)}, type);
  }

  /// The low half of an `i64`, as an `i32`.
  NodeId wrap(NodeId value) {
    NodeId half = constant(Wide(32), DType::i64);
    NodeId raised = apply(Function::ShiftLeft, {value, half}, DType::i64);
    return cast(apply(Function::ShiftRight, {raised, half}, DType::i64), DType::i32);
  }

  NodeId power(NodeId base, int exponent, DType type) {
    if (exponent < 0)
      return apply(Function::Div, {constant(Wide(1), type), power(base, -exponent, type)}, type);
    if (exponent == 1)
      return base;
    NodeId half = power(base, exponent / 2, type);
    NodeId square = apply(Function::Mul, {half, half}, type);
    return exponent % 2 == 0 ? square : apply(Function::Mul, {square, base}, type);
  }

  NodeId buildApply(const Term &term, DType type, std::vector<NodeId> operands) {
    using enum Function;
    Function function = term.function;
    if (operands.empty())
      return constant(Wide(function == Pow), type); // `x ** 0`, or `isnan` of an integer.
    if (std::optional<int> exponent = smallExponent(term))
      return power(operands[0], *exponent, type);
    if ((function == Floor || function == Ceil || function == Round) && !isFloat(type))
      return operands[0];
    if (function != Min && function != Max)
      return apply(function, std::move(operands), type);
    NodeId extreme = operands[0];
    for (NodeId operand : std::span(operands).subspan(1))
      extreme = apply(function, {extreme, operand}, type);
    return extreme;
  }

  NodeId build(const Term &term, DType type, std::vector<NodeId> operands) {
    if (isSize(term)) {
      std::optional<std::int64_t> known = term.size->constant();
      return known ? constant(Wide(*known), type) : add(Size{*term.size}, type);
    }
    auto option = [&](NodeId node) { return term.hasOption ? std::optional(node) : std::nullopt; };
    switch (term.form) {
    case Form::Scalar:
      return add(Scalar{term.subject}, type);
    case Form::Index:
      return add(IndexValue{indicesFrom(term.subject, 1).front()}, type);
    case Form::Read: {
      std::optional<NodeId> fallback = option(operands.empty() ? none : operands.back());
      operands.resize(operands.size() - term.hasOption);
      return add(Read{tensorIds[term.subject], std::move(operands), fallback}, type);
    }
    case Form::Cast:
      return operands[0];
    case Form::Apply:
      return buildApply(term, type, std::move(operands));
    case Form::Clamp:
      return apply(Function::Min,
                   {apply(Function::Max, {operands[0], operands[1]}, type), operands[2]}, type);
    case Form::Reduce:
      return add(Reduce{term.reducer, indicesFrom(term.subject, term.scope - term.subject + 1),
                        option(operands.front()), operands.back()},
                 type);
    case Form::Softmax:
      return add(
          Softmax{indicesFrom(term.subject, 1).front(), option(operands.front()), operands.back()},
          type);
    case Form::Rank:
      return add(
          Rank{indicesFrom(term.subject, 1).front(), option(operands.front()), operands.back()},
          type);
    default:
      return constant(term.literal, type);
    }
  }

  const Kernel &kernel;
  Overflow overflow;
  Program program;
  std::vector<TensorId> tensorIds;
  std::vector<IndexId> indexIds;
  /// Of the term being lowered.
  Position position;
};

} // namespace

Program lower(const Kernel &kernel) {
  Program program = Lowering(kernel, Overflow::WrapsOrWidens).run();
  if (std::ranges::any_of(kernel.terms, &Term::mayExceedI32))
    program.simplified = std::make_shared<Program>(Lowering(kernel, Overflow::Saturates).run());
  return program;
}

} // namespace heddle::frontend::draft
