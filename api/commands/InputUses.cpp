// Each subscript, comparison and bitwise operation makes a demand of its operand, which is followed
// back to the inputs and adjusted on the way:
//
//     j < 16 * pages[b] + 1      with j < 4096, a length up to 4096
//         16 * pages[b]          a length up to 4095
//              pages[b]          a length up to 255

#include "api/commands/InputUses.h"

#include "compiler/frontend/Arithmetic.h"

#include <algorithm>
#include <set>
#include <span>

namespace heddle::commands {
namespace {

using frontend::Function;
using frontend::NodeId;
using Kind = InputUse::Kind;

struct Range {
  double low, high;
};

struct Demand {
  Kind kind;
  Range range{};
  /// For a bound, the side of the comparison that it limits.
  NodeId position = -1;
  /// It is made of `x[i + 1] - x[i]`.
  bool isOfDifference = false;
};

/// A demand that has reached a read of an input.
struct Arrival {
  Demand demand;
  const frontend::Read *read;
};

class Analysis {
public:
  Analysis(const frontend::Program &program, const plan::Bindings &values);
  InputUse useOf(frontend::TensorId input) const;

private:
  template <typename What>
  const What *as(NodeId id) const {
    return std::get_if<What>(&program.nodes[id].what);
  }
  double extentOf(frontend::IndexId id) const {
    return double(program.indices[id].extent.evaluate(values));
  }
  double termsAddedBy(const frontend::Reduce &reduce) const;
  double sizeOf(frontend::TensorId tensor, std::size_t d) const {
    return double(program.tensors[tensor].shape[d].evaluate(values));
  }
  template <typename What>
  const What *behindCasts(NodeId id) const {
    while (const auto *cast = as<frontend::Cast>(id))
      id = cast->operand;
    return as<What>(id);
  }

  std::optional<Range> rangeOf(NodeId id) const;
  std::optional<Range> rangeOf(const frontend::Apply &call) const;
  void makeDemands(const frontend::Read &read);
  void makeDemands(const frontend::Apply &call);
  void noteReduction(NodeId id, const frontend::Reduce &reduce);
  void follow(NodeId id, const Demand &demand);
  void follow(const frontend::Apply &call, const Demand &demand);
  void followSum(const frontend::Apply &call, Demand demand);
  bool isSearched(const Arrival &bound, std::size_t d) const;
  std::optional<InputUse> asOffsets(frontend::TensorId input) const;

