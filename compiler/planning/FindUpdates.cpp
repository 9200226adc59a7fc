// Where an output overwrites an input and mostly equals it, only the other points are written:
//
//     K[b, j] = if j == pos[b] then k[b] else K0[b, j]        K[b, pos[b]] = k[b]
//     K[b, j] = k[b, j - pos[b]] ?? K0[b, j]                  K[b, pos[b] + s] = k[b, s]
//     K[t] = k[who[t]] ?? K0[t], with `who` scattered         K[slot[b]] = k[who[slot[b]]]
//     W[v] = W0[v] + sum[r where token[r] == v](g[r])         the scatter adds to W itself

#include "compiler/analysis/Linear.h"
#include "compiler/equations/Inlining.h"
#include "compiler/planning/Copies.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;
using enum Function;

namespace {

/// The values that an index can have where the condition holds: `count` of them from `first`.
struct Range {
  Value first;
  plan::Expr shift, count;
};

/// A sum of integers: values that are not looked into, and sizes.
struct Terms {
  Facts &facts;
  std::map<const void *, int> values;
  plan::Expr offset;

  void add(Value value, int sign);
};

class Updater {
public:
  Updater(EquationOp equation, Value old, Facts &facts)
      : equation(equation), write(soleWriteOf(equation)), old(old), facts(facts) {}
  bool scatterIntoOld();
  bool writeOnlyNew();

private:
  bool isOld(Value value) const;
  std::optional<Shift> matchIndex(Value side) const;
  void findRanges();
  EquationOp findScatter(ReadOp &lookup);

  EquationOp equation;
  WriteOp write;
  Value old;
  Facts &facts;
  Dependence dependence;
  ValueSet conditions;
  MapVector<Value, Range> ranges;
};

} // namespace

void Terms::add(Value value, int sign) {
  ApplyOp sum = matchApply(value, Add), difference = matchApply(value, Sub);
  auto conversion = value.getDefiningOp<CastOp>();
  if (std::optional<plan::Expr> size = sizeOf(conversion ? conversion.getInput() : value);
      size && (!conversion || (dtypeOf(value) == DType::i32 && facts.fitsI32(*size, *size)))) {
    offset = offset + sign * *size;
  } else if (ApplyOp op = sum ? sum : difference) {
    add(op.getInputs()[0], sign);
    add(op.getInputs()[1], sum ? sign : -sign);
  } else {
    values[value.getAsOpaquePointer()] += sign;
    std::erase_if(values, [](const auto &term) { return term.second == 0; });
  }
}

/// Looks behind conversions that lose nothing.
static Value unwidened(Value value) {
  auto conversion = value.getDefiningOp<CastOp>();
  return conversion && isFloat(dtypeOf(value)) == isFloat(dtypeOf(conversion.getInput())) &&
                 holdsAll(dtypeOf(value), dtypeOf(conversion.getInput()))
             ? unwidened(conversion.getInput())
             : value;
}

bool Updater::isOld(Value value) const {
  auto read = unwidened(value).getDefiningOp<ReadOp>();
  return read && read.getTensor() == old &&
         llvm::equal(read.getSubscripts(), WriteOp(write).getSubscripts());
}

std::optional<Shift> Updater::matchIndex(Value side) const {
  std::optional<Shift> shift = isFloat(dtypeOf(side)) ? std::nullopt : shiftOf(side);
  return shift && shift->index && !ranges.contains(shift->index) ? shift : std::nullopt;
}

