// The form of reductions over pairs: distances, kernels and forces, which are no products but like
// them use each input for many results.
//
// A thread holds a small block of results and takes a few terms of each in a step, so that what it
// loads serves the whole block. The schedule's tile is that block, and then those terms. Threads
// lie side by side over the results, and share a reduction only where results are too few.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Form.h"

namespace heddle::compiler {

using namespace expr;

/// Indices of at most this constant extent, such as a vector's components, are written out.
constexpr int mostComponents = 4;

namespace {

class PairForm final : public Form {
public:
  /// The two indices of the results that are blocked, and the one that the loop is.
  using Indices = std::array<Value, 3>;
  PairForm(LoopNest &nest, ReduceOp loop, Indices indices);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "each term takes several scalar instructions, beside the loads that feed them";
  }
  Mapping map(const Schedule &schedule) const override;

private:
  /// What one thread does in one step.
  struct Work {
    double instructions = 0, registers = 0;
    /// The instructions, if inner loops count once.
    double code = 0;
  };
  /// The threads along each of the indices, and the blocks that this takes.
  struct Division {
    std::array<int, 3> threads{1, 1, 1};
    double blocks = 0;
  };

  double length(Value index) const {
    return index ? std::max(estimatePoints(index, facts), 1.0) : 1;
  }
  /// How many values of an index a thread has at once.
  int runOf(Value index, const Schedule &schedule) const;
  Division divide(const Schedule &schedule) const;
  Work countWork(const Schedule &schedule) const;

  EquationOp equation;
  ReduceOp loop;
  Indices indices;
  SmallVector<Value> order;
  const Target &target;
  Facts &facts;
  Dependence &dependence;
  /// Other indices that each thread takes several values of: components, and the inner reductions'.
  MapVector<Value, int> runs;
  DenseMap<Value, int> unrolled;
};

} // namespace

static int componentsOf(Value index) {
  int64_t extent = extentOf(index).constant().value_or(0);
  return extent <= mostComponents ? extent : 0;
}

PairForm::PairForm(LoopNest &nest, ReduceOp loop, Indices indices)
    : equation(nest.equation), loop(loop), indices(indices), order(nest.densestFirst()),
      target(nest.target), facts(nest.facts), dependence(nest.dependence) {
  for (Value index : equation.getIndices())
    if (componentsOf(index) > 1 && runs.empty() && !numbersParts(index))
      runs[index] = componentsOf(index);
  SmallVector<ReduceOp> loops = collect<ReduceOp>(loop);
  for (ReduceOp inner : llvm::drop_begin(loops)) {
    Value index = inner.getIndices().back();
    if (inner.getIndices().size() == 1 && componentsOf(index))
      unrolled[index] = componentsOf(index);
    else if (inner->getParentOp() == loop && facts.happensToDivide(mostComponents, extentOf(index)))
      runs[index] = mostComponents;
  }
  loop.walk([&](ApplyOp op) {
    report.operations += estimatePoints(dependence.of(op).getArrayRef(), facts);
  });
  keys = {"tile", "warps", "chain", "evict"};
  report.form = "pairs";
  report.peakOperations = 2.0 * 128 * target.smCount * target.scalarClockHertz;
}

int PairForm::runOf(Value index, const Schedule &schedule) const {
  const Value *found = llvm::find(indices, index);
  return found != indices.end() ? schedule.tile[found - indices.begin()]
                                : std::max(runs.lookup(index), 1);
}

PairForm::Division PairForm::divide(const Schedule &schedule) const {
  Division division;
  auto tilesAlong = [&](int i) {
    return std::ceil(length(indices[i]) / (schedule.tile[i] * division.threads[i]));
  };
  double batches = 1;
  for (Value index : EquationOp(equation).getIndices())
    batches *= llvm::is_contained(indices, index) ? 1 : length(index) / runOf(index, schedule);
  auto countBlocks = [&] { return batches * tilesAlong(0) * tilesAlong(1); };
  for (int left = schedule.warps * tile::lanesPerWarp; left > 1; left /= 2) {
    // The squarer a block, the less it reads.
    int side =
        tilesAlong(0) > 1 && (tilesAlong(1) == 1 || division.threads[0] < division.threads[1]) ? 0
                                                                                               : 1;
    bool isPlenty =
        tilesAlong(side) > 1 && (countBlocks() >= 6 * target.smCount || tilesAlong(2) < 32);
    division.threads[isPlenty ? side : 2] *= 2;
  }
  division.blocks = countBlocks();
  return division;
}

