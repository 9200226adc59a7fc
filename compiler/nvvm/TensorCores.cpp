// Products on the tensor cores. An instruction takes 32 bytes along the sum from each row of A, and
// as many from B, or twice as many if A is sparse. `wgmma` is inline PTX because NVVM's operation
// can neither take A from registers nor be sparse.

#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Matrices.h"
#include "compiler/nvvm/SharedTile.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using Effect = Thread::Effect;

namespace {

/// What both kinds of instruction need to know of a product.
struct Operands {
  Operands(Launch &launch, tile::DotOp op);

  /// Such as `f32.bf16.bf16`.
  std::string types() const;
  /// The words of A's block at a row, for instruction number `step`, if A is in registers.
  Values wordsOfA(int row, int step) const;
  /// The sparse metadata for that block, and which lanes of each four supply it.
  std::pair<Value, int> metadataOf(int row, int step);

  Launch &launch;
  Thread &b;
  tile::DotOp op;
  MatrixBlocks a, sums;
  Fragment results;
  int bits;
  /// The elements along the sum that an instruction takes, as B counts them.
  int depth;
  bool isSparse;
};

} // namespace

Operands::Operands(Launch &launch, tile::DotOp op)
    : launch(launch), b(launch.b), op(op), results(launch.fragmentOf(op.getType())),
      bits(storageBits(expr::dtypeOf(op.getB()))), isSparse(op.getMetadata()) {
  a = {op.getRowAxes(), op.getDepthAxis(), std::max(32 / bits, 1)};
  sums = {op.getRowAxes(), op.getColumnAxis(), 2};
  depth = 8 * a.run * (isSparse ? 2 : 1);
}

std::string Operands::types() const {
  tile::DotOp dot = op;
  auto name = [&](Value operand) -> std::string {
    DType type = expr::dtypeOf(operand);
    if (dot.getPacked() == 1U)
      return "b1";
    if (!isFloat(type))
      return concat(type == DType::u8 ? "u" : "s", dot.getPacked().value_or(8));
    return std::string(nameOf(type == DType::f32 ? DType::tf32 : type));
  };
  DType sum = expr::dtypeOf(dot.getTileType());
  return concat(sum == DType::i32 ? "s32" : nameOf(sum), ".", name(dot.getA()), ".",
                name(dot.getB()));
}

static Values pick(const Values &values, ArrayRef<int> positions) {
  return llvm::map_to_vector(positions, [&](int position) { return values[position]; });
}

Values Operands::wordsOfA(int row, int step) const {
  Value operand = tile::DotOp(op).getA();
  Values elements = pick(launch.valuesOf(operand),
                         a.elementsOf(launch.fragmentOf(operand.getType()), row, step * depth));
  return bits == 64 ? elements : b.pack(elements);
}

std::pair<Value, int> Operands::metadataOf(int row, int step) {
  Value start = launch.scalarOf(op.getMetadata());
  if (op.getSkipped())
    start = b.add(start, launch.scalarOf(op.getSkipped()));
  SharedTile shared(launch, op.getMetadata().getType(), start);
  // Rows past the end are filled with 0, which names no two positions; 4 is the least that does.
  auto load = [&](SharedAddress address, Type type) {
    return b.make<LLVM::UMaxOp>(launch.loadShared(address, type).front(), 0x44444444);
  };
  Value ownRow = launch.positionAlong(a.rows.front().name), quad = b.rem(launch.thread, 4);
  if (bits == 8) {
    shared.from(b.add(ownRow, b.mul(b.rem(quad, 2), 8)), b.mul(b.div(quad, 2), 4));
    return {load(shared.at(row, 8 * step), b.getI32Type()), 0};
  }
  // A word has 16 columns of two rows, so the four lanes together serve two instructions.
  shared.from(ownRow, b.mul(quad, 2));
  auto half = [&](int offset) {
    return load(shared.at(row + offset, step / 2 * 8), b.getI16Type());
  };
  return {b.pack({half(0), half(8)}).front(), step % 2};
}

static int packing(tile::DotOp op) { return 8 / op.getPacked().value_or(8); }

//===- wgmma ----------------------------------------------------------------------------------===//