void Updater::findRanges() {
  auto add = [&](Value index, Range range) {
    auto isBound = [&](Value other) { return other == index || ranges.contains(other); };
    auto needsIt = [&](auto &other) { return dependence.uses(other.second.first, index); };
    return llvm::none_of(dependence.of(range.first), isBound) && llvm::none_of(ranges, needsIt) &&
           ranges.insert({index, range}).second;
  };
  auto isBound = [](ApplyOp op) {
    return op && llvm::is_contained({Less, LessEqual}, op.getFunction());
  };
  for (Value condition : ValueSet(conditions)) {
    auto test = condition.getDefiningOp<ApplyOp>();
    for (int side = 0; side < 2 && matchApply(condition, Equal); ++side)
      if (std::optional<Shift> at = matchIndex(test.getInputs()[side]);
          at && add(at->index, {test.getInputs()[1 - side], -at->offset, 1}) && at->offset == 0)
        conditions.remove(condition);

    // As `??` leaves it.
    ApplyOp moved = matchApply(condition, Below) ? matchApply(test.getInputs()[0], Sub) : nullptr;
    if (std::optional<Shift> at = moved ? matchIndex(moved.getInputs()[0]) : std::nullopt;
        at && sizeOf(test.getInputs()[1]))
      add(at->index, {moved.getInputs()[1], -at->offset, *sizeOf(test.getInputs()[1])});

    for (Value other : isBound(test) ? conditions : ValueSet()) {
      auto upper = other.getDefiningOp<ApplyOp>();
      std::optional<Shift> low = matchIndex(test.getInputs()[1]),
                           high = isBound(upper) ? matchIndex(upper.getInputs()[0]) : std::nullopt;
      if (!low || !high || low->index != high->index)
        continue;
      // Where the two ends wrap alike, their distance can only shrink.
      Terms distance{facts};
      distance.add(unwidened(upper.getInputs()[1]), 1);
      distance.add(unwidened(test.getInputs()[0]), -1);
      plan::Expr shift = (test.getFunction() == Less) - low->offset;
      plan::Expr count =
          distance.offset + (upper.getFunction() == LessEqual) - high->offset - shift;
      if (distance.values.empty())
        add(low->index, {test.getInputs()[0], shift, max(count, 0)});
    }
  }
}

/// The fill and the scatter that write a temporary, if that is how it is made.
static std::pair<WriteOp, ScatterOp> findScatterInto(Value tensor) {
  auto writes = llvm::filter_to_vector(tensor.getUsers(), llvm::IsaPred<WriteOp>);
  llvm::stable_sort(writes, [](Operation *a, Operation *b) {
    return !a->getParentOfType<ScatterOp>() && b->getParentOfType<ScatterOp>();
  });
  if (writes.size() != 2 || declarationOf(tensor).getRole() != Role::Temporary)
    return {};
  return {cast<WriteOp>(writes[0]), writes[1]->getParentOfType<ScatterOp>()};
}

/// A scatter of maxima or minima, of which a condition holds only where a term has landed.
EquationOp Updater::findScatter(ReadOp &lookup) {
  for (Value condition : conditions) {
    auto test = condition.getDefiningOp<ApplyOp>();
    bool isInRange = bool(matchApply(condition, Below));
    bool isAbove = (matchApply(condition, LessEqual) || matchApply(condition, Less)) &&
                   (isConstant(test.getInputs()[0], 0) || isConstant(test.getInputs()[0], -1));
    lookup = isInRange || isAbove ? unwidened(test.getInputs()[isAbove]).getDefiningOp<ReadOp>()
                                  : nullptr;
    ScatterOp scatter = lookup ? findScatterInto(lookup.getTensor()).second : nullptr;
    if (!scatter || isFloat(dtypeOf(lookup)) ||
        !(scatter.getCombiner() == Combiner::Max ||
          (isInRange && scatter.getCombiner() == Combiner::Min)))
      continue;
    ValueSet indices(llvm::from_range, lookup.getSubscripts());
    if (indices.size() == lookup.getSubscripts().size() && !lookup.getGuarded() &&
        llvm::all_of(indices, [&](Value index) {
          return isa<BlockArgument>(index) && !ranges.contains(index);
        }))
      return cast<EquationOp>(scatter.getBody()->front());
  }
  return nullptr;
}