PairForm::Work PairForm::countWork(const Schedule &schedule) const {
  constexpr double perLoad = 12;
  auto elementsOf = [&](Value value) {
    double elements = 1;
    for (Value index : dependence.of(value))
      elements *= runOf(index, schedule);
    return elements;
  };
  Work work{10, 24};
  bool isMasked =
      std::fmod(length(indices[2]), schedule.depth() * divide(schedule).threads[2]) != 0;
  loop->walk([&](Operation *op) {
    if (!isa<ApplyOp, CastOp, ReadOp, AccumulateOp>(op))
      return;
    auto sum = dyn_cast<AccumulateOp>(op);
    // A product whose excluded terms could leak chooses at each of its points.
    Value value = !sum             ? op->getResult(0)
                  : sum.getLeaks() ? sum.getWhere()
                                   : sum.getTerms().front();
    double longestRun = op->getParentOp() == loop ? schedule.depth() : mostComponents;
    double elements = elementsOf(value),
           words =
               std::max(storageBits(dtypeOf(sum ? sum.getTerms().front() : value)) / 32.0, 0.25),
           repeats = 1;
    for (Operation *inner = op->getParentOp(); inner != loop; inner = inner->getParentOp())
      for (Value index : cast<ReduceOp>(inner).getIndices())
        repeats *= length(index) / runOf(index, schedule);
    work.instructions +=
        repeats * (isa<ReadOp>(op) ? perLoad * std::max(elements * words / 4, elements / longestRun)
                                   : elements);
    work.code += elements;
    if (isa<ReadOp>(op))
      work.registers += elements * words;
    // The branch that masks an edge has all terms of the step in registers.
    if (sum)
      work.registers +=
          words * (elementsOf(sum.getNow()) + (isMasked || sum.getWhere() ? elements : 0));
  });
  return work;
}

std::optional<std::string> PairForm::reject(const Schedule &schedule) const {
  constexpr int mostTerms = 1024;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 8)
    return "warps must be 1, 2, 4 or 8";
  if (!llvm::all_of(schedule.tile,
                    [](int size) { return llvm::isPowerOf2_32(size) && size <= 16; }))
    return "the tile needs three numbers, each a power of two up to 16";
  if (!indices[0] && schedule.rows() > 1)
    return "the results have only one long index, so the tile must start with 1";
  if (schedule.rows() * schedule.columns() * schedule.depth() > mostTerms)
    return "a thread would have too much to do; lower tile";
  if (ReduceOp own = loop;
      own.getPart() && indices[2] == own.getIndices().back() &&
      own.getChunk()->knownDivisor() % (schedule.depth() * divide(schedule).threads[2]))
    return "the step must divide a part of the split reduction";
  return std::nullopt;
}

std::vector<Schedule> PairForm::propose() const {
  constexpr int mostRegisters = 200, mostInstructions = 2048;
  std::vector<Schedule> proposed;
  for (int rows : {1, 2, 4, 8})
    for (int columns : {1, 2, 4, 8})
      for (int depth : {1, 2, 4, 8, 16})
        for (int warps : {4, 8}) {
          Schedule schedule{.tile = {rows, columns, depth},
                            .warps = warps,
                            .dependent = target.hasDependentLaunch};
          Work work = countWork(schedule);
          bool isUseful = llvm::all_of(llvm::zip(indices, schedule.tile), [&](auto pair) {
            return std::get<1>(pair) <= length(std::get<0>(pair));
          });
          if (proposed.empty() ||
              (isUseful && work.registers <= mostRegisters && work.code <= mostInstructions))
            proposed.push_back(schedule);
        }
  return proposed;
}