namespace {

/// The descriptors of a shared operand.
class Descriptors {
public:
  /// `first` is where this warpgroup's part starts along the axes that are not summed.
  Descriptors(Launch &launch, Value operand, tile::Axis depth, Value first);
  /// Of the part that starts `offset` further along those axes, and `along` elements into the sum.
  Value at(int offset, int along) {
    int bytes = isTransposed ? offset * elementBytes * rows + along * panel
                             : offset * panel + along * elementBytes / panel * rows * panel +
                                   along * elementBytes % panel;
    return b.bitOr(b.resize(b.add(low, bytes / 16), 64), high);
  }

  bool isTransposed;

private:
  Thread &b;
  int rows, panel, elementBytes;
  Value low;
  int64_t high;
};

} // namespace

Descriptors::Descriptors(Launch &launch, Value operand, tile::Axis depth, Value first)
    : b(launch.b) {
  auto type = cast<tile::SharedType>(operand.getType());
  isTransposed = type.getNames().back() != depth.name;
  rows = type.getRows(), panel = type.getPanelBytes(),
  elementBytes = storageBits(expr::dtypeOf(type)) / 8;
  Value address =
      b.add(launch.scalarOf(operand), b.mul(first, isTransposed ? elementBytes * rows : panel));
  // The fields, in units of 16 bytes: the address, the distance between panels, that between groups
  // of 8 rows, and the swizzle.
  low = b.bitOr(b.shr(b.bitAnd(address, 0x3ffff), 4), (isTransposed ? rows * panel / 16 : 1) << 16);
  uint64_t swizzle = panel == 128 ? 1 : panel == 64 ? 2 : 3;
  high = static_cast<int64_t>(uint64_t(8 * panel / 16) << 32 | swizzle << 62);
}

/// Keeps the compiler from moving the values' definitions, or their uses, across an instruction.
static Values tiedThrough(Thread &b, const llvm::Twine &text, ValueRange values) {
  return b.ptx(text, Effect::Ordered, {}, values, {});
}

namespace {

class Wgmma {
public:
  Wgmma(Launch &launch, tile::DotOp op);
  /// Starts the whole product, and gives sums that must be awaited.
  Values start();
  /// Gives the addend plus the scaled product.
  Values addInParts(function_ref<void()> meanwhile);

private:
  SmallVector<int> positionsOf(int row, int firstColumn, int columns) const;
  /// Adds to `sums`, unless they are empty or `adds` is false. `registers` has A, if it is not
  /// shared, and metadata.
  Values issue(int step, int row, int firstColumn, int columns, ValueRange sums,
               ValueRange registers, bool adds = true);

  Launch &launch;
  Thread &b;
  tile::DotOp op;
  Operands operands;
  SmallVector<int> firstRows;
  int steps;
  /// Warpgroups lie along the rows, or else side by side along the columns.
  int ownColumns;
  Descriptors ofB;
  std::optional<Descriptors> ofA;
};

} // namespace

Wgmma::Wgmma(Launch &launch, tile::DotOp op)
    : launch(launch), b(launch.b), op(op), operands(launch, op),
      firstRows(operands.sums.firstRows(launch.op)), steps(operands.a.across.size / operands.depth),
      ownColumns(4 * launch.op.getLayout(operands.sums.across.name).getRegisterOffsets().size()),
      ofB(launch, op.getB(), operands.a.across,
          launch.positionAlong(operands.sums.across.name,
                               b.mul(launch.warp(), tile::lanesPerWarp))) {
  int64_t rows = 1;
  for (tile::Axis axis : operands.sums.rows)
    rows *= axis.size;
  int groupRows = 64 * firstRows.size();
  Value group =
      b.rem(b.div(launch.warp(), tile::warpsPerGroup), llvm::PowerOf2Ceil(rows / groupRows));
  if (isa<tile::SharedType>(op.getA().getType()))
    ofA.emplace(launch, op.getA(), operands.a.across, b.mul(group, groupRows));
}

SmallVector<int> Wgmma::positionsOf(int row, int firstColumn, int columns) const {
  SmallVector<int> positions;
  for (int column = 0; column < columns; column += 8)
    positions.append(operands.sums.elementsOf(operands.results, row, firstColumn + column, 2));
  return positions;
}

