// Where data chooses each row's weights, as `W[expert[t, a], n, e]` does, a tile's rows share no
// operand. So the rows are sorted by that key into tiles of one key each, and the equation is
// written again over those tiles:
//
//     Y'[tile, row, n] = sum[e](x[order[tile, row] // A, e] * W[key[tile], n, e])
//
// What follows row by row stays in that order. Only an output is scattered back, and other readers
// gather what they need.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Density.h"
#include "compiler/equations/Terms.h"
#include "compiler/planning/CountingSort.h"
#include "compiler/planning/Passes.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// A subscript that data gives, and the size of its dimension.
struct Key {
  Value subscript;
  plan::Expr count;
  SmallVector<Value> rows;
};

/// A temporary whose rows are also kept in sorted order.
struct Sorted {
  const CountingSort *sort;
  Value tensor;
  /// Those of the original that number the rows.
  SmallVector<int> dimensions;
};

class RowSorter {
public:
  explicit RowSorter(Facts &facts) : facts(facts) {}
  void visit(EquationOp equation);

private:
  std::optional<Key> findKey(EquationOp equation);
  EquationOp separateRows(EquationOp equation, const Key &key);
  void rewrite(EquationOp equation, const CountingSort &sort, ArrayRef<Value> rows, const Key *key);

  Facts &facts;
  std::map<std::string, CountingSort> sorts;
  DenseMap<Value, Sorted> sorted;
};

} // namespace

/// Equal for two keys that give the same values.
static std::string describe(const Key &key, EquationOp equation) {
  std::string text = key.count.str();
  llvm::raw_string_ostream out(text);
  SmallVector<Value> seen = key.rows;
  for (Value index : key.rows)
    out << ' ' << extentOf(index).str();
  for (Operation *op : coneOf(key.subscript, equation)) {
    out << ';' << op->getName() << op->getAttrDictionary() << op->getResult(0).getType();
    for (Value operand : op->getOperands())
      isa<TensorType>(operand.getType()) ? out << ' ' << operand.getAsOpaquePointer()
                                         : out << ' ' << llvm::find(seen, operand) - seen.begin();
    seen.push_back(op->getResult(0));
  }
  return text;
}

/// With fewer rows than keys, each row reads its own weights anyway.
std::optional<Key> RowSorter::findKey(EquationOp equation) {
  constexpr double leastRowsPerKey = 1.5, leastSide = 16, largestTable = 1 << 26;
  auto loop = soleWriteOf(equation).getValue().getDefiningOp<ReduceOp>();
  if (!loop || collect<AccumulateOp>(loop).front().getCombiner() != Combiner::Sum)
    return std::nullopt;
  Dependence dependence;
  auto reads = collect<ReadOp>(loop);
  for (ReadOp read : reads)
    for (auto [d, subscript] : llvm::enumerate(read.getSubscripts())) {
      Key key{subscript, read.getTensor().getType().getSize(d),
              llvm::to_vector(dependence.of(subscript))};
      SmallVector<Value> others(read.getSubscripts());
      llvm::erase(others, subscript);
      ValueSet own = dependence.of(others), rows = dependence.of(subscript);
      if (!readsData(subscript) || rows.empty() || !llvm::set_intersection(own, rows).empty())
        continue;
      auto isOperand = [&](ReadOp other) {
        ValueSet indices = dependence.of(other), depth = llvm::set_intersection(own, indices);
        ValueSet columns = llvm::set_difference(own, indices);
        depth.remove_if([&](Value index) { return !isDefinedIn(index, loop); });
        columns.remove_if([&](Value index) { return isDefinedIn(index, loop); });
        return !llvm::set_intersection(indices, rows).empty() &&
               estimatePoints(depth.getArrayRef(), facts) >= leastSide &&
               estimatePoints(columns.getArrayRef(), facts) >= leastSide;
      };
      double count = facts.estimate(key.count), points = estimatePoints(key.rows, facts);
      if (points >= std::max(leastRowsPerKey * count, leastSide) &&
          points * count <= largestTable && llvm::any_of(reads, isOperand) &&
          CountingSort::fits(key.rows, key.count, facts))
        return key;
    }
  return std::nullopt;
}