double PairForm::predictSeconds(const Schedule &schedule) const {
  constexpr double loadLatency = 300;
  Work work = countWork(schedule);
  Division division = divide(schedule);
  ReduceOp own = loop;
  double terms = estimateSteps(indices[2], facts);
  double steps = std::ceil(terms / (schedule.depth() * division.threads[2])) *
                 std::max(estimatePoints(own.getIndices(), facts) / length(indices[2]), 1.0);
  double perSm = std::ceil(division.blocks / target.smCount);
  Resources block{1.0 * schedule.warps * tile::lanesPerWarp, work.registers};
  double resident = std::min<double>(block.residentBlocks(target), perSm);
  // A scheduler's other warps fill the wait for one's loads.
  double issuing = perSm * schedule.warps / 4 * work.instructions,
         waiting = perSm / resident * (loadLatency + work.instructions);
  return launchSeconds + report.bytes / target.memoryBytesPerSecond +
         (steps + 1) * std::hypot(issuing, 0.7 * waiting) / target.scalarClockHertz;
}

Mapping PairForm::map(const Schedule &schedule) const {
  Tiling tiling;
  tiling.equation = equation;
  tiling.grid = order;
  tiling.unrolled = unrolled;
  AxisNames names;
  auto add = [&](Value index, SmallVector<tile::Digit> digits) {
    llvm::erase_if(digits, [](tile::Digit digit) { return digit.radix == 1; });
    if (!digits.empty())
      tiling.indices[index] = {
          .axis = names.make(index, tile::LayoutAttr::get(index.getContext(), digits).getSize()),
          .digits = digits};
  };
  for (auto [index, run] : runs)
    add(index, {{run}});
  Division division = divide(schedule);
  int stride = 1;
  for (int i : {2, 1, 0}) {
    int run = i == 2 ? schedule.depth() : std::min(schedule.tile[i], 4);
    add(indices[i], {{run}, {division.threads[i], stride}, {schedule.tile[i] / run}});
    stride *= division.threads[i];
  }
  return tiling;
}

std::unique_ptr<Form> findPairForm(LoopNest &nest) {
  constexpr double leastUses = 8, shortLoop = 16;
  EquationOp equation = nest.equation;
  auto loops = equation.getOps<ReduceOp>();
  if (!llvm::hasSingleElement(loops) ||
      llvm::any_of(productsIn(equation), [](AccumulateOp op) { return op.getPacked(); }))
    return nullptr;
  ReduceOp loop = *loops.begin();
  Dependence &dependence = nest.dependence;
  ValueSet all = dependence.of(loop.getResults());
  if (all.size() < equation.getIndices().size() || !(nest.pointsOf(loop.getIndices()) >= shortLoop))
    return nullptr;
  if (loop.getPart())
    all.remove(loop.getPart());
  all.insert_range(loop.getIndices());
  auto reads = collect<ReadOp>(loop);
  auto isReused = [&](ReadOp read) {
    ValueSet others = all;
    others.set_subtract(dependence.of(read));
    return nest.pointsOf(others.getArrayRef()) >= leastUses;
  };
  if (reads.empty() || !llvm::all_of(reads, isReused))
    return nullptr;

  auto isShorter = [&](Value a, Value b) { return nest.pointsOf(a) < nest.pointsOf(b); };
  auto blocked = llvm::filter_to_vector(nest.densestFirst(), [&](Value index) {
    return !componentsOf(index) && !numbersParts(index) &&
           llvm::any_of(reads, [&](ReadOp read) { return !dependence.uses(read, index); });
  });
  if (blocked.empty())
    return nullptr;
  Value rows =
      blocked.size() > 1 ? *llvm::max_element(llvm::drop_begin(blocked), isShorter) : nullptr;
  Value depth = *llvm::max_element(llvm::reverse(loop.getIndices()), [&](Value a, Value b) {
    return canBeTiled(a) == canBeTiled(b) ? isShorter(a, b) : canBeTiled(b);
  });
  return std::make_unique<PairForm>(nest, loop, PairForm::Indices{rows, blocked.front(), depth});
}

} // namespace heddle::compiler
