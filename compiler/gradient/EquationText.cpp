#include "compiler/gradient/EquationText.h"

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Builtins.h"
#include "runtime/plan/Message.h"
#include "runtime/plan/Polynomial.h"

#include <algorithm>
#include <charconv>
#include <ranges>

namespace heddle::gradient {
namespace {

using frontend::arithmeticType;
using enum Function;

/// From the loosest to the tightest.
enum class Binding : std::uint8_t {
  // clang-format off
  Whole, Either, Both, Negation, Comparison, BitOr, BitXor, BitAnd, Shift, Sum, Product, Sign,
  Power, Primary,
  // clang-format on
};

struct Text {
  std::string text;
  Binding binding = Binding::Primary;
  /// What the front end will infer. A loose text is right only if it meets its node's type.
  DType type{};
  bool isLoose = false, isLiteral = false;

  std::string within(Binding needed) const { return binding < needed ? "(" + text + ")" : text; }
};

std::optional<std::pair<std::string_view, Binding>> operatorFor(Function function, DType type) {
  bool isLogical = type == DType::boolean;
  // clang-format off
  switch (function) {
  case Add:        return {{"+", Binding::Sum}};
  case Sub:        return {{"-", Binding::Sum}};
  case Mul:        return {{"*", Binding::Product}};
  case Div:        return {{"/", Binding::Product}};
  case FloorDiv:   return {{"//", Binding::Product}};
  case Mod:        return {{"%", Binding::Product}};
  case Pow:        return {{"**", Binding::Power}};
  case Neg:        return {{"-", Binding::Sign}};
  case And:        return {{isLogical ? "and" : "&", isLogical ? Binding::Both : Binding::BitAnd}};
  case Or:         return {{isLogical ? "or" : "|", isLogical ? Binding::Either : Binding::BitOr}};
  case Xor:        return {{"^", Binding::BitXor}};
  case Not:        return {{isLogical ? "not " : "~", isLogical ? Binding::Negation : Binding::Sign}};
  case ShiftLeft:  return {{"<<", Binding::Shift}};
  case ShiftRight: return {{">>", Binding::Shift}};
  case Equal:      return {{"==", Binding::Comparison}};
  case NotEqual:   return {{"!=", Binding::Comparison}};
  case Less:       return {{"<", Binding::Comparison}};
  case LessEqual:  return {{"<=", Binding::Comparison}};
  default:         return std::nullopt;
  }
  // clang-format on
}

Text literal(Number value, DType type) {
  Text made{.type = isFloat(type) ? DType::f32 : DType::i64, .isLoose = true, .isLiteral = true};
  if (type == DType::boolean) {
    made.text = value == Number(std::int64_t{0}) ? "false" : "true";
    made.type = type;
  } else if (const auto *integer = std::get_if<std::int64_t>(&value)) {
    made.text = std::to_string(*integer);
  } else if (double real = std::get<double>(value); std::isnan(real)) {
    made.text = "(inf - inf)";
  } else {
    std::array<char, 32> digits{};
    char *end = type == DType::f32 ? std::to_chars(digits.begin(), digits.end(), float(real)).ptr
                                   : std::to_chars(digits.begin(), digits.end(), real).ptr;
    made.text.assign(digits.begin(), end);
    if (made.text.find_first_of(".ei") != std::string::npos)
      made.type = DType::f32;
    else if (made.text == "-0" || std::abs(real) >= 1e9)
      made.text += ".0";
    else
      made.type = DType::i64;
  }
  made.binding = made.text.front() == '-' ? Binding::Sign : Binding::Primary;
  return made;
}

class Writer {
public:
  Writer(const Algebra &algebra, const Slopes &slopes, const Equation &equation,
         Surroundings &surroundings)
      : algebra(algebra), slopes(slopes), equation(equation), surroundings(surroundings),
        nodes(slopes.cone({equation.value})) {}

