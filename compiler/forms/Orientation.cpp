#include "compiler/forms/Orientation.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Pages.h"
#include "compiler/analysis/Windows.h"

namespace heddle::compiler {

using namespace expr;

bool Orientation::isStream(Value index) const {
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

static std::optional<Product> orient(AccumulateOp op, Orientation &orientation,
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
    product.columns = longest(outer.getIndices(), facts, onlyInB);
    if (!product.columns ||
        (orientation.stream && extentOf(orientation.stream) != extentOf(product.columns)))
      return std::nullopt;
    orientation.stream = product.columns;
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
                return mlir::WalkResult(
                    mlir::failure(!inB.contains(op) && llvm::any_of(op->getResults(), isTooWide)));
              })
              .wasInterrupted();
}

static bool haveOneLayout(const Orientation &orientation) {
  DType first = orientation.products.front().type();
  return llvm::all_of(orientation.products, [&](const Product &product) {
    DType type = product.type();
    // An accumulator has the layout of an A operand only if that has 16 bits.
    if (orientation.isStream(product.depth) && storageBits(type) != 16)
      return false;
    return usesTensorCores(type) == usesTensorCores(first) &&
           (type == DType::f64) == (first == DType::f64) &&
           (usesTensorCores(type) || !orientation.stream);
  });
}

static std::optional<Orientation> orient(EquationOp equation, Value rows, Value columns,
                                         Dependence &dependence, const Facts &facts) {
  if (numbersParts(rows) || numbersParts(columns))
    return std::nullopt;
  Orientation orientation{rows, columns};
  for (AccumulateOp op : productsIn(equation)) {
    std::optional<Product> product = orient(op, orientation, dependence, facts);
    if (!product)
      return std::nullopt;
    orientation.products.push_back(*product);
  }
  for (const Product &x : orientation.products)
    for (const Product &y : orientation.products)
      if (x.loop() == y.loop() &&
          (x.depth != y.depth || storageBits(x.type()) != storageBits(y.type())))
        return std::nullopt;
  auto hasColumns = [&](const Product &product) { return product.columns == columns; };
  auto tilesStreamLoopOtherwise = [&](const Product &product) {
    return llvm::any_of(product.loop().getIndices(), [&](Value index) {
      return index != product.depth && orientation.isStream(index);
    });
  };
  if ((columns && llvm::none_of(orientation.products, hasColumns)) ||
      llvm::any_of(orientation.products, tilesStreamLoopOtherwise) || !haveOneLayout(orientation) ||
      !fitsRegisters(equation, orientation, dependence))
    return std::nullopt;
  return orientation;
}

/// The few channels of a grouped convolution would leave most of a matrix instruction empty.
static bool isThinWindow(EquationOp equation, const Orientation &orientation, const Facts &facts) {
  constexpr double thin = 8;
  auto isThin = [&](Value index) { return index && estimatePoints(index, facts) <= thin; };
  return (isThin(orientation.rows) || isThin(orientation.columns)) &&
         llvm::all_of(
             orientation.products,
             [&](Product product) { return isThin(product.depth) && !product.op.getPacked(); }) &&
         !findSlides(equation, facts).empty();
}

