#include "compiler/reference/Steps.h"

#include "compiler/frontend/Arithmetic.h"

namespace heddle::reference {
namespace {

using frontend::Function;
using frontend::IndexId;
using frontend::NodeId;
using frontend::Reducer;

std::vector<IndexId> unite(const std::vector<IndexId> &a, const std::vector<IndexId> &b) {
  std::vector<IndexId> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

/// Whether a cell of one type is already the cell of the other.
bool isWidening(DType from, DType to) {
  if (isFloat(from) || isFloat(to))
    return isFloat(from) && (to == DType::f64 || (to == DType::f32 && from != DType::f64));
  return integerRange(to).first <= integerRange(from).first &&
         integerRange(to).second >= integerRange(from).second;
}

class Flattening {
public:
  Flattening(const frontend::Program &program, const plan::Bindings &values,
             std::span<const Number> scalars, bool fastAccum)
      : program(program), values(values), scalars(scalars), fastAccum(fastAccum) {}

  Steps run(std::span<const NodeId> parts) {
    // The step of an index has the index's own number.
    for (const frontend::Index &index : program.indices) {
      auto id = IndexId(result.extents.size());
      result.extents.push_back(index.extent.evaluate(values));
      add({.opcode = Opcode::Index, .type = DType::i64, .subject = id, .indices = {id}});
    }
    result.tables.resize(program.tensors.size() + parts.size());
    for (const frontend::Node &node : program.nodes) {
      StepId step = std::visit([&](const auto &what) { return of(what, node.type); }, node.what);
      if (auto part = std::ranges::find(parts, NodeId(stepOf.size())); part != parts.end())
        step = tabulate(step, std::int32_t(program.tensors.size() + (part - parts.begin())));
      stepOf.push_back(step);
    }
    markExactDivisions();
    for (const frontend::Stage &stage : program.stages)
      for (const frontend::Equation &equation : stage.equations)
        result.tables[equation.tensor] = {
            .keys = equation.indices, .value = stepOf[equation.value], .sweeps = stage.sweeps};
    markRegrouped();
    markShiftedCasts();
    markCoarseFunctions();
    return std::move(result);
  }

private:
  StepId add(Step step) {
    for (StepId operand : step.operands)
      step.indices = unite(step.indices, result.steps[operand].indices);
    result.steps.push_back(std::move(step));
    return StepId(result.steps.size() - 1);
  }

  /// A recurrence along one sweep may be regrouped, so a step that is exact in order need not be.
  void markRegrouped() {
    for (const frontend::Stage &stage : program.stages) {
      if (stage.sweeps.size() != 1 || stage.equations.size() != 1)
        continue;
      frontend::TensorId table = stage.equations.front().tensor;
      std::vector<bool> follows(result.steps.size());
      for (StepId id = 0; id <= result.tables[table].value; ++id) {
        Step &step = result.steps[id];
        follows[id] =
            (step.opcode == Opcode::Lookup && step.subject == table) ||
            std::ranges::any_of(step.operands, [&](StepId operand) { return follows[operand]; });
        step.liberties.isRescaled |= follows[id];
      }
    }
  }

  StepId tabulate(StepId value, std::int32_t table) {
    const Step &step = result.steps[value];
    result.tables[table] = {.keys = step.indices, .value = value};
    return add({Opcode::Lookup, step.type, step.indices, table});
  }

  std::vector<StepId> stepsOf(const std::vector<NodeId> &nodes) const {
    std::vector<StepId> steps;
    for (NodeId node : nodes)
      steps.push_back(stepOf[node]);
    return steps;
  }
  StepId optionOf(std::optional<NodeId> node) const { return node ? stepOf[*node] : noStep; }

  StepId constant(Number value, DType type) {
    Cell cell = cellOf(convert(value, type));
    return add({.opcode = Opcode::Constant, .type = type, .constant = cell});
  }

  /// `type` is that of the last operand.
  StepId apply(Function function, std::vector<StepId> operands, DType type) {
    if (function == Function::Exp || function == Function::Exp2)
      result.steps[operands[0]].liberties.isRescaled = true;
    bool isTest = frontend::isComparison(function) || function == Function::IsNan;
    return add(
        {Opcode::Apply, isTest ? DType::boolean : type, std::move(operands), 0, function, type});
  }

  StepId converted(StepId value, DType type) {
    DType from = result.steps[value].type;
    if (from == type || isWidening(from, type))
      return value;
    return add({.opcode = Opcode::Convert, .type = type, .operands = {value}, .operandType = from});
  }

  /// The types of a product's first few factors. Those that scale it may be moved across a sum.
  std::vector<DType> factorsOf(StepId product) const {
    constexpr int mostSteps = 16;
    std::vector<DType> types;
    std::vector<StepId> pending = {product};
    for (int seen = 0; !pending.empty(); ++seen) {
      const Step &step = result.steps[pending.back()];
      pending.pop_back();
      if (seen < mostSteps && step.opcode == Opcode::Apply &&
          (step.function == Function::Mul || step.function == Function::Div ||
           step.function == Function::Neg))
        pending.insert(pending.end(), step.operands.begin(), step.operands.end());
      else
        types.push_back(step.type);
    }
    return types;
  }

  StepId reduce(Reduction reduction, const std::vector<IndexId> &reduced, StepId where, StepId term,
                DType type) {
    const Step &value = result.steps[term];
    reduction.isProduct =
        (reduction.reducer == Reducer::Sum || reduction.reducer == Reducer::Mean) &&
        isFloat(reduction.type) && value.opcode == Opcode::Apply && value.function == Function::Mul;
    std::vector<DType> factors = factorsOf(term);
    reduction.mayTruncate = factors.size() > 1;
    reduction.isFp8 =
        std::ranges::count(factors, DType::e4m3) + std::ranges::count(factors, DType::e5m2) > 1;
    reduction.fastAccum = fastAccum;

    std::vector<IndexId> keys =
        unite(value.indices, result.steps[where == noStep ? term : where].indices);
    std::erase_if(keys, [&](IndexId index) { return std::ranges::count(reduced, index) > 0; });
    result.tables.push_back({keys, reduced, reduction, term, where});
    return add({Opcode::Lookup, type, keys, std::int32_t(result.tables.size() - 1)});
  }

  StepId of(const frontend::Constant &c, DType type) { return constant(c.value, type); }
  StepId of(const frontend::Size &size, DType type) {
    return constant(size.value.evaluate(values), type);
  }
  StepId of(const frontend::Scalar &s, DType type) { return constant(scalars[s.parameter], type); }
  static StepId of(const frontend::IndexValue &value, DType) { return value.index; }
  StepId of(const frontend::Cast &cast, DType type) {
    return converted(stepOf[cast.operand], type);
  }
  StepId of(const frontend::Apply &call, DType type) {
    std::vector<StepId> operands = stepsOf(call.operands);
    StepId exponent = call.function == Function::Div ? exponentOfOnePlusExp(operands[1]) : noStep;
    if (exponent != noStep && result.steps[operands[1]].type == type)
      return apply(Function::Mul, {operands[0], add({Opcode::Logistic, type, {exponent}})}, type);
    StepId made =
        apply(call.function, std::move(operands), program.nodes[call.operands.back()].type);
    result.steps[made].type = type;
    return made;
  }

  StepId exponentOfOnePlusExp(StepId id) const {
    auto applies = [](const Step &step, Function function) {
      return step.opcode == Opcode::Apply && step.function == function;
    };
    const Step &sum = result.steps[id];
    for (int side = 0; side < 2 && applies(sum, Function::Add) && isFloat(sum.type); ++side) {
      const Step &one = result.steps[sum.operands[side]],
                 &exp = result.steps[sum.operands[1 - side]];
      if (one.opcode == Opcode::Constant && one.constant.real == 1 && applies(exp, Function::Exp) &&
          exp.type == sum.type)
        return exp.operands[0];
    }
    return noStep;
  }

  StepId of(const frontend::Read &read, DType type) {
    const frontend::Tensor &tensor = program.tensors[read.tensor];
    bool isInput = tensor.parameter && !program.signature.parameters[*tensor.parameter].isOutput;
    std::vector<StepId> subscripts = stepsOf(read.subscripts);
    StepId element =
        add({isInput ? Opcode::Load : Opcode::Lookup, tensor.type, subscripts, read.tensor});
    if (!read.fallback)
      return element;
    StepId inRange = add({Opcode::InRange, DType::boolean, subscripts, read.tensor});
    return apply(Function::Select, {inRange, converted(element, type), stepOf[*read.fallback]},
                 type);
  }

  StepId logSumExp(const frontend::Reduce &r, DType type) {
    StepId where = optionOf(r.where), term = stepOf[r.term];
    StepId top = reduce({Reducer::Max, type}, r.indices, where, term, type);
    StepId shift = add({Opcode::Trust, type, {top}});
    StepId weight = apply(Function::Exp, {apply(Function::Sub, {term, shift}, type)}, type);
    StepId total = reduce({Reducer::Sum, type}, r.indices, where, weight, type);
    StepId isInfinite = apply(
        Function::Equal, {apply(Function::Abs, {shift}, type), constant(HUGE_VAL, type)}, type);
    return apply(
        Function::Select,
        {isInfinite, top, apply(Function::Add, {shift, apply(Function::Log, {total}, type)}, type)},
        type);
  }

  StepId of(const frontend::Rank &rank, DType type) {
    StepId term = stepOf[rank.term];
    StepId where = rank.where ? stepOf[*rank.where] : constant(1.0, DType::boolean);
    std::vector<IndexId> keys = unite(result.steps[term].indices, result.steps[where].indices);
    std::erase(keys, rank.index);
    keys.push_back(rank.index);
    auto table = std::int32_t(result.tables.size());
    for (StepId value : {term, where})
      result.tables.push_back({.keys = keys, .value = value, .isReadByRows = true});
    return add({.opcode = Opcode::Rank,
                .type = type,
                .operands = keys,
                .subject = table,
                .operandType = program.nodes[rank.term].type});
  }

  StepId of(const frontend::Reduce &r, DType type) {
    if (r.reducer == Reducer::LogSumExp)
      return logSumExp(r, type);
    return reduce({r.reducer, program.nodes[r.term].type}, r.indices, optionOf(r.where),
                  stepOf[r.term], type);
  }

  StepId of(const frontend::Softmax &softmax, DType type) {
    StepId where = optionOf(softmax.where), term = stepOf[softmax.term], zero = constant(0.0, type);
    StepId top = reduce({Reducer::Max, type}, {softmax.index}, where, term, type);
    StepId isEmpty = apply(Function::Equal, {top, constant(-HUGE_VAL, type)}, type);
    StepId shifted = apply(Function::Sub, {term, add({Opcode::Trust, type, {top}})}, type);
    StepId weight = apply(Function::Exp, {shifted}, type);
    StepId total = reduce({Reducer::Sum, type}, {softmax.index}, where, weight, type);
    StepId share =
        apply(Function::Select, {isEmpty, zero, apply(Function::Div, {weight, total}, type)}, type);
    // It counts as varying with its index even if its term does not, as it does for the compiler.
    result.steps[share].indices = unite(result.steps[share].indices, {softmax.index});
    return where == noStep ? share : apply(Function::Select, {where, share, zero}, type);
  }

  /// The step that a read of a temporary stands for.
  StepId definitionOf(const Step &step) const {
    bool readsEquation = step.opcode == Opcode::Lookup && !result.tables[step.subject].reduction;
    return readsEquation ? result.tables[step.subject].value : noStep;
  }

  /// Finds narrow casts of a multiple of `exp` of something that depends on a maximum.
  void markShiftedCasts() {
    enum Origin : std::uint8_t { Other, Maximum, Weight };
    std::vector<Origin> origins(result.steps.size());
    for (std::size_t id = 0; id < origins.size(); ++id) {
      Step &step = result.steps[id];
      Origin &origin = origins[id];
      if (step.opcode == Opcode::Lookup) {
        const auto &reduction = result.tables[step.subject].reduction;
        origin = !reduction                           ? origins[definitionOf(step)]
                 : reduction->reducer == Reducer::Max ? Maximum
                                                      : Other;
        continue;
      }
      for (StepId operand : step.operands)
        origin = std::max(origin, origins[operand]);
      if (step.opcode == Opcode::Apply && origin == Maximum &&
          (step.function == Function::Exp || step.function == Function::Exp2))
        origin = Weight;
      step.liberties.isShifted =
          step.opcode == Opcode::Convert && origin == Weight &&
          (step.type == DType::tf32 || step.type == DType::f16 || step.type == DType::bf16);
    }
  }

  void markExactDivisions() {
    for (std::size_t id = 0; id < stepOf.size(); ++id)
      if (const auto *call = std::get_if<frontend::Apply>(&program.nodes[id].what))
        result.steps[stepOf[id]].liberties.isExact =
            call->function == Function::Div && !program.nodes[id].isRelaxed;
  }

  void markCoarseFunctions() {
    for (std::size_t id = result.steps.size(); id-- > 0;) {
      const Step &step = result.steps[id];
      if (!step.liberties.isCoarse &&
          (step.opcode != Opcode::Convert || storageBits(step.type) > 16))
        continue;
      for (StepId operand : step.operands)
        result.steps[operand].liberties.isCoarse = true;
      if (StepId definition = definitionOf(step); definition != noStep)
        result.steps[definition].liberties.isCoarse = true;
    }
  }

  const frontend::Program &program;
  const plan::Bindings &values;
  std::span<const Number> scalars;
  bool fastAccum;
  Steps result;
  std::vector<StepId> stepOf;
};

} // namespace

Steps flatten(const frontend::Program &program, const plan::Bindings &values,
              std::span<const Number> scalars, bool fastAccum, std::span<const NodeId> parts) {
  return Flattening(program, values, scalars, fastAccum).run(parts);
}

} // namespace heddle::reference