  std::string run() {
    nameIndices();
    for (NodeId id : nodes)
      texts[id] = std::visit([&](const auto &what) { return write(id, what); }, algebra[id].what);

    std::string left = algebra.tensors[equation.tensor].name;
    if (!equation.indices.empty())
      left += "[" + binders(equation.indices) + "]";
    bool needsType = !surroundings.outputs.contains(equation.tensor) && leansOnItsOwnType();
    surroundings.shaped.insert(equation.tensor);
    if (needsType)
      return left + " = " + converted(texts.at(equation.value), algebra[equation.value].type).text;
    // An assignment to an output converts.
    const auto *cast = algebra.as<Cast>(equation.value);
    bool converts =
        surroundings.outputs.contains(equation.tensor) && cast &&
        (isFloat(algebra[equation.value].type) || !isFloat(algebra[cast->operand].type));
    return left + " = " + alone(converts ? cast->operand : equation.value).text;
  }

private:
  /// A cast is left out where another operand implies it. In a cycle, that operand may have its
  /// type from this very cast.
  bool leansOnItsOwnType() const {
    DType type = algebra[equation.value].type;
    bool isCyclic = false, widens = storageBits(type) == 64;
    for (NodeId id : nodes) {
      if (const auto *read = algebra.as<Read>(id))
        isCyclic |= !surroundings.shaped.contains(read->tensor);
      if (const auto *cast = algebra.as<Cast>(id))
        widens |= isFloat(algebra[id].type) && !isFloat(algebra[cast->operand].type);
    }
    return isCyclic && widens && !algebra.as<Cast>(equation.value);
  }

  void nameIndices() {
    auto name = [&](const Indices &bound, const Indices &visible) {
      std::set<std::string> taken = surroundings.bareNames;
      for (const Indices *some : {&equation.indices, &visible})
        for (IndexId index : *some)
          taken.insert(names[index]);
      for (IndexId index : bound) {
        const std::string &stem = algebra.indices[index].name;
        names[index] = stem;
        for (int count = 2; !taken.insert(names[index]).second; ++count)
          names[index] = concat(stem, count);
      }
    };
    auto tie = [&](IndexId index, TensorId tensor, std::size_t d) {
      if (algebra.tensors[tensor].shape[d] != algebra.indices[index].extent)
        clashing.insert(index);
      else if (surroundings.shaped.contains(tensor))
        inferred.insert(index);
    };
    name(equation.indices, {});
    for (std::size_t d = 0; d < equation.indices.size(); ++d)
      tie(equation.indices[d], equation.tensor, d);
    for (NodeId id : nodes | std::views::reverse) {
      if (const auto *reduce = algebra.as<Reduce>(id))
        name(reduce->indices, algebra.freeIn(id));
      if (const auto *read = algebra.as<Read>(id))
        for (std::size_t d = 0; d < read->subscripts.size(); ++d)
          if (const auto *index = algebra.as<IndexValue>(read->subscripts[d]))
            tie(index->index, read->tensor, d);
    }
  }

  std::string binders(const Indices &indices) {
    std::string list;
    for (IndexId index : indices) {
      list += (list.empty() ? "" : ", ") + names.at(index);
      if (inferred.contains(index) && !clashing.contains(index))
        continue;
      list += " < " + sizeText(algebra.indices[index].extent).text;
      surroundings.declaredSizes.merge(algebra.indices[index].extent.variables());
    }
    return list;
  }

  Text sizeText(const plan::Expr &size) {
    std::string text = size.str();
    if (contains(text, '#'))
      algebra.refuse(equation.position, "the gradient's sizes are too deeply nested to work with");
    if (text.find("select(") != std::string::npos)
      surroundings.defs["select"] = "def select(c, a, b) = if c then a else b";
    Binding binding = contains(text, '=') ? Binding::Comparison
                      : size.polynomial().terms.size() > 1 || text.front() == '-' ? Binding::Sum
                      : contains(text, ' ') ? Binding::Product
                                            : Binding::Primary;
    return {text, binding, DType::i64, true};
  }

  static Text converted(const Text &value, DType type) {
    return {concat(nameOf(type), "(", value.text, ")"), Binding::Primary, type};
  }

