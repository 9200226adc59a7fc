// The form of reductions over windows: stencils, pooling, filters, depthwise and grouped
// convolutions. Batches of tiny products take it too, as windows that do not slide.
//
// The reductions are written out, and each thread computes a small block of neighbouring outputs.
// Its windows overlap, so it loads each input once and uses it from registers many times. The
// schedule's tile is that block: along two indices that the window slides along, and then along the
// output's contiguous one. Threads lie side by side along that last index first. A long window is
// written out a piece at a time, in a loop.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Form.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class WindowForm final : public Form {
public:
  WindowForm(LoopNest &nest, SmallVector<Slide> slides, DenseMap<Value, int> unrolled);

  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "loading and widening its windows takes more instructions than their arithmetic";
  }
  Mapping map(const Schedule &schedule) const override;

private:
  /// A read in a reduction, and the indices that it varies with.
  struct Input {
    ValueSet indices;
    int bytes = 0;
  };
  /// What one thread does.
  struct Work {
    double instructions = 0, registers = 0;
  };

  double length(Value index) const { return std::max(estimatePoints(index, facts), 1.0); }
  int runOf(Value index, const Schedule &schedule) const;
  DenseMap<Value, SmallVector<tile::Digit>> layOut(const Schedule &schedule) const;
  Work countWork(const Schedule &schedule) const;

  EquationOp equation;
  const Target &target;
  const Facts &facts;
  SmallVector<Slide> slides;
  /// How many values of each reduced index are written out, and how often that piece then runs.
  DenseMap<Value, int> unrolled;
  double pieces = 1;
  bool loopsOverPieces;
  SmallVector<Value> order;
  /// The index of each number of the tile, if it has one.
  std::array<Value, 3> blocked;
  SmallVector<Input> inputs;
  /// For one output and piece.
  double operations = 0;
};

} // namespace

WindowForm::WindowForm(LoopNest &nest, SmallVector<Slide> slides, DenseMap<Value, int> unrolled)
    : equation(nest.equation), target(nest.target), facts(nest.facts), slides(std::move(slides)),
      unrolled(std::move(unrolled)), loopsOverPieces(!nest.canBeWrittenOut()),
      order(nest.densestFirst()) {
  for (auto [index, count] : this->unrolled)
    pieces *= length(index) / count;
  for (Slide &slide : this->slides)
    slide.width = this->unrolled[slide.offset];
  auto next = blocked.rbegin();
  for (Value index : order)
    if (next != blocked.rend() &&
        (index == order.front() ||
         llvm::any_of(this->slides, [&](const Slide &slide) { return slide.index == index; })))
      *next++ = index;

  for (auto loop : equation.getOps<ReduceOp>()) {
    for (auto read : loop.getOps<ReadOp>())
      inputs.push_back({nest.dependence.of(read), std::max(storageBits(dtypeOf(read)) / 8, 1)});
    auto isWork = [](Operation &op) {
      auto apply = dyn_cast<ApplyOp>(op);
      return apply && isFloat(dtypeOf(apply.getType()));
    };
    operations += estimatePoints(loop.getIndices(), facts) / pieces *
                  std::max<int64_t>(llvm::count_if(*loop.getBody(), isWork), 1);
  }
  keys = {"tile", "warps", "chain", "evict"};
  report.form = "window";
  report.operations = 2 * operations * pieces * estimatePoints(equation.getIndices(), facts);
  report.peakOperations = 2.0 * 128 * target.smCount * target.scalarClockHertz;
}

int WindowForm::runOf(Value index, const Schedule &schedule) const {
  const Value *found = llvm::find(blocked, index);
  return found == blocked.end() ? 1 : schedule.tile[found - blocked.begin()];
}

/// Each bit of a thread's number goes to the densest index that it adds little overhang to.
DenseMap<Value, SmallVector<tile::Digit>> WindowForm::layOut(const Schedule &schedule) const {
  DenseMap<Value, SmallVector<tile::Digit>> layouts;
  DenseMap<Value, int> widths;
  for (Value index : order) {
    widths[index] = runOf(index, schedule);
    if (widths[index] > 1)
      layouts[index].push_back({widths[index]});
  }
  for (int bit = 1; bit < schedule.warps * tile::lanesPerWarp; bit *= 2) {
    auto waste = [&](Value index) {
      double tiles = std::ceil(length(index) / widths[index]);
      // Lanes that are far apart in memory cost more than idle ones.
      double tolerated = bit < tile::lanesPerWarp && index == order.front() ? 1.4 : 1.07;
      return std::max(2 * std::ceil(tiles / 2) / tiles / tolerated, 1.0);
    };
    Value best = *llvm::min_element(order, [&](Value a, Value b) { return waste(a) < waste(b); });
    widths[best] *= 2;
    SmallVector<tile::Digit> &digits = layouts[best];
    if (!digits.empty() && digits.back().threadStride * digits.back().radix == bit)
      digits.back().radix *= 2;
    else
      digits.push_back({2, bit});
  }
  return layouts;
}