bool isBatchOfTinyProducts(EquationOp equation, const Facts &facts) {
  constexpr double tiny = 128, shortSum = 32, many = 1024;
  auto products = productsIn(equation);
  Dependence dependence;
  return !products.empty() && canBeWrittenOut(equation, facts) &&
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

SmallVector<Orientation, 2> findOrientations(EquationOp equation, const Facts &facts) {
  if (productsIn(equation).empty() || isBatchOfTinyProducts(equation, facts))
    return {};
  Dependence dependence;
  SmallVector<Value> columnChoices(equation.getIndices());
  columnChoices.push_back(nullptr);
  std::optional<Orientation> best;
  // Past the size of a tile, a longer index is no better.
  auto usefulness = [&](const Orientation &orientation) {
    auto length = [&](Value index) {
      return index ? std::min(estimatePoints(index, facts), 1024.0) : 1;
    };
    return std::pair(bool(orientation.columns),
                     length(orientation.rows) * length(orientation.columns));
  };
  for (Value rows : equation.getIndices())
    for (Value columns : columnChoices)
      if (auto found =
              rows == columns ? std::nullopt : orient(equation, rows, columns, dependence, facts);
          found && (!best || usefulness(*found) >= usefulness(*best)))
        best = found;
  if (!best || isThinWindow(equation, *best, facts))
    return {};
  if (best->columns)
    if (auto swapped = orient(equation, best->columns, best->rows, dependence, facts))
      return {*swapped, *best};
  return {*best};
}

std::optional<SmallVector<Value>> findBox(ReadOp read, const ValueSet &tiled,
                                          Dependence &dependence, Facts &facts,
                                          Value repackedAlong) {
  constexpr int longestStep = 8;
  TensorType type = read.getTensor().getType();
  SmallVector<Value> indices;
  std::optional<int> contiguous;
  Value innermost;
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts())) {
    auto used =
        llvm::filter_to_vector(tiled, [&](Value i) { return dependence.uses(subscript, i); });
    if (used.empty())
      continue;
    std::optional<plan::Expr> slope = dependence.slope(subscript, used.front());
    if (used.size() == 1 && findPageStep(read, used.front(), dependence, facts)) {
      if (!matchPageSplit(subscript, Function::Remainder))
        continue;
      slope = 1;
    }
    int64_t step = slope ? slope->constant().value_or(0) : 0;
    if (used.size() > 1 || step < 1 || step > longestStep ||
        llvm::is_contained(indices, used.front()))
      return std::nullopt;
    indices.push_back(used.front());
    if (step == 1 && (repackedAlong ? used.front() == repackedAlong : type.getStride(d) == 1)) {
      contiguous = d;
      innermost = used.front();
    }
  }
  if (!contiguous || type.getRank() > 5 ||
      !isMultiple(read.getSubscripts()[*contiguous], 128 / storageBits(dtypeOf(read)), facts,
                  innermost) ||
      !(repackedAlong || suitsTensorMap(read.getTensor(), *contiguous, facts)))
    return std::nullopt;
  // The rest of a last byte is not known to be 0, and a box cannot leave it out.
  if (!repackedAlong && isPacked(dtypeOf(read)) && read.getGuarded())
    return std::nullopt;
  llvm::erase(indices, innermost);
  indices.push_back(innermost);
  return indices;
}

bool canBeCleared(ReadOp read, AccumulateOp product) {
  Operation *value = read;
  while (value->hasOneUse() && isa<CastOp>(*value->user_begin()))
    value = *value->user_begin();
  auto isProduct = [](Operation *user) {
    return isa<AccumulateOp>(user) && cast<AccumulateOp>(user).isProduct();
  };
  return value->hasOneUse() && llvm::all_of(value->user_begin()->getUsers(), isProduct) &&
         !read.getTensor().getType().isEncoded() &&
         isa<EquationOp>(product->getParentOp()->getParentOp());
}

/// Whether a condition is the same for all rows and columns, and needs no reduction of its own.
static bool variesOnlyAlongSum(Value condition, const Product &product) {
  Dependence dependence;
  auto isInBoth = [&](Value index) {
    return dependence.uses(product.a(), index) && dependence.uses(product.b(), index);
  };
  return llvm::all_of(dependence.of(condition), isInBoth) &&
         llvm::none_of(coneOf(condition, product.loop()), llvm::IsaPred<ReduceOp, AccumulateOp>);
}