  /// With the node's own type, whatever it meets.
  Text typed(NodeId id) const {
    const Text &text = texts.at(id);
    return text.isLoose ? converted(text, algebra[id].type) : text;
  }
  /// With the node's own type, if it meets none.
  Text alone(NodeId id) const {
    return texts.at(id).type == algebra[id].type ? texts.at(id) : typed(id);
  }

  /// Without a cast that arithmetic of the node's type would make anyway.
  Text widening(NodeId id) const {
    const auto *cast = algebra.as<Cast>(id);
    if (!cast)
      return texts.at(id);
    const Text &inner = texts.at(cast->operand);
    DType from = algebra[cast->operand].type, to = algebra[id].type;
    bool isImplied = !inner.isLoose     ? arithmeticType(from, to) == to
                     : to == DType::i32 ? algebra.as<IndexValue>(cast->operand) ||
                                              (algebra.as<Size>(cast->operand) &&
                                               inner.binding == Binding::Primary)
                                        : !isFloat(from) && arithmeticType(to, to) == to;
    return isImplied ? inner : texts.at(id);
  }

  /// The operands of arithmetic in their nodes' type, and that of its result.
  std::pair<std::vector<Text>, Text> widen(const Nodes &operands, Function function) const {
    DType wanted = algebra[operands.front()].type;
    bool isReal = frontend::isRealValued(function);
    std::vector<Text> parts;
    Text result{.type = isReal ? DType::f32 : DType::i32, .isLoose = true};
    for (NodeId operand : operands) {
      const Text &part = parts.emplace_back(widening(operand));
      result.isLoose &= part.isLoose;
      if (!part.isLoose || isFloat(part.type))
        result.type = arithmeticType(result.type, part.type);
    }
    if (result.isLoose && !isFloat(result.type))
      result.type = DType::i64;
    bool compares = frontend::isComparison(function) || function == IsNan;
    bool isRight = result.type == wanted || (compares && !isFloat(wanted)) ||
                   (result.isLoose && !compares && isFloat(result.type));
    // Literals alone would be folded in another precision, and a loose power has its own rules.
    if (result.isLoose &&
        (function == Pow || (isFloat(wanted) && std::ranges::all_of(parts, &Text::isLiteral))))
      isRight = false;
    if (!isRight) {
      parts.front() = typed(operands.front());
      result = {.type = wanted};
    }
    return {parts, result};
  }

  Text write(NodeId id, const Constant &constant) const {
    return literal(constant.value, algebra[id].type);
  }
  Text write(NodeId, const Size &size) { return sizeText(size.value); }
  static Text write(NodeId, const frontend::Scalar &) { return {}; }
  Text write(NodeId, const IndexValue &value) const {
    return {names.at(value.index), Binding::Primary, DType::i64, true};
  }
  Text write(NodeId id, const Cast &cast) const {
    return converted(isFloat(algebra[cast.operand].type) ? alone(cast.operand)
                                                         : texts.at(cast.operand),
                     algebra[id].type);
  }

  Text write(NodeId id, const Read &read) const {
    const frontend::Tensor &tensor = algebra.tensors[read.tensor];
    std::string subscripts = surroundings.boxed.contains(read.tensor) ? "0" : "";
    for (NodeId subscript : read.subscripts) {
      // An index that stands alone would be tied to the dimension.
      bool isIndex = algebra.as<IndexValue>(algebra.withoutCasts(subscript));
      subscripts += (subscripts.empty() ? "" : ", ") +
                    (isIndex ? texts.at(subscript) : widening(subscript)).text;
    }
    Text made{subscripts.empty() ? tensor.name : tensor.name + "[" + subscripts + "]",
              Binding::Primary, algebra[id].type};
    if (!read.fallback || subscripts.empty())
      return made;
    Text fallback =
        texts.at(*read.fallback).isLiteral && made.type == frontend::unpacked(tensor.type)
            ? texts.at(*read.fallback)
            : typed(*read.fallback);
    made.text += " ?? " + (fallback.isLiteral ? fallback.text : fallback.within(Binding::Primary));
    made.binding = Binding::Whole;
    return made;
  }

