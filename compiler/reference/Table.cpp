#include "compiler/reference/Table.h"

#include <unordered_map>
#include <unordered_set>

namespace heddle::reference {
namespace {

constexpr int termsAtOnce = 256;
/// A page is computed whole, so longer ones would waste work on sampled points.
constexpr int equationPageBits = 6, recurrencePageBits = 4, costlyPageBits = 3;

/// Appends what a step needs and is not yet `seen`, operands first.
void appendNeeded(const Steps &steps, StepId root, std::unordered_set<StepId> &seen,
                  std::vector<StepId> &order) {
  std::size_t first = order.size();
  if (root != noStep && seen.insert(root).second)
    order.push_back(root);
  for (std::size_t next = first; next < order.size(); ++next)
    for (StepId operand : steps.steps[order[next]].operands)
      if (seen.insert(operand).second)
        order.push_back(operand);
  std::sort(order.begin() + std::ptrdiff_t(first), order.end());
}

/// Whether each point along `key` takes a long reduction of its own.
bool isCostlyAlong(frontend::IndexId key, const Steps &steps, StepId value) {
  std::vector<StepId> needed;
  std::unordered_set<StepId> seen;
  appendNeeded(steps, value, seen, needed);
  return std::ranges::any_of(needed, [&](StepId id) {
    const Step &step = steps.steps[id];
    double terms = 1;
    if (step.opcode == Opcode::Lookup && std::ranges::count(step.indices, key) > 0)
      for (frontend::IndexId index : steps.tables[step.subject].reduced)
        terms *= double(steps.extents[index]);
    return terms > termsAtOnce;
  });
}

} // namespace

Table::Table(const Steps &steps, const TableBody &body) : body(&body) {
  runtime::Shape terms;
  for (frontend::IndexId key : body.keys)
    shape.push_back(steps.extents[key]);
  for (frontend::IndexId index : body.reduced)
    terms.push_back(steps.extents[index]);
  termCount = runtime::elementCount(terms);
  choosePages(steps);
  if (body.value != noStep)
    compile(steps);
}

void Table::choosePages(const Steps &steps) {
  // The last dimension of some length, but never one along which points depend on each other.
  constexpr std::int64_t longEnough = 8;
  for (std::size_t d = 0; d < shape.size() && !body->reduction; ++d)
    if (std::ranges::count(body->sweeps, int(d), &frontend::Sweep::dimension) == 0 &&
        (pageDimension == maxKeys || body->isReadByRows ||
         shape[d] >= std::min(shape[pageDimension], longEnough)))
      pageDimension = d;

  runtime::elementCount(shape); // Refuses, by its own shape, what no position could count.
  runtime::Shape pages = shape;
  if (pageDimension != maxKeys) {
    pageBits = !body->sweeps.empty()                                          ? recurrencePageBits
               : isCostlyAlong(body->keys[pageDimension], steps, body->value) ? costlyPageBits
                                                                              : equationPageBits;
    pages[pageDimension] = (shape[pageDimension] + (1 << pageBits) - 1) >> pageBits;
  }
  lanes = body->reduction ? int(std::clamp<std::int64_t>(termCount, 1, termsAtOnce))
                          : std::max(lengthOfPageAt({}), 1);
  pageCount = runtime::elementCount(pages);
  pageStrides.assign(shape.size(), 1);
  for (std::size_t d = shape.size(); d-- > 1 && pageCount > 0;)
    pageStrides[d - 1] = pageStrides[d] * pages[d];
}

Point Table::startOf(std::int64_t page) const {
  Point start{};
  for (std::size_t d = 0; d < shape.size(); page %= pageStrides[d++])
    start[d] = page / pageStrides[d] << (d == pageDimension ? pageBits : 0);
  return start;
}

int Table::lengthOfPageAt(const Point &start) const {
  return pageBits == 0 ? 1
                       : int(std::min<std::int64_t>(1 << pageBits,
                                                    shape[pageDimension] - start[pageDimension]));
}

Instruction Table::instructionFor(const Step &step, const Steps &steps) const {
  Instruction instruction{&step};
  instruction.result.varies = std::ranges::any_of(step.indices, [&](frontend::IndexId index) {
    return pageDimension != maxKeys ? index == body->keys[pageDimension]
                                    : std::ranges::count(body->reduced, index) > 0;
  });
  if (step.opcode != Opcode::Index)
    return instruction;
  if (auto key = std::ranges::find(body->keys, step.subject); key != body->keys.end()) {
    instruction.key = key - body->keys.begin();
  } else if (termCount > 0) {
    instruction.extent = steps.extents[step.subject];
    for (auto inner = body->reduced.rbegin(); *inner != step.subject; ++inner)
      instruction.period *= steps.extents[*inner];
  }
  return instruction;
}

void Table::compile(const Steps &steps) {
  std::vector<StepId> order;
  std::unordered_set<StepId> seen;
  appendNeeded(steps, body->where, seen, order);
  whereEnd = order.size();
  appendNeeded(steps, body->value, seen, order);

  // A register is used again once its last reader has run. These are read after the code ends.
  std::vector<std::pair<StepId, Register *>> kept = {{body->value, &value}, {body->where, &where}};
  if (const auto &factors = steps.steps[body->value].operands;
      body->reduction && body->reduction->isProduct)
    kept.insert(kept.end(), {{factors[0], &left}, {factors[1], &right}});
  std::unordered_map<StepId, int> readers;
  for (auto [id, place] : kept)
    ++readers[id];
  for (StepId id : order)
    for (StepId operand : steps.steps[id].operands)
      ++readers[operand];

  std::unordered_map<StepId, Register> places;
  std::vector<std::int32_t> free;
  for (StepId id : order) {
    Instruction instruction = instructionFor(steps.steps[id], steps);
    if (free.empty()) {
      free.push_back(std::int32_t(cellCount));
      cellCount += lanes;
    }
    instruction.result.offset = free.back();
    free.pop_back();
    for (StepId operand : steps.steps[id].operands) {
      instruction.operands.push_back(places[operand]);
      if (--readers[operand] == 0)
        free.push_back(places[operand].offset);
    }
    places[id] = instruction.result;
    code.push_back(std::move(instruction));
  }
  for (auto [id, place] : kept)
    *place = places[id];
}

} // namespace heddle::reference