Values Wgmma::issue(int step, int row, int firstColumn, int columns, ValueRange sums,
                    ValueRange registers, bool adds) {
  int count = columns / 2;
  Values inputs =
      ofA ? Values{ofA->at(row, step * 8 * operands.a.run)} : Values(registers.take_front(4));
  std::string text = concat(
      "wgmma.mma_async", operands.isSparse ? ".sp" : "", ".sync.aligned.m64n", columns, "k",
      operands.depth * packing(op), ".", operands.types(),
      op.getPacked() == 1U ? ".and.popc " : " ", Thread::operandList(0, count), ", ",
      ofA ? concat("$", count) : Thread::operandList(count, 4), ", $", count + inputs.size());
  inputs.push_back(ofB.at(firstColumn, step * operands.depth));
  if (operands.isSparse) {
    text += concat(", $", count + inputs.size(), ", ", operands.bits == 16 ? step % 2 : 0);
    inputs.push_back(registers.back());
  }
  Type type = op.getTileType().getElementType();
  text += concat(", ", adds && !sums.empty(), type.isF32() ? ", 1, 1" : "");
  if (operands.bits == 16)
    text += concat(ofA ? concat(", ", ofA->isTransposed) : "", ", ", ofB.isTransposed);
  return b.ptx(text + ";", Effect::Ordered, SmallVector<Type>(count - sums.size(), type), sums,
               inputs);
}

Values Wgmma::start() {
  // Every register that the instructions read must be final before the fence.
  Values fenced,
      sums = op.getAddend() ? launch.valuesOf(op.getAddend()) : Values(operands.results.size());
  for (int step : llvm::seq(steps))
    for (int row : firstRows) {
      if (!ofA)
        fenced.append(operands.wordsOfA(row, step));
      if (operands.isSparse)
        fenced.push_back(operands.metadataOf(row, step).first);
    }
  size_t each = fenced.size() / (steps * firstRows.size());
  bool fencesSums = op.getAddend() && !isa<tile::PendingType>(op.getAddend().getType());
  if (fencesSums)
    fenced.append(sums);
  fenced = tiedThrough(b, "wgmma.fence.sync.aligned;", fenced);
  if (fencesSums)
    sums.assign(fenced.end() - sums.size(), fenced.end());

  ArrayRef<Value> registers = fenced;
  for (int step : llvm::seq(steps))
    for (int row : firstRows) {
      SmallVector<int> positions = positionsOf(row, 0, ownColumns);
      Values updated = issue(step, row, 0, ownColumns,
                             step > 0 || op.getAddend() ? pick(sums, positions) : Values(),
                             registers.take_front(each));
      registers = registers.drop_front(each);
      for (auto [position, value] : llvm::zip(positions, updated))
        sums[position] = value;
    }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return sums;
}

Values Wgmma::addInParts(function_ref<void()> meanwhile) {
  Values totals = launch.valuesOf(op.getAddend()), scales;
  int columns = tile::DotOp::partColumns(operands.sums.across.size);
  // Each part overwrites the one before, or ptxas would give them registers of their own.
  Values part;
  for (int row : firstRows)
    for (int first = 0; first < operands.sums.across.size; first += columns) {
      part = tiedThrough(b, "wgmma.fence.sync.aligned;", part);
      for (int step : llvm::seq(steps))
        part = issue(step, row, first, columns, part, {}, /*adds=*/step > 0);
      NVVM::WgmmaGroupSyncAlignedOp::create(b);
      if (scales.empty()) {
        meanwhile();
        scales = launch.broadcast(op.getScale(), op.getType());
      }
      part = tiedThrough(b, "wgmma.wait_group.sync.aligned 0;", part);
      for (auto [position, value] : llvm::zip(positionsOf(row, first, columns), part))
        totals[position] = LLVM::FMAOp::create(b, value, scales[position], totals[position]);
    }
  // Or LLVM would sink the additions past a later branch, and keep all parts until then.
  return tiedThrough(b, "", totals);
}

void multiplyByWgmma(Launch &launch, tile::DotOp op, function_ref<void()> meanwhile) {
  launch.define(op, op.getScale() ? Wgmma(launch, op).addInParts(meanwhile)
                                  : Wgmma(launch, op).start());
}

//===- mma.sync -------------------------------------------------------------------------------===//