  Text writeChoice(const Nodes &operands) const {
    Text a = texts.at(operands[1]), b = texts.at(operands[2]);
    DType type = algebra[operands[1]].type;
    Text made{.binding = Binding::Whole, .type = type};
    if (a.isLoose && b.isLoose && (arithmeticType(type, type) == type && type != DType::i32)) {
      made.isLoose = true;
      made.type = isFloat(a.type) || isFloat(b.type) ? DType::f32 : DType::i64;
    } else if (a.isLoose && b.isLoose) {
      a = typed(operands[1]);
    }
    made.text = concat("if ", texts.at(operands[0]).within(Binding::Either), " then ",
                       a.within(Binding::Either), " else ", b.text);
    return made;
  }

  Text write(NodeId id, const Apply &applied) {
    const auto &[function, operands] = applied;
    DType type = algebra[id].type;
    std::optional<UnaryCall> call = slopes.callAt(id);
    if (function == Select)
      return writeChoice(operands);
    if (call && !frontend::findFunction(call->function->name)) {
      auto [name, slope, body] = *call->function;
      if (!body.empty())
        surroundings.defs[name] = concat("def ", name, "(x) = ", body);
      Text argument = widening(call->argument);
      if (argument.isLoose || !isFloat(argument.type) || type != DType::f32)
        argument = typed(call->argument);
      return {concat(name, "(", argument.text, ")"), Binding::Primary, type};
    }

    std::vector<Text> parts;
    Text made{.type = type};
    if (algebra[operands[0]].type == DType::boolean || frontend::hasFixedTypes(function)) {
      for (NodeId operand : operands)
        parts.push_back(function == Random && !isFloat(widening(operand).type) ? widening(operand)
                                                                               : alone(operand));
    } else {
      std::tie(parts, made) = widen(operands, function);
      if (type == DType::boolean)
        made = {.type = type};
    }
    auto symbol = operatorFor(function, algebra[operands[0]].type);
    if (!symbol) {
      made.text = concat(frontend::nameOf(function), "(", parts[0].text,
                         parts.size() > 1 ? ", " + parts[1].text : "", ")");
      return made;
    }
    if (function == Mul && operands[0] == operands[1]) {
      symbol = operatorFor(Pow, type);
      parts[1] = {"2"};
    }
    auto [spelling, binding] = *symbol;
    auto tighter = Binding(int(binding) + 1);
    bool groupsLeft = binding != Binding::Comparison && binding != Binding::Power;
    made.binding = binding;
    made.text = parts.size() == 1 ? concat(spelling, parts[0].within(tighter))
                                  : concat(parts[0].within(groupsLeft ? binding : tighter), " ",
                                           spelling, " ", parts[1].within(tighter));
    return made;
  }

  Text writeReduction(NodeId id, std::string_view name, const std::string &indices,
                      std::optional<NodeId> where, NodeId term) const {
    Text inside = widening(term);
    if (inside.isLoose || arithmeticType(inside.type, inside.type) != algebra[term].type)
      inside = typed(term);
    return {concat(name, "[", indices, where ? " where " + texts.at(*where).text : "", "](",
                   inside.text, ")"),
            Binding::Primary, algebra[id].type};
  }
  Text write(NodeId id, const Reduce &reduce) {
    return writeReduction(id, frontend::nameOf(reduce.reducer), binders(reduce.indices),
                          reduce.where, reduce.term);
  }
  Text write(NodeId id, const Softmax &softmax) const {
    return writeReduction(id, "softmax", names.at(softmax.index), softmax.where, softmax.term);
  }
  Text write(NodeId id, const Rank &rank) const {
    return writeReduction(id, "rank", names.at(rank.index), rank.where, rank.term);
  }

  const Algebra &algebra;
  const Slopes &slopes;
  const Equation &equation;
  Surroundings &surroundings;
  Nodes nodes;
  std::map<NodeId, Text> texts;
  std::map<IndexId, std::string> names;
  /// The indices that a dimension gives the right extent, and those that one would give another.
  std::set<IndexId> inferred, clashing;
};

} // namespace

std::string textOf(const Algebra &algebra, const Slopes &slopes, const Equation &equation,
                   Surroundings &surroundings) {
  return Writer(algebra, slopes, equation, surroundings).run();
}

} // namespace heddle::gradient