/// A few terms are compared with each other in less time than a table takes to be cleared and
/// scattered into. So `reader` finds by itself what it would have read of the table.
static void searchFewTerms(EquationOp reader, Value table, Facts &facts) {
  constexpr int fewTerms = 64;
  auto [fill, scatter] = findScatterInto(table);
  auto terms = cast<EquationOp>(scatter.getBody()->front());
  WriteOp write = soleWriteOf(terms);
  if (terms.getIndices().size() != 1 ||
      !facts.holds(atMost(extentOf(terms.getIndices()[0]), fewTerms)))
    return;
  for (ReadOp read : collect<ReadOp>(reader)) {
    if (read.getTensor() != table)
      continue;
    Builder b(read);
    ReduceOp loop = b.reduction(Builder::specOf(terms.getIndices()[0]), read.getType());
    IRMapping mapping;
    mapping.map(terms.getIndices(), loop.getIndices());
    Value lands, isInside;
    for (auto [key, place] : llvm::zip(write.getSubscripts(), read.getSubscripts()))
      lands = b.both(lands, b.apply(Equal, {b.convert(rebuild(b, key, terms, mapping), DType::i64),
                                            b.convert(place, DType::i64)}));
    Value found = b.finishReduction(loop, scatter.getCombiner(),
                                    rebuild(b, write.getValue(), terms, mapping), lands);
    for (auto [d, place] : llvm::enumerate(read.getSubscripts()))
      isInside = b.both(isInside, b.isInRange(place, tensorTypeOf(table).getSize(d)));
    read.replaceAllUsesWith(b.select(isInside, found, b.like(found, 0)));
    read.erase();
  }
  if (llvm::none_of(table.getUsers(), llvm::IsaPred<ReadOp>)) {
    fill->getParentOp()->erase();
    scatter.erase();
  }
}

bool Updater::writeOnlyNew() {
  Value value = write.getValue();
  if (auto conversion = value.getDefiningOp<CastOp>())
    value = conversion.getInput();
  ApplyOp choice = matchApply(value, Select);
  bool isOldFirst = choice && isOld(choice.getInputs()[1]);
  if (!choice || !isOld(choice.getInputs()[2 - isOldFirst]))
    return false;
  Builder b(write);
  conditions = conjunctsOf(isOldFirst ? negate(b, choice.getInputs()[0]) : choice.getInputs()[0]);
  findRanges();
  ReadOp lookup;
  EquationOp scatter = ranges.empty() ? findScatter(lookup) : nullptr;
  // Under a bound that only data knows, all points are still visited, but few are moved.
  auto *bounded = llvm::find_if(equation.getIndices(), [&](Value index) {
    return index != equation.getIndices().back() &&
           dependence.of(conditions.getArrayRef()).contains(index);
  });
  if (ranges.empty() && !scatter &&
      (bounded == equation.getIndices().end() ||
       dependence.of(conditions.getArrayRef()).contains(equation.getIndices().back())))
    return false;

  SmallVector<Value> walked =
      scatter ? SmallVector<Value>(scatter.getIndices()) : SmallVector<Value>();
  auto specs = llvm::map_to_vector(walked, Builder::specOf);
  for (Value index : equation.getIndices())
    if (plan::Expr count = ranges.contains(index) ? ranges[index].count : extentOf(index);
        !(ranges.contains(index) && count == 1) &&
        !(scatter && llvm::is_contained(lookup.getSubscripts(), index))) {
      walked.push_back(index);
      specs.push_back({nameOfIndex(index), count});
    }
  b.setInsertionPoint(equation);
  EquationOp made = b.equation(specs);
  addCovered(made, coveredBy(equation));
  IRMapping mapping;
  mapping.map(walked, made.getIndices());
  Value moved = bounded == equation.getIndices().end() ? Value() : *bounded;
  for (auto &[index, range] : ranges) {
    Value place = b.apply(Add, {b.convert(rebuild(b, range.first, equation, mapping), DType::i64),
                                b.size(range.shift, DType::i64)});
    // So far outside, a place stays outside, and adding to it cannot wrap.
    place =
        b.min(b.max(place, b.size(-range.count, DType::i64)), b.size(extentOf(index), DType::i64));
    if (mapping.contains(index))
      place = b.add(place, b.convert(mapping.lookup(index), DType::i64));
    mapping.map(moved = index, b.convert(place, DType::i32));
  }
  if (scatter)
    for (auto [index, key] :
         llvm::zip(lookup.getSubscripts(), soleWriteOf(scatter).getSubscripts()))
      mapping.map(moved = index, rebuild(b, key, scatter, mapping));

  Value fresh = b.convert(rebuild(b, choice.getInputs()[1 + isOldFirst], equation, mapping),
                          dtypeOf(write.getValue()));
  Value holds;
  for (Value condition : conditions)
    holds = b.both(holds, rebuild(b, condition, equation, mapping));
  if (holds)
    mapping.map(moved, b.select(holds, mapping.lookup(moved), b.size(-1)));
  WriteOp::create(b, fresh, write.getTensor(),
                  llvm::map_to_vector(write.getSubscripts(),
                                      [&](Value index) { return mapping.lookup(index); }));
  made.walk([](ReadOp read) {
    read.setGuarded(read.getGuarded() ||
                    !llvm::all_of(read.getSubscripts(), llvm::IsaPred<BlockArgument>));
  });
  Value table = scatter ? lookup.getTensor() : Value();
  equation.erase();
  if (table)
    searchFewTerms(made, table, facts);
  simplify(made);
  return true;
}