WindowForm::Work WindowForm::countWork(const Schedule &schedule) const {
  double outputs = double(schedule.tile[0]) * schedule.tile[1] * schedule.tile[2];
  Work work{100 + outputs * (operations + 1) + 3 * outputs / schedule.tile[2], 30 + outputs};
  for (const Input &input : inputs) {
    double elements = 1, sliding = 0;
    for (Value index : input.indices)
      elements *=
          llvm::is_contained(order, index) ? runOf(index, schedule) : unrolled.lookup(index);
    for (const Slide &slide : slides) {
      if (!input.indices.contains(slide.index))
        continue;
      int run = runOf(slide.index, schedule);
      elements *= std::min(((run - 1.0) * slide.step + slide.width) / (run * slide.width), 1.0);
      // The outermost of several windows' rows is done with before the last is loaded.
      sliding = sliding ? sliding : double(run) / (run + slide.width - 1);
    }
    double perLoad = std::min(input.indices.contains(order.front()) ? schedule.tile[2] : 4,
                              std::max(16 / input.bytes, 1));
    work.instructions += elements * ((sliding ? 5 : 3) / perLoad + (input.bytes < 4));
    work.registers += elements * sliding * std::max(input.bytes / 4, 1);
  }
  return work;
}

std::optional<std::string> WindowForm::reject(const Schedule &schedule) const {
  constexpr int mostInstructions = 6000, mostOutputs = 128;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 8)
    return "warps must be 1, 2, 4 or 8";
  if (!llvm::isPowerOf2_32(schedule.tile[2]))
    return "the tile needs three numbers, of which the last is a power of two";
  for (auto [index, run] : llvm::zip(blocked, schedule.tile))
    if (!index && run > 1)
      return concat("the window slides along too few indices for that; the tile must start with ",
                    blocked[1] ? "1" : "1x1");
  double outputs = double(schedule.tile[0]) * schedule.tile[1] * schedule.tile[2];
  if (outputs > mostOutputs || (outputs > 1 && countWork(schedule).instructions > mostInstructions))
    return "a thread would have too much to do; lower tile";
  return std::nullopt;
}

std::vector<Schedule> WindowForm::propose() const {
  constexpr int mostRegisters = 200;
  std::vector<Schedule> proposed;
  for (int outer : {1, 2, 4})
    for (int inner : {1, 2, 4, 7, 8, 14})
      for (int run : {1, 2, 4, 8})
        for (int warps : {4, 8}) {
          Schedule schedule{
              .tile = {outer, inner, run}, .warps = warps, .dependent = target.hasDependentLaunch};
          bool isUseful = llvm::all_of(llvm::zip(blocked, schedule.tile), [&](auto pair) {
            auto [index, size] = pair;
            return size == 1 || (index && size <= length(index));
          });
          if (isUseful && (proposed.empty() || countWork(schedule).registers <= mostRegisters))
            proposed.push_back(schedule);
        }
  return proposed;
}

double WindowForm::predictSeconds(const Schedule &schedule) const {
  constexpr double latency = 1e-6;
  Work work = countWork(schedule);
  auto layouts = layOut(schedule);
  double blocks = 1, threads = schedule.warps * tile::lanesPerWarp;
  for (Value index : order) {
    int width = 1;
    for (tile::Digit digit : layouts[index])
      width *= digit.radix;
    blocks *= std::ceil(length(index) / width);
  }
  double resident = Resources{threads, work.registers}.residentBlocks(target);
  double waves = std::max(blocks / (resident * target.smCount), 1.0);
  double issuing = std::ceil(blocks / target.smCount) * threads * work.instructions * pieces /
                   (128 * target.clockHertz);
  // Lanes that lie far apart each take a line of the L1, and come back to it many times.
  double moving = report.bytes / target.memoryBytesPerSecond;
  for (const Slide &slide : slides)
    if (slide.index == order.front())
      moving *= 1 + (slide.step - 1.0) * schedule.tile[2] / 300;
  return launchSeconds + std::hypot(moving, issuing, waves * latency * (1.8 + 0.2 * pieces));
}

Mapping WindowForm::map(const Schedule &schedule) const {
  Tiling tiling;
  tiling.equation = equation;
  tiling.grid = order;
  AxisNames names;
  auto layouts = layOut(schedule);
  for (Value index : order)
    if (const SmallVector<tile::Digit> &digits = layouts[index]; !digits.empty())
      tiling.indices[index] = {
          .axis = names.make(index, tile::LayoutAttr::get(index.getContext(), digits).getSize()),
          .digits = digits};
  tiling.unrolled = unrolled;
  tiling.loopsOverPieces = loopsOverPieces;
  return tiling;
}

std::unique_ptr<Form> findWindowForm(LoopNest &nest) {
  constexpr int pieceLength = 16;
  DenseMap<Value, int> unrolled;
  SmallVector<Slide> slides = nest.slides();
  bool isShort = !slides.empty() || nest.isBatchOfTinyProducts();
  if (!isShort)
    slides = nest.longSlides();
  if (!isShort && slides.empty())
    return nullptr;
  for (ReduceOp loop : collect<ReduceOp>(nest.equation))
    for (Value index : loop.getIndices()) {
      auto extent = static_cast<int64_t>(nest.pointsOf(index));
      if (isShort && !nest.facts.holds(equal(extentOf(index), extent)))
        return nullptr;
      unrolled[index] = isShort ? extent
                        : index == slides.back().offset
                            ? llvm::bit_floor<uint64_t>(std::clamp<int64_t>(extent, 1, pieceLength))
                            : 1;
    }
  return std::make_unique<WindowForm>(nest, std::move(slides), unrolled);
}

} // namespace heddle::compiler