/// Reads the four words of a block of 16 along `blocks.rows` by one instruction's depth. An
/// instruction takes only 8 columns of B, so the two words of each 8 stay together.
static Values loadBlock(Launch &launch, Value operand, const MatrixBlocks &blocks, int row,
                        int along, bool isB) {
  Thread &b = launch.b;
  auto type = cast<tile::SharedType>(operand.getType());
  SharedTile shared(launch, type, launch.scalarOf(operand));
  if (!type.getElementType().isF64())
    return shared.fromMatrixLanes(blocks.rows, /*isAcrossFirst=*/isB)
        .loadMatrices(blocks.offsetsAt(row, along));

  // `ldmatrix` cannot move 64 bits. B has its columns where A has its rows, unlike an accumulator.
  if (isB) {
    Value column = b.add(launch.positionAlong(blocks.rows.front().name,
                                              b.bitAnd(launch.thread, -tile::lanesPerWarp)),
                         b.div(launch.lane(), 4));
    Value depth = b.rem(launch.thread, 4);
    type.getNames().back() == blocks.across.name ? shared.from(column, b.mul(depth, 8))
                                                 : shared.from(depth, b.mul(column, 8));
  } else {
    shared.fromLayouts();
  }
  return llvm::map_to_vector(llvm::seq(4), [&](int word) {
    int down = isB ? word / 2 : word % 2, across = isB ? word % 2 : word / 2;
    return launch
        .loadShared(shared.at(blocks.offsetsAt(row + down * 8, along + across * 4)), b.getF64Type())
        .front();
  });
}

static Values multiplyBlock(Operands &operands, ValueRange sums, ValueRange a, ValueRange ofB,
                            std::pair<Value, int> metadata) {
  Thread &b = operands.b;
  auto issue = [&](int rows, int depth, ValueRange c, ValueRange x, ValueRange y) {
    std::string types = operands.types();
    int count = c.size();
    Values inputs(x);
    llvm::append_range(inputs, y);
    std::string text = concat(
        metadata.first ? "mma.sp::ordered_metadata" : "mma", ".sync.aligned.m", rows, "n8k", depth,
        ".row.col.", types, ".", types.substr(0, 3),
        operands.op.getPacked() == 1U ? ".and.popc " : " ", Thread::operandList(0, count), ", ",
        Thread::operandList(count, x.size()), ", ", Thread::operandList(count + x.size(), y.size()),
        ", ", Thread::operandList(0, count));
    if (metadata.first) {
      text += concat(", $", count + inputs.size(), ", ", metadata.second);
      inputs.push_back(metadata.first);
    }
    return b.ptx(text + ";", Effect::Ordered, {}, c, inputs);
  };
  if (operands.bits < 64 || b.target.f64Rows == 16)
    return issue(16, operands.depth * packing(operands.op), sums, a, ofB);
  // Before Hopper, `f64` has only a quarter of that shape.
  Values all;
  for (int half : {0, 1})
    all.append(
        issue(8, 4, issue(8, 4, sums.slice(2 * half, 2), a[half], ofB[0]), a[half + 2], ofB[1]));
  return all;
}

namespace {

/// What the instructions take for one stretch of the sum: a block of A for each 16 rows, and then
/// the two halves of each 16 columns of B.
struct Fragments {
  SmallVector<Values> blocks;
  SmallVector<std::pair<Value, int>> metadata;
};

class Mma {
public:
  Mma(Launch &launch, tile::DotOp op)
      : launch(launch), op(op), operands(launch, op), firstRows(operands.sums.firstRows(launch.op)),
        ofB{{operands.sums.across}, operands.a.across, operands.a.run},
        firstColumns(ofB.firstRows(launch.op)) {}

  int steps() const { return static_cast<int>(operands.a.across.size / operands.depth); }
  Fragments load(int step);
  void multiply(const Fragments &fragments, Values &sums);
  /// Of a dense product, whose blocks are all that its fragments have.
  size_t countWords() const { return 4 * (firstRows.size() + firstColumns.size()); }
  Fragments fromWords(ArrayRef<Value> words) const;

private:
  Launch &launch;
  tile::DotOp op;
  Operands operands;
  SmallVector<int> firstRows;
  MatrixBlocks ofB;
  SmallVector<int> firstColumns;
};

} // namespace

Fragments Mma::load(int step) {
  int denseDepth = 8 * operands.a.run;
  Fragments fragments;
  for (int row : firstRows) {
    fragments.blocks.push_back(
        isa<tile::SharedType>(op.getA().getType())
            ? loadBlock(launch, op.getA(), operands.a, row, step * denseDepth, /*isB=*/false)
            : operands.wordsOfA(row, step));
    fragments.metadata.push_back(operands.isSparse ? operands.metadataOf(row, step)
                                                   : std::pair(Value(), 0));
  }
  for (int column : firstColumns) {
    std::array<Values, 2> halves;
    for (int along = 0; along < operands.depth; along += denseDepth)
      for (auto [i, word] : llvm::enumerate(loadBlock(launch, op.getB(), ofB, column,
                                                      step * operands.depth + along, /*isB=*/true)))
        halves[i / 2].push_back(word);
    llvm::append_range(fragments.blocks, halves);
  }
  return fragments;
}