bool Updater::scatterIntoOld() {
  auto op = write.getValue().getDefiningOp<ApplyOp>();
  for (int side = 0; op && op.getInputs().size() == 2 && side < 2; ++side) {
    auto read = op.getInputs()[1 - side].getDefiningOp<ReadOp>();
    if (!read || !isOld(op.getInputs()[side]) ||
        !llvm::equal(read.getSubscripts(), write.getSubscripts()) ||
        read.getTensor().getType().getShape() != write.getTensor().getType().getShape())
      continue;
    auto [fill, scatter] = findScatterInto(read.getTensor());
    bool subtracts = op.getFunction() == Sub && side == 0;
    if (!scatter || llvm::range_size(read.getTensor().getUses()) != 3 ||
        functionOf(scatter.getCombiner()) != (subtracts ? Add : op.getFunction()))
      continue;
    WriteOp terms = collect<WriteOp>(scatter).front();
    terms.getTensorMutable().assign(write.getTensor());
    if (subtracts)
      terms.getValueMutable().set(Builder(terms).apply(Neg, terms.getValue()));
    addCovered(terms->getParentOfType<EquationOp>(), coveredBy(equation));
    fill->getParentOp()->erase();
    equation.erase();
    return true;
  }
  return false;
}

static void readCopy(TensorOp input) {
  auto kernel = cast<KernelOp>(input->getParentOp());
  Builder b(&*llvm::find_if_not(*kernel.getBody(), llvm::IsaPred<TensorOp>));
  auto shape = llvm::map_to_vector(input.getType().getShape(),
                                   [](SizeAttr size) { return size.getValue(); });
  Type type = input.getType().getElementType();
  Value copy = b.temporary(input.getName() + ".before", shape, type);
  Location place = input->use_empty() ? b.getLoc() : input->user_begin()->getLoc();
  input.getResult().replaceAllUsesWith(copy);
  EquationOp equation = b.equation(llvm::map_to_vector(
      shape, [](const plan::Expr &size) { return Builder::IndexSpec{"i", size}; }));
  WriteOp::create(b, ReadOp::create(b, type, input, equation.getIndices()), copy,
                  equation.getIndices());
  markCopy(
      equation,
      ("keeps '" + input.getName() + "', which is still read after an output has overwritten it")
          .str(),
      place);
}

void findUpdates(KernelOp kernel, Context &context) {
  for (const plan::InPlace &pair : context.options.inPlace) {
    TensorOp input = findParameter(kernel, pair.input), output = findParameter(kernel, pair.output);
    plan::Expr isOneView = equal(addressOf(input), addressOf(output));
    for (int d : llvm::seq(output.getType().getRank()))
      context.facts.require(equal(input.getType().getSize(d), output.getType().getSize(d)),
                            "an output can overwrite only an input of its own shape");
    auto writes = llvm::filter_to_vector(output->getUsers(), llvm::IsaPred<WriteOp>);
    auto equation = writes.size() == 1 ? writes[0]->getParentOfType<EquationOp>() : nullptr;
    if (!equation || equation->getParentOp() != kernel || isUpdate(equation) ||
        input.getType().getElementType() != output.getType().getElementType())
      continue;
    Updater updater(equation, input, context.facts);
    if (!updater.scatterIntoOld() && !updater.writeOnlyNew())
      continue;
    for (int d : llvm::seq(output.getType().getRank()))
      isOneView =
          both(isOneView, equal(input.getType().getStride(d), output.getType().getStride(d)));
    context.facts.require(isOneView, "an output can overwrite only the very same view");
  }
  for (const std::string &input : context.options.copied)
    readCopy(findParameter(kernel, input));
}

} // namespace heddle::compiler