  const frontend::Program &program;
  const plan::Bindings &values;
  /// Of the nodes that no data goes into.
  std::vector<std::optional<Range>> ranges;
  std::map<frontend::TensorId, NodeId> definitions;
  std::map<frontend::TensorId, std::vector<frontend::Sweep>> sweeps;
  /// The reduction that binds an index.
  std::map<frontend::IndexId, NodeId> binders;
  std::map<frontend::TensorId, double> fanIns;
  std::vector<std::pair<NodeId, Demand>> pending;
  std::map<frontend::TensorId, std::vector<Arrival>> arrivals;
};

bool isBound(const Demand &demand) {
  return demand.kind == Kind::Start || demand.kind == Kind::Length;
}

Demand scaled(Demand demand, double factor) {
  demand.range = {demand.range.low * factor, demand.range.high * factor};
  if (factor < 0) {
    std::swap(demand.range.low, demand.range.high);
    if (isBound(demand))
      demand.kind = demand.kind == Kind::Start ? Kind::Length : Kind::Start;
  }
  return demand;
}

Analysis::Analysis(const frontend::Program &program, const plan::Bindings &values)
    : program(program), values(values) {
  for (const frontend::Stage &stage : program.stages)
    for (const frontend::Equation &equation : stage.equations) {
      definitions[equation.tensor] = equation.value;
      sweeps[equation.tensor] = stage.sweeps;
    }
  for (NodeId id = 0; id < std::ssize(program.nodes); ++id) {
    ranges.push_back(rangeOf(id));
    if (const auto *read = as<frontend::Read>(id))
      makeDemands(*read);
    else if (const auto *call = as<frontend::Apply>(id))
      makeDemands(*call);
    else if (const auto *reduce = as<frontend::Reduce>(id))
      noteReduction(id, *reduce);
  }
  // Nodes are shared and recurrences go round, so each passes on one demand of a kind.
  std::set<std::tuple<NodeId, Kind, bool>> seen;
  for (std::size_t next = 0; next < pending.size(); ++next)
    if (auto [id, demand] = pending[next];
        !ranges[id] && seen.emplace(id, demand.kind, demand.isOfDifference).second)
      follow(id, demand);
}

std::optional<Range> Analysis::rangeOf(NodeId id) const {
  auto point = [](double value) { return Range{value, value}; };
  if (const auto *constant = as<frontend::Constant>(id))
    return point(std::get<double>(convert(constant->value, DType::f64)));
  if (const auto *size = as<frontend::Size>(id))
    return point(double(size->value.evaluate(values)));
  if (const auto *scalar = as<frontend::Scalar>(id))
    if (auto value = values.find(program.signature.parameters[scalar->parameter].name);
        value != values.end())
      return point(double(value->second));
  if (const auto *index = as<frontend::IndexValue>(id))
    return Range{0, extentOf(index->index) - 1};
  if (const auto *cast = as<frontend::Cast>(id))
    return ranges[cast->operand];
  if (const auto *call = as<frontend::Apply>(id))
    return rangeOf(*call);
  if (const auto *read = as<frontend::Read>(id))
    if (auto value = definitions.find(read->tensor);
        value != definitions.end() && value->second < id)
      return ranges[value->second];
  if (const auto *search = as<frontend::Reduce>(id);
      search && search->reducer >= frontend::Reducer::ArgMax)
    return Range{0, extentOf(search->indices.front()) - 1};
  if (const auto *rank = as<frontend::Rank>(id))
    return Range{0, extentOf(rank->index) - 1};
  return std::nullopt;
}

std::optional<Range> Analysis::rangeOf(const frontend::Apply &call) const {
  using enum Function;
  std::optional<Range> a = ranges[call.operands.front()], b = ranges[call.operands.back()];
  Function function = call.function;
  bool divides = function == Div || function == FloorDiv || function == Mod;
  if (!a || !b || function > Max || function == Pow || function == Abs || (divides && b->low <= 0))
    return std::nullopt;
  if (function == Mod)
    return Range{0, b->high - 1};
  auto at = [&](double x, double y) { return frontend::applyReal(function, x, y); };
  auto [low, high] = std::minmax(
      {at(a->low, b->low), at(a->low, b->high), at(a->high, b->low), at(a->high, b->high)});
  return Range{low, high};
}

void Analysis::makeDemands(const frontend::Read &read) {
  for (std::size_t d = 0; d < read.subscripts.size(); ++d) {
    // Whoever reads a recurrence at a step that the data names wants its last step.
    bool isSwept = std::ranges::count(sweeps[read.tensor], int(d), &frontend::Sweep::dimension) > 0;
    pending.emplace_back(read.subscripts[d], Demand{isSwept ? Kind::Length : Kind::Subscript,
                                                    {0, sizeOf(read.tensor, d) - 1}});
  }
}

void Analysis::makeDemands(const frontend::Apply &call) {
  using enum Function;
  Function function = call.function;
  for (std::size_t side = 0; side < call.operands.size(); ++side) {
    NodeId data = call.operands[side], other = call.operands[call.operands.size() - 1 - side];
    std::optional<Range> range = ranges[other];
    if (function == Mul && !range) {
      pending.emplace_back(data, Demand{Kind::Factor});
    } else if ((function >= And && function <= Not) || function == Random ||
               (side == 0 && (frontend::isBitwise(function) || function == Mod))) {
      pending.emplace_back(data, Demand{Kind::Bits});
    } else if (frontend::isComparison(function) && range && range->low < range->high) {
      Kind kind = function == Equal || function == NotEqual ? Kind::Key
                  : side == 0                               ? Kind::Start
                                                            : Kind::Length;
      range->high += kind == Kind::Length && function == Less;
      pending.emplace_back(data, Demand{kind, *range, other});
    }
  }
}

double Analysis::termsAddedBy(const frontend::Reduce &reduce) const {
  double terms = 1;
  for (frontend::IndexId index : reduce.indices)
    terms *= reduce.reducer == frontend::Reducer::Sum ? std::max(extentOf(index), 1.0) : 1;
  return terms;
}

void Analysis::noteReduction(NodeId id, const frontend::Reduce &reduce) {
  for (frontend::IndexId index : reduce.indices)
    binders[index] = id;
  const auto *product = as<frontend::Apply>(reduce.term);
  if (!product || product->function != Function::Mul)
    return;
  std::vector<frontend::TensorId> inputs;
  for (NodeId factor : product->operands)
    if (const auto *read = behindCasts<frontend::Read>(factor);
        read && !definitions.contains(read->tensor))
      inputs.push_back(read->tensor);
  if (inputs.size() == 1)
    fanIns.try_emplace(inputs.front(), termsAddedBy(reduce));
}

void Analysis::follow(NodeId id, const Demand &demand) {
  if (const auto *read = as<frontend::Read>(id)) {
    if (auto value = definitions.find(read->tensor); value != definitions.end())
      pending.emplace_back(value->second, demand);
    else
      arrivals[read->tensor].push_back({demand, read});
    if (read->fallback)
      pending.emplace_back(*read->fallback, demand);
  } else if (const auto *cast = as<frontend::Cast>(id)) {
    pending.emplace_back(cast->operand, demand);
  } else if (const auto *call = as<frontend::Apply>(id)) {
    follow(*call, demand);
  } else if (const auto *reduce = as<frontend::Reduce>(id); reduce && demand.kind > Kind::Bits) {
    pending.emplace_back(reduce->term, scaled(demand, 1 / termsAddedBy(*reduce)));
  }
}

void Analysis::follow(const frontend::Apply &call, const Demand &demand) {
  using enum Function;
  Function function = call.function;
  NodeId a = call.operands.front(), b = call.operands.back();
  auto constantOf = [&](NodeId id) {
    return ranges[id] && ranges[id]->low == ranges[id]->high ? ranges[id]->low : 0;
  };
  if (function == Select || function == Min || function == Max) {
    for (NodeId operand : std::span(call.operands).last(2))
      pending.emplace_back(operand, demand);
  } else if (demand.kind <= Kind::Bits) {
    // A zero point is taken from a factor, and a field is moved down by dividing.
    if (ranges[b] && function == (demand.kind == Kind::Factor ? Sub : FloorDiv))
      pending.emplace_back(a, demand);
  } else if (function == Add || function == Sub) {
    followSum(call, demand);
  } else if (function == Neg) {
    pending.emplace_back(a, scaled(demand, -1));
  } else if (double factor = constantOf(a) + constantOf(b); function == Mul && factor != 0) {
    pending.emplace_back(ranges[a] ? b : a, scaled(demand, 1 / factor));
  } else if (double divisor = function == ShiftRight ? std::exp2(constantOf(b)) : constantOf(b);
             (function == FloorDiv || function == Div || function == ShiftRight) && ranges[b] &&
             constantOf(b) > 0) {
    Demand whole = scaled(demand, divisor);
    whole.range.high += demand.kind == Kind::Length ? 0 : divisor - 1;
    pending.emplace_back(a, whole);
  }
}

void Analysis::followSum(const frontend::Apply &call, Demand demand) {
  NodeId a = call.operands[0], b = call.operands[1];
  double sign = call.function == Function::Sub ? -1 : 1;
  if (std::optional<Range> known = ranges[a] ? ranges[a] : ranges[b]) {
    // What keeps the sum in range whatever the known part is. If nothing does, it is a mere shift.
    Range part = ranges[a] || sign > 0 ? *known : Range{-known->high, -known->low};
    demand.range = {demand.range.low - part.low, demand.range.high - part.high};
    if (demand.range.low + 1 < demand.range.high || part.low == part.high)
      pending.emplace_back(ranges[a] ? b : a, scaled(demand, ranges[a] ? sign : 1));
    return;
  }
  const auto *first = behindCasts<frontend::Read>(a), *second = behindCasts<frontend::Read>(b);
  if (sign < 0) {
    demand.isOfDifference = first && second && first->tensor == second->tensor;
    pending.emplace_back(a, demand);
    return;
  }
  // A running total, in its own equation, shares the range among its steps.
  for (auto [total, step] : {std::pair(first, b), {second, a}})
    if (total && !sweeps[total->tensor].empty() && step < definitions[total->tensor]) {
      double steps = sizeOf(total->tensor, sweeps[total->tensor].front().dimension);
      pending.emplace_back(step, scaled(demand, 1 / std::max(steps, 1.0)));
      return;
    }
  demand.kind = Kind::Summand;
  for (NodeId operand : {a, b})
    pending.emplace_back(operand, scaled(demand, 0.5));
}

/// Whether a bound is searched along this dimension for each position, as in `max[b where x[b] <=
/// i]`.
bool Analysis::isSearched(const Arrival &bound, std::size_t d) const {
  const auto *segment = behindCasts<frontend::IndexValue>(bound.read->subscripts[d]);
  const auto *position = bound.demand.position < 0
                             ? nullptr
                             : behindCasts<frontend::IndexValue>(bound.demand.position);
  if (!segment || !position || !binders.contains(segment->index))
    return false;
  return !binders.contains(position->index) ||
         binders.at(position->index) > binders.at(segment->index);
}

/// Offsets show in three spellings: `x[b] <= i < x[b + 1]`, a search, and `x[b + 1] - x[b]`.
std::optional<InputUse> Analysis::asOffsets(frontend::TensorId input) const {
  const std::vector<Arrival> &all = arrivals.at(input);
  std::size_t rank = program.tensors[input].shape.size();
  auto shiftOf = [&](const Arrival &arrival, std::size_t d) {
    return ranges[arrival.read->subscripts[d]].value_or(Range{}).low;
  };
  std::optional<InputUse> use;
  double total = 0, longest = 0;
  for (const Arrival &one : all) {
    const Demand &demand = one.demand;
    if (demand.isOfDifference)
      longest = std::max(longest, demand.range.high);
    else if (demand.kind >= Kind::Start)
      total = std::max(total, demand.range.high + (demand.kind != Kind::Length));
    for (std::size_t d = 0; d < rank && isBound(demand); ++d) {
      bool isStart = demand.kind == Kind::Start;
      auto endsIt = [&](const Arrival &other) {
        return other.demand.kind == Kind::Length && shiftOf(other, d) > shiftOf(one, d);
      };
      if (isStart && std::ranges::any_of(all, endsIt))
        use = {.dimension = d, .hasOrigin = shiftOf(one, d) >= 0};
      else if (!use && isSearched(one, d))
        use = {.dimension = d, .hasOrigin = isStart};
    }
  }
  if (!use && longest > 0)
    use = {.dimension = rank - 1};
  if (use) {
    use->kind = Kind::Offsets;
    // Segments vary in length, and the longest should still fit.
    use->high = total > 0 ? total : 0.75 * longest * (sizeOf(input, use->dimension) - 1);
  }
  return use;
}

InputUse Analysis::useOf(frontend::TensorId input) const {
  if (isFloat(program.tensors[input].type))
    return {.fanIn = fanIns.contains(input) ? fanIns.at(input) : 1};
  if (!arrivals.contains(input))
    return {};
  if (std::optional<InputUse> offsets = asOffsets(input))
    return *offsets;
  InputUse use;
  for (const auto &[demand, read] : arrivals.at(input))
    if (demand.kind > use.kind) {
      use = {demand.kind, demand.range.low, demand.range.high};
    } else if (demand.kind == use.kind) {
      use.low = std::max(use.low, demand.range.low);
      use.high = std::min(use.high, demand.range.high);
    }
  return use;
}

} // namespace

std::vector<InputUse> findInputUses(const frontend::Program &program,
                                    const plan::Bindings &values) {
  Analysis analysis(program, values);
  std::vector<InputUse> uses(program.signature.parameters.size());
  for (frontend::TensorId id = 0; id < std::ssize(program.tensors); ++id)
    if (std::optional<std::int32_t> parameter = program.tensors[id].parameter)
      uses[*parameter] = analysis.useOf(id);
  return uses;
}

} // namespace heddle::commands