static void collectFactors(Value value, SmallVector<Value> &factors) {
  constexpr size_t mostFactors = 16;
  ApplyOp product = matchApply(value, Function::Mul);
  if (!product || factors.size() > mostFactors)
    return factors.push_back(value);
  for (Value input : product.getInputs())
    collectFactors(input, factors);
}

/// Where the sum also runs over rows, gives the sum of each row an equation of its own.
EquationOp RowSorter::separateRows(EquationOp equation, const Key &key) {
  ReduceOp loop = *equation.getOps<ReduceOp>().begin();
  SmallVector<Value> outer, inner, factors;
  for (Value index : loop.getIndices())
    (llvm::is_contained(key.rows, index) ? outer : inner).push_back(index);
  if (outer.empty())
    return equation;
  auto mask = collect<AccumulateOp>(loop).front().getTerms().front().getDefiningOp<MaskOp>();
  Dependence dependence;
  auto isInner = [&](Value value) {
    return llvm::any_of(inner, [&](Value index) { return dependence.uses(value, index); });
  };
  if ((mask.getWhere() && isInner(mask.getWhere())) || mayHaveNoPoints(loop, facts))
    return nullptr;
  collectFactors(mask.getValue(), factors);

  Builder b(loop);
  IRMapping mapping;
  ReduceOp across = b.reduction(llvm::map_to_vector(outer, Builder::specOf), loop.getResultTypes());
  mapping.map(outer, across.getIndices());
  ReduceOp along = b.reduction(llvm::map_to_vector(inner, Builder::specOf), loop.getResultTypes());
  IRMapping within = mapping;
  within.map(inner, along.getIndices());
  auto multiply = [&](Value product, bool takesInner, IRMapping &at) {
    for (Value factor : factors)
      if (isInner(factor) == takesInner) {
        factor = rebuild(b, factor, loop, at);
        product = product ? b.apply(Function::Mul, {product, factor}) : factor;
      }
    return product;
  };
  Value sum = b.finishReduction(along, Combiner::Sum, multiply({}, true, within));
  Value term = multiply(sum, false, mapping);
  Value where = mask.getWhere() ? rebuild(b, mask.getWhere(), loop, mapping) : Value();
  loop.getResult(0).replaceAllUsesWith(b.finishReduction(across, Combiner::Sum, term, where));
  loop.erase();

  SmallVector<Value> indices(across.getIndices());
  for (Value index : equation.getIndices())
    if (Dependence().uses(sum, index))
      indices.push_back(index);
  sum.replaceAllUsesWith(
      outline(sum, indices, declarationOf(soleWriteOf(equation).getTensor()).getName() + ".rows"));
  simplify(equation);
  auto made = cast<EquationOp>(equation->getPrevNode());
  simplify(made);
  return made;
}