ReadOp findPlainRead(const Product &product, Value term) {
  auto mask = term.getDefiningOp<MaskOp>();
  if (!mask || (term == product.a() && product.pieces() > 1))
    return nullptr;
  Value value = mask.getValue();
  // The tensor cores drop the low bits themselves.
  if (auto rounding = value.getDefiningOp<CastOp>();
      rounding && dtypeOf(value) == DType::tf32 && dtypeOf(rounding.getInput()) == DType::f32)
    value = rounding.getInput();
  auto read = value.getDefiningOp<ReadOp>();
  if (!read || (mask.getWhere() &&
                !(canBeCleared(read, product.op) && variesOnlyAlongSum(mask.getWhere(), product))))
    return nullptr;
  plan::Expr extent = extentOf(product.depth);
  for (auto [d, subscript] : llvm::enumerate(read.getSubscripts()))
    if (subscript == product.depth && read.getTensor().getType().getSize(d) == extent)
      return read;
  // Otherwise the tensor goes on past the sum, and no step may overhang it.
  Dependence dependence;
  if (std::optional<plan::Expr> page = findPage(read, product.depth, dependence))
    return *page * floorDiv(extent, *page) == extent ? read : nullptr;
  return extent.knownDivisor() * storageBits(dtypeOf(term)) % 1024 == 0 ? read : nullptr;
}

Value findOriginal(ReadOp read) {
  auto copy = read.getTensor().getDefiningOp<TensorOp>();
  if (auto name = copy ? copy->getAttrOfType<StringAttr>(originalAttribute) : nullptr)
    for (auto tensor : copy->getBlock()->getOps<TensorOp>())
      if (tensor.getNameAttr() == name)
        return tensor;
  return nullptr;
}

static bool canBeSparse(const Product &product, ReadOp read) {
  int bits = storageBits(dtypeOf(read));
  return (bits == 8 || bits == 16) && read.getSubscripts().back() == product.depth &&
         !product.op->hasAttr("packed");
}

std::optional<Operand> findOperand(const Product &product, bool isA, const ValueSet &tiled,
                                   Dependence &dependence, Context &context) {
  Value term = isA ? product.a() : product.b();
  if (ReadOp read = findPlainRead(product, term)) {
    std::optional<SmallVector<Value>> box = findBox(read, tiled, dependence, context.facts);
    // Tensor cores transpose only 16-bit operands; `f64` and the rest are read element by element.
    DType type = dtypeOf(term);
    bool mayTranspose = storageBits(type) == 16 || type == DType::f64 || !usesTensorCores(type);
    if (!box || (box->back() != product.depth && !mayTranspose) ||
        (read.getTensor().getType().getSparse() && !(isA && canBeSparse(product, read))))
      return std::nullopt;
    return Operand{read, {{read, *box}}};
  }
  if (!isA || !usesTensorCores(product.type()))
    return std::nullopt;

  auto isResult = [](Value value) { return isa_and_present<ReduceOp>(value.getDefiningOp()); };
  auto cone = coneOf(term, product.loop(), isResult);
  bool isChained =
      llvm::any_of(coneOf(term, product.loop()), llvm::IsaPred<ReduceOp, AccumulateOp>);
  Operand operand;
  for (Operation *op : cone) {
    auto read = dyn_cast<ReadOp>(op);
    if (!read || isChained)
      continue;
    // What varies along both rows and depth is the bulk, unless it does so slowly, as scales do.
    bool isBulk = llvm::count_if(tiled, [&](Value i) { return dependence.uses(read, i); }) > 1 &&
                  estimateElements(read.getTensor().getType(), context.facts) * 8 >=
                      estimatePoints(dependence.of(read).getArrayRef(), context.facts);
    std::optional<SmallVector<Value>> box = findBox(read, tiled, dependence, context.facts);
    if (box && box->size() > 1 && !read.getTensor().getType().getSparse() &&
        storageBits(dtypeOf(read)) > 1)
      operand.staged.emplace_back(read, *box);
    else if (isBulk)
      return std::nullopt;
  }
  return operand;
}

} // namespace heddle::compiler
