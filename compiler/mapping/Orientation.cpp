// Finds the rows and the columns of a loop nest's products.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/LoopNest.h"

namespace heddle::compiler {

using namespace expr;

bool numbersParts(Value index) {
  if (!index)
    return false;
  Dependence dependence;
  return llvm::any_of(collect<ReduceOp>(index.getParentBlock()->getParentOp()), [&](ReduceOp loop) {
    return dependence.of(loop->getOperands()).contains(index);
  });
}

bool Orientation::isMainloop(Value index) const {
  return index != columns &&
         llvm::any_of(products, [&](const Product &product) { return product.columns == index; });
}

ValueSet Orientation::tiledIndices() const {
  ValueSet tiled;
  tiled.insert(rows);
  for (const Product &product : products) {
    tiled.insert(product.columns);
    tiled.insert(product.depth);
  }
  return tiled;
}

/// The index with the largest extent among those that `isAllowed`; the last, on a tie.
static Value longest(ValueRange indices, const Facts &facts, function_ref<bool(Value)> isAllowed) {
  Value best;
  for (Value index : indices)
    if (isAllowed(index) && (!best || estimatePoints(index, facts) >= estimatePoints(best, facts)))
      best = index;
  return best;
}

static std::optional<Product> orientOne(AccumulateOp op, Orientation &orientation,
                                        Dependence &dependence, const Facts &facts) {
  Product product{op, dependence.uses(op.getTerms()[1], orientation.rows)};
  auto inA = [&](Value index) { return dependence.uses(product.a(), index); };
  auto inB = [&](Value index) { return dependence.uses(product.b(), index); };
  auto onlyInB = [&](Value index) { return inB(index) && !inA(index); };
  if (!inA(orientation.rows) || inB(orientation.rows) ||
      storageBits(dtypeOf(product.a())) < storageBits(product.type()))
    return std::nullopt;
  product.depth = longest(product.loop().getIndices(), facts,
                          [&](Value i) { return inA(i) && inB(i) && canBeTiled(i); });
  if (orientation.columns && onlyInB(orientation.columns)) {
    product.columns = orientation.columns;
  } else if (auto outer = dyn_cast<ReduceOp>(product.loop()->getParentOp())) {
    product.columns =
        longest(outer.getIndices(), facts, [&](Value i) { return onlyInB(i) && canBeTiled(i); });
    if (!product.columns ||
        (orientation.mainloop && extentOf(orientation.mainloop) != extentOf(product.columns)))
      return std::nullopt;
    orientation.mainloop = product.columns;
  }
  return product.columns && product.depth ? std::optional(product) : std::nullopt;
}

/// Registers hold tiles of rows by one other index, so only a B operand may vary with two others.
static bool fitsRegisters(EquationOp equation, const Orientation &orientation,
                          Dependence &dependence) {
  ValueSet tiled = orientation.tiledIndices();
  DenseSet<Operation *> inB;
  for (const Product &product : orientation.products) {
    auto cone = coneOf(product.b(), product.loop());
    if (llvm::any_of(cone, llvm::IsaPred<ReduceOp, AccumulateOp>))
      return false;
    inB.insert_range(cone);
    auto isOwn = [&](Value index, Value side) {
      return !tiled.contains(index) || index == product.depth || index == side;
    };
    if (!llvm::all_of(dependence.of(product.a()),
                      [&](Value i) { return isOwn(i, orientation.rows); }) ||
        !llvm::all_of(dependence.of(product.b()),
                      [&](Value i) { return isOwn(i, product.columns); }))
      return false;
  }
  auto isTooWide = [&](Value value) {
    return llvm::count_if(dependence.of(value), [&](Value index) {
             return index != orientation.rows && tiled.contains(index);
           }) > 1;
  };
  for (AccumulateOp sum : collect<AccumulateOp>(equation))
    if (!sum.isProduct() && isTooWide(sum.getTerms().front()))
      return false;
  return !equation
              ->walk([&](Operation *op) {
                return mlir::WalkResult(mlir::failure(!inB.contains(op) && !isa<AcrossOp>(op) &&
                                                      llvm::any_of(op->getResults(), isTooWide)));
              })
              .wasInterrupted();
}

static bool haveOneLayout(const Orientation &orientation) {
  DType first = orientation.products.front().type();
  return llvm::all_of(orientation.products, [&](const Product &product) {
    DType type = product.type();
    // An accumulator has the layout of an A operand only if that has 16 bits.
    if (orientation.isMainloop(product.depth) && storageBits(type) != 16)
      return false;
    return usesTensorCores(type) == usesTensorCores(first) &&
           (type == DType::f64) == (first == DType::f64) &&
           (usesTensorCores(type) || !orientation.mainloop);
  });
}

std::optional<Orientation> LoopNest::orient(Value rows, Value columns) {
  if (numbersParts(rows) || numbersParts(columns))
    return std::nullopt;
  Orientation orientation{rows, columns};
  for (AccumulateOp op : productsIn(equation)) {
    std::optional<Product> product = orientOne(op, orientation, dependence, facts);
    if (!product)
      return refuse({op, orientation.products.empty()
                             ? "no index of its results runs along one factor alone"
                             : "its products share no index that could be the rows of all"},
                    1 + !orientation.products.empty());
    orientation.products.push_back(*product);
  }
  Operation *last = orientation.products.back().op;
  for (const Product &x : orientation.products)
    for (const Product &y : orientation.products)
      if (x.loop() == y.loop() &&
          (x.depth != y.depth || storageBits(x.type()) != storageBits(y.type())))
        return refuse({y.op, "two products of one sum differ in their index or their width"}, 3);
  auto hasColumns = [&](const Product &product) { return product.columns == columns; };
  auto tilesMainloopOtherwise = [&](const Product &product) {
    return llvm::any_of(product.loop().getIndices(), [&](Value index) {
      return index != product.depth && orientation.isMainloop(index);
    });
  };
  if (columns && llvm::none_of(orientation.products, hasColumns))
    return std::nullopt;
  if (llvm::any_of(orientation.products, tilesMainloopOtherwise))
    return refuse({last, "one product's columns are not what the next sums over"}, 3);
  if (!haveOneLayout(orientation))
    return refuse({last, "products that share a launch or feed a reduction need the same kind of "
                         "tensor cores, and one that another feeds needs 16-bit operands"},
                  4);
  if (!fitsRegisters(equation, orientation, dependence))
    return refuse({last, "a value varies along two tiled indices besides the rows, which no "
                         "register tile can hold"},
                  4);
  return orientation;
}

/// The few channels of a grouped convolution would leave most of a matrix instruction empty.
/// Windows that mask their taps are slower yet.
static bool isThinWindow(LoopNest &nest, const Orientation &orientation) {
  constexpr double thin = 8;
  auto isThin = [&](Value index) { return index && nest.pointsOf(index) <= thin; };
  return Product(orientation.products.front()).loop().getLimits().empty() &&
         (isThin(orientation.rows) || isThin(orientation.columns)) &&
         llvm::all_of(
             orientation.products,
             [&](Product product) { return isThin(product.depth) && !product.op.getPacked(); }) &&
         !nest.slides().empty();
}

bool LoopNest::isBatchOfTinyProducts() {
  constexpr double tiny = 128, shortSum = 32, many = 1024;
  auto products = productsIn(equation);
  return !products.empty() && canBeWrittenOut() &&
         llvm::all_of(products, [&](AccumulateOp product) {
           double batch = 1, results = 1;
           for (Value index : equation.getIndices())
             (dependence.uses(product.getTerms()[0], index) &&
                      dependence.uses(product.getTerms()[1], index)
                  ? batch
                  : results) *= estimatePoints(index, facts);
           return batch >= many && results <= tiny && !product.getPacked() &&
                  estimatePoints(cast<ReduceOp>(product->getParentOp()).getIndices(), facts) <=
                      shortSum;
         });
}

SmallVector<Orientation, 2> LoopNest::orientations() {
  if (productsIn(equation).empty())
    return {};
  if (isBatchOfTinyProducts()) {
    refuse({equation, "each product is too small for a tile", /*costsNothing=*/true});
    return {};
  }
  SmallVector<Value> columnChoices(equation.getIndices());
  columnChoices.push_back(nullptr);
  std::optional<Orientation> best;
  // Past the size of a tile, a longer index is no better. A mainloop costs more than columns do.
  auto usefulness = [&](const Orientation &orientation) {
    auto length = [&](Value index) {
      return index ? std::min(estimatePoints(index, facts), 1024.0) : 1;
    };
    return length(orientation.rows) *
           (orientation.columns ? length(orientation.columns) : length(orientation.mainloop) / 4);
  };
  for (Value rows : equation.getIndices())
    for (Value columns : columnChoices)
      if (auto found = rows == columns ? std::nullopt : orient(rows, columns);
          found && (!best || usefulness(*found) >= usefulness(*best)))
        best = found;
  if (!best)
    return {};
  if (isThinWindow(*this, *best)) {
    refuse({equation, "it has too few channels for a tile", /*costsNothing=*/true});
    return {};
  }
  if (best->columns)
    if (auto swapped = orient(best->columns, best->rows))
      return {*swapped, *best};
  return {*best};
}

} // namespace heddle::compiler