Fragments Mma::fromWords(ArrayRef<Value> words) const {
  Fragments fragments;
  fragments.metadata.resize(firstRows.size());
  while (!words.empty()) {
    size_t count = fragments.blocks.size() < firstRows.size() ? 4 : 2;
    fragments.blocks.emplace_back(words.take_front(count));
    words = words.drop_front(count);
  }
  return fragments;
}

void Mma::multiply(const Fragments &fragments, Values &sums) {
  for (auto [number, half] : llvm::enumerate(llvm::drop_begin(fragments.blocks, firstRows.size())))
    for (auto [row, a, metadata] : llvm::zip(firstRows, fragments.blocks, fragments.metadata)) {
      SmallVector<int> positions = operands.sums.elementsOf(
          operands.results, row, firstColumns[number / 2] + (number % 2 ? 8 : 0), 2);
      for (auto [position, value] :
           llvm::zip(positions, multiplyBlock(operands, pick(sums, positions), a, half, metadata)))
        sums[position] = value;
    }
}

/// In flight, a product has its last fragments beside its sums. Their instructions then run while
/// the next step's first fragments are loaded.
void multiplyByMma(Launch &launch, tile::DotOp op) {
  Mma mma(launch, op);
  size_t count = launch.fragmentOf(op.getTileType()).size();
  Values sums = op.getAddend() ? launch.valuesOf(op.getAddend())
                               : Values(count, launch.b.constant(0.0, expr::dtypeOf(op.getType())));
  if (!isa<tile::PendingType>(op.getType())) {
    for (int step : llvm::seq(mma.steps()))
      mma.multiply(mma.load(step), sums);
    return launch.define(op, sums);
  }
  Fragments held = mma.fromWords(ArrayRef(sums).drop_front(count));
  sums.truncate(count);
  for (int step : llvm::seq(mma.steps()))
    mma.multiply(std::exchange(held, mma.load(step)), sums);
  for (const Values &block : held.blocks)
    sums.append(block);
  launch.define(op, sums);
}

//===- Products in flight ---------------------------------------------------------------------===//

/// The `mma.sync` product that a loop keeps in flight, given the loop's operand or its result.
static tile::DotOp findMma(Value pending) {
  auto loop = dyn_cast<mlir::scf::ForOp>(pending.getDefiningOp());
  Value yielded = pending;
  if (loop)
    yielded = loop.getYieldedValues()[cast<mlir::OpResult>(pending).getResultNumber()];
  else if (pending.getDefiningOp<tile::LendOp>())
    return findMma(
        cast<mlir::scf::ForOp>(*pending.user_begin()).getTiedLoopResult(&*pending.use_begin()));
  auto dot = yielded.getDefiningOp<tile::DotOp>();
  return dot && dot.getUnit() == tile::Unit::Mma ? dot : nullptr;
}

void lower(Launch &launch, tile::LendOp op) {
  Values sums = launch.valuesOf(op.getInput());
  tile::DotOp dot = findMma(op);
  if (!dot)
    return launch.define(op, tiedThrough(launch.b, "", sums));
  // Zeros add nothing in the first step.
  DType word = expr::dtypeOf(dot.getB()) == DType::f64 ? DType::f64 : DType::i32;
  sums.append(Mma(launch, dot).countWords(), launch.b.constant(0.0, word));
  launch.define(op, sums);
}

void lower(Launch &launch, tile::AwaitOp op) {
  Values all;
  bool isAsynchronous = true;
  for (Value input : op.getInputs()) {
    Values sums = launch.valuesOf(input);
    if (tile::DotOp dot = findMma(input)) {
      Mma mma(launch, dot);
      Fragments held = mma.fromWords(ArrayRef(sums).take_back(mma.countWords()));
      sums.pop_back_n(mma.countWords());
      mma.multiply(held, sums);
      isAsynchronous = false;
    }
    all.append(sums);
  }
  if (isAsynchronous)
    all = tiedThrough(launch.b, concat("wgmma.wait_group.sync.aligned ", op.getAllow(), ";"), all);
  const Value *next = all.begin();
  for (Value result : op.getResults()) {
    int count = launch.fragmentOf(result.getType()).size();
    launch.define(result, Values(next, next + count));
    next += count;
  }
}

} // namespace heddle::compiler
