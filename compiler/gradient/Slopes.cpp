#include "compiler/gradient/Slopes.h"

#include "compiler/frontend/Frontend.h"
#include "compiler/frontend/Operands.h"
#include "runtime/plan/Message.h"

namespace heddle::gradient {
namespace {

/// Each comes before those that it is made of.
constexpr Unary unaries[] = {
    {"gelu_slope", "",
     "0.5 * (1 + erf(x * 0.7071067811865476)) + x * exp(-0.5 * x * x) * 0.3989422804014327"},
    {"gelu_tanh_slope", "",
     "0.5 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) + "
     "(1 - tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)) ** 2) * x * "
     "(0.3989422804014327 + 0.05351611220445019 * x * x)"},
    {"silu_slope", "", "sigmoid(x) * (1 + x * (1 - sigmoid(x)))"},
    {"gelu", "gelu_slope(x)"},
    {"gelu_tanh", "gelu_tanh_slope(x)"},
    {"silu", "silu_slope(x)"},
    {"softplus", "sigmoid(x)"},
    {"sigmoid", "sigmoid(x) * (1 - sigmoid(x))"},
    {"relu"},
    {"abs", "(x > 0) - (x < 0)"},
    {"exp", "exp(x)"},
    {"exp2", "exp2(x) * 0.6931471805599453"},
    {"expm1", "exp(x)"},
    {"log", "1 / x"},
    {"log2", "1.4426950408889634 / x"},
    {"log1p", "1 / (1 + x)"},
    {"sqrt", "0.5 / sqrt(x)"},
    {"rsqrt", "-(0.5 * rsqrt(x) / x)"},
    {"sin", "cos(x)"},
    {"cos", "-sin(x)"},
    {"tanh", "1 - tanh(x) ** 2"},
    {"erf", "exp(-x * x) * 1.1283791670955126"},
};

/// The table as a kernel of `x`, whose outputs are each function and its slope.
class Patterns {
public:
  explicit Patterns(std::string_view type) {
    std::string defs, outputs, equations;
    for (std::size_t i = 0; i < std::size(unaries); ++i) {
      auto [name, slope, body] = unaries[i];
      defs += body.empty() ? "" : concat("def ", name, "(x) = ", body, "\n");
      outputs += concat("f", i, ": ", type, ", g", i, ": ", type, ", ");
      equations += concat("f", i, " = ", name, "(x) g", i, " = ", slope.empty() ? "0" : slope, " ");
    }
    program = frontend::parseProgram(
        concat(defs, "kernel table(x: ", type, ") -> (", outputs, ") {", equations, "}"),
        "<slopes>", "");
    for (const Stage &stage : program.stages)
      values[stage.equations.front().tensor] = stage.equations.front().value;
  }

  static const Patterns &of(DType type) {
    static const Patterns narrow("f32"), wide("f64");
    return type == DType::f64 ? wide : narrow;
  }

  NodeId function(const Unary &each) const { return values.at(2 * TensorId(&each - unaries)); }
  NodeId slope(const Unary &each) const { return values.at(2 * TensorId(&each - unaries) + 1); }

  /// Whether a node has a pattern's form, with `x` for its variable.
  bool matches(NodeId pattern, const Algebra &algebra, NodeId id, std::optional<NodeId> &x) const {
    const Node &wanted = program.nodes[pattern];
    if (wanted.type != algebra[id].type)
      return false;
    if (std::holds_alternative<frontend::Scalar>(wanted.what))
      return *(x = x.value_or(id)) == id;
    if (const auto *constant = std::get_if<Constant>(&wanted.what))
      return algebra.isConstant(id, std::get<double>(constant->value));
    const auto &[function, operands] = std::get<Apply>(wanted.what);
    const Nodes *given = algebra.operandsOf(id, function);
    return given && std::ranges::equal(operands, *given, [&](NodeId part, NodeId operand) {
             return matches(part, algebra, operand, x);
           });
  }

  NodeId instantiate(NodeId pattern, Algebra &algebra, NodeId x) const {
    Node node = program.nodes[pattern];
    if (std::holds_alternative<frontend::Scalar>(node.what))
      return x;
    frontend::forOperands(node, [&](NodeId &part) { part = instantiate(part, algebra, x); });
    return algebra.add(std::move(node.what), node.type);
  }

private:
  frontend::Program program;
  std::map<TensorId, NodeId> values;
};

} // namespace

std::optional<UnaryCall> Slopes::callAt(NodeId id) const {
  if (!algebra.as<Apply>(id) || !isFloat(algebra[id].type))
    return std::nullopt;
  auto [known, isNew] = calls.try_emplace(id);
  const Patterns &patterns = Patterns::of(algebra[id].type);
  for (const Unary &each : std::span(unaries).first(isNew ? std::size(unaries) : 0))
    if (std::optional<NodeId> x; patterns.matches(patterns.function(each), algebra, id, x))
      return known->second = UnaryCall{&each, *x};
  return known->second;
}

NodeId Slopes::slopeOf(const UnaryCall &call) {
  const Patterns &patterns = Patterns::of(algebra[call.argument].type);
  return patterns.instantiate(patterns.slope(*call.function), algebra, call.argument);
}

Nodes Slopes::operandsOf(NodeId id) const {
  if (std::optional<UnaryCall> call = callAt(id))
    return {call->argument};
  const Nodes *factors = algebra.operandsOf(id, Function::Mul);
  return factors && factors->front() == factors->back() ? Nodes{factors->front()}
                                                        : algebra.operandsOf(id);
}

Nodes Slopes::cone(const Nodes &roots) const {
  return coneOf(roots, [&](NodeId id) { return operandsOf(id); });
}

} // namespace heddle::gradient