void RowSorter::rewrite(EquationOp equation, const CountingSort &sort, ArrayRef<Value> rows,
                        const Key *key) {
  WriteOp write = soleWriteOf(equation);
  SmallVector<Value> others(equation.getIndices());
  llvm::erase_if(others, [&](Value index) { return llvm::is_contained(rows, index); });
  SmallVector<Builder::IndexSpec> specs{{"tile", sort.tiles}, {"row", sort.tileRows}};
  llvm::append_range(specs, llvm::map_range(others, Builder::specOf));
  Builder b(equation);
  EquationOp made = b.equation(specs);
  addCovered(made, coveredBy(equation));
  Value tile = made.getIndices()[0], row = made.getIndices()[1], keyOfTile = sort.keyOf(b, tile);
  IRMapping mapping;
  mapping.map(rows, sort.rowAt(b, tile, row));
  mapping.map(others, made.getIndices().drop_front(2));
  Value value = rebuild(b, write.getValue(), equation, mapping);

  for (ReadOp read : collect<ReadOp>(equation)) {
    auto copy = cast_if_present<ReadOp>(mapping.lookupOrNull(read.getOperation()));
    if (!copy)
      continue;
    Builder before(copy);
    copy.setGuarded(true);
    for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
      if (key && subscript == key->subscript && read.getTensor().getType().getSize(d) == key->count)
        copy.getSubscriptsMutable()[d].set(keyOfTile);
    auto source = sorted.find(read.getTensor());
    if (source == sorted.end() || source->second.sort != &sort ||
        !llvm::equal(rows, llvm::map_range(source->second.dimensions,
                                           [&](int d) { return read.getSubscripts()[d]; })))
      continue;
    SmallVector<Value> subscripts{tile, row};
    for (auto [d, subscript] : llvm::enumerate(copy.getSubscripts()))
      if (!llvm::is_contained(source->second.dimensions, int(d)))
        subscripts.push_back(subscript);
    Value inOrder = ReadOp::create(before, read.getType(), source->second.tensor, subscripts,
                                   read.getGuarded());
    copy.replaceAllUsesWith(inOrder);
    value = value == copy ? inOrder : value;
  }
  // Nothing reads the tiles past the last, so their sums may as well have no terms.
  for (AccumulateOp sum : collect<AccumulateOp>(made)) {
    Builder before(sum);
    sum.getWhereMutable().assign(before.both(sum.getWhere(), sort.isUsed(before, keyOfTile)));
  }

  TensorOp original = declarationOf(write.getTensor());
  if (original.getRole() == Role::Output) {
    WriteOp::create(b, value, original,
                    llvm::map_to_vector(write.getSubscripts(),
                                        [&](Value index) { return mapping.lookup(index); }));
    simplify(made);
    return equation.erase();
  }
  Sorted &own = sorted[original] = {&sort,
                                    b.temporary(original.getName() + ".sorted",
                                                llvm::map_to_vector(made.getIndices(), extentOf),
                                                value.getType()),
                                    llvm::map_to_vector(rows, [](Value index) -> int {
                                      return cast<BlockArgument>(index).getArgNumber();
                                    })};
  WriteOp::create(b, value, own.tensor, made.getIndices());
  simplify(made);

  b.setInsertionPoint(write);
  SmallVector<Value> place = sort.placeOf(b, rows);
  place.append(others);
  write.getValueMutable().set(
      ReadOp::create(b, value.getType(), own.tensor, place, /*guarded=*/true));
  simplify(equation);
}

void RowSorter::visit(EquationOp equation) {
  if (std::optional<Key> key = findKey(equation)) {
    EquationOp inner = separateRows(equation, *key);
    key = inner == equation ? key : inner ? findKey(inner) : std::nullopt;
    if (!key)
      return;
    auto sort = sorts.try_emplace(describe(*key, inner), inner, key->subscript, key->rows,
                                  key->count, facts);
    return rewrite(inner, sort.first->second, key->rows, &*key);
  }
  for (auto read : equation.getOps<ReadOp>()) {
    auto source = sorted.find(read.getTensor());
    if (source == sorted.end() || !equation.getOps<ReduceOp>().empty())
      continue;
    ValueSet rows;
    auto isRow = [&](int d) {
      Value index = read.getSubscripts()[d];
      return isa<BlockArgument>(index) &&
             extentOf(index) == read.getTensor().getType().getSize(d) && rows.insert(index);
    };
    if (llvm::all_of(source->second.dimensions, isRow))
      return rewrite(equation, *source->second.sort, rows.getArrayRef(), nullptr);
  }
}

void sortRows(KernelOp kernel, Context &context) {
  RowSorter sorter(context.facts);
  for (auto equation : llvm::to_vector(kernel.getOps<EquationOp>()))
    sorter.visit(equation);
}

} // namespace heddle::compiler
