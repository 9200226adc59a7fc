// The form of a scatter. The indices that the result lacks are walked, `rows` points to a thread at
// a time. Of those that it has, one may be spread over `columns` neighbouring threads, and the
// others over blocks.
//
// With `bins=shared`, a block combines in shared memory and adds its bins to the result at the end.
// A few bins get a copy for each lane. Too many for one block are divided among the blocks of a
// cluster; too many for that are cut into slices, each of whose clusters reads all the data, mostly
// from L2, and keeps its own keys.
//
// Atomics on one address run one at a time, so each thread combines the terms of one key in a
// register. It keeps that key for as long as it recurs, and so comes to hold a frequent one.

#include "compiler/analysis/Alignment.h"
#include "compiler/analysis/Cycle.h"
#include "compiler/lanes/LaneBuilder.h"

namespace heddle::compiler {

using namespace expr;

namespace {

/// What a scatter is, whatever its schedule.
struct Scatter {
  Scatter(ScatterOp op, Facts &facts);

  /// Whether shared memory has an atomic for it. Anything else is a loop of compare and swap.
  bool isNative() const {
    return storageBits(type) == 32 && (!isFloat(type) || combiner != Combiner::Sum);
  }

  ScatterOp op;
  EquationOp equation;
  WriteOp write;
  Combiner combiner;
  DType type;
  /// The dimensions of the result that keys select.
  SmallVector<int> keyed;
  SmallVector<plan::Expr> keyExtents, walkedExtents, batchExtents;
  SmallVector<Value> walked, batch;
  Value column;
};

/// What follows from a schedule.
struct Partition {
  Partition(const Scatter &scatter, const Schedule &schedule, const Context &context);

  int threads, pointsPerTurn;
  /// The bins of a block, and the entries of each: its columns times its copies.
  int64_t capacity = 0, width = 0, bytes = 0;
  plan::Expr slices = 1, columnTiles, workers, clusters;
};

class ScatterForm final : public Form {
public:
  ScatterForm(ScatterOp op, Context &context);

  std::span<const std::string_view> keys() const override {
    static constexpr std::string_view all[] = {"tile", "warps", "cluster", "bins"};
    return all;
  }
  std::vector<Schedule> propose() const override;
  std::optional<std::string> reject(const Schedule &schedule) const override;
  double predictSeconds(const Schedule &schedule) const override;
  std::string bottleneck(const Schedule &) const override {
    return "each term takes an atomic operation";
  }
  bool build(const Schedule &schedule, StringRef name) const override;

private:
  int largestCluster() const { return std::min(context.target.largestCluster, 8); }

  Context &context;
  Scatter scatter;
};

class ScatterGenerator {
public:
  ScatterGenerator(const Scatter &scatter, const Schedule &schedule, Context &context,
                   StringRef name);
  void run();

private:
  struct Term {
    Value key, value;
  };

  void findVectorReads();
  Term evaluate(PointEmitter &point, Value isValid);
  SmallVector<Term> loadTurn(Value turn, bool isWhole);
  Scalars combineTurn(ArrayRef<Term> terms, ValueRange held);
  void send(Term term, Value condition);
  void sendToResult(Term term, Value atColumn, Value condition);
  void emptyBins();

  Scatter scatter;
  const Schedule &schedule;
  Partition partition;
  LaneBuilder b;
  bool isShared;
  DType counter, keyType;
  int entryBytes, neighbours = 1;
  SmallVector<ReadOp> vectorReads;
  DenseMap<Value, Value> kept;
  Value firstColumn, column, firstKey, keysInSlice, bins;
};

} // namespace

Scatter::Scatter(ScatterOp op, Facts &facts)
    : op(op), equation(*op.getOps<EquationOp>().begin()), write(soleWriteOf(equation)),
      combiner(op.getCombiner()), type(dtypeOf(write.getValue())) {
  for (auto [d, subscript] : llvm::enumerate(write.getSubscripts()))
    if (!isa<BlockArgument>(subscript)) {
      keyed.push_back(d);
      keyExtents.push_back(write.getTensor().getType().getSize(d));
    }
  // Neighbouring threads take the index along which the largest input is contiguous.
  double largest = 0;
  for (ReadOp read : collect<ReadOp>(equation)) {
    TensorType input = read.getTensor().getType();
    std::optional<int> d = densestDimension(input, facts, [](int) { return true; });
    if (!d || estimateElements(input, facts) <= largest ||
        !isa<BlockArgument>(read.getSubscripts()[*d]))
      continue;
    largest = estimateElements(input, facts);
    Value index = read.getSubscripts()[*d];
    column = llvm::is_contained(write.getSubscripts(), index) ? index : nullptr;
  }
  for (Value index : equation.getIndices()) {
    bool isKept = llvm::is_contained(write.getSubscripts(), index);
    if (index != column) {
      (isKept ? batch : walked).push_back(index);
      (isKept ? batchExtents : walkedExtents).push_back(extentOf(index));
    }
  }
}

Partition::Partition(const Scatter &scatter, const Schedule &schedule, const Context &context)
    : threads(schedule.warps * tile::lanesPerWarp),
      pointsPerTurn(threads / schedule.columns() * schedule.rows()) {
  constexpr int64_t bytesForCopies = 32 << 10;
  int64_t blocksPerSm = 1024 / threads, available = context.target.sharedBytesPerBlock;
  if (schedule.bins == Schedule::Bins::Shared) {
    plan::Expr bins = productOf(scatter.keyExtents);
    int64_t entry = storageBits(scatter.type) / 8, most = available / (entry * schedule.columns());
    auto wanted = static_cast<int64_t>(std::clamp(context.facts.estimate(bins), 1.0, 1e15));
    int64_t parts = llvm::divideCeil(wanted, most * schedule.blocks()) * schedule.blocks();
    capacity = std::min<int64_t>(llvm::alignTo(llvm::divideCeil(wanted, parts), 32), most);
    width = std::max<int64_t>(
        schedule.columns(),
        std::min<int64_t>(llvm::bit_floor<uint64_t>(bytesForCopies / (capacity * entry)), 32));
    bytes = capacity * width * entry;
    slices = ceilDiv(bins, capacity * schedule.blocks());
    blocksPerSm = std::clamp<int64_t>(available / (bytes + 1024), 1, blocksPerSm);
  }
  columnTiles = scatter.column ? ceilDiv(extentOf(scatter.column), schedule.columns()) : 1;
  plan::Expr parts = productOf(scatter.batchExtents) * columnTiles * slices;
  // Large clusters cannot use every SM.
  int64_t resident = context.target.smCount * blocksPerSm / schedule.blocks();
  resident -= schedule.blocks() > 2 ? resident / 10 : 0;
  workers = min(ceilDiv(productOf(scatter.walkedExtents), pointsPerTurn * schedule.blocks()),
                max(floorDiv(resident, parts), 1));
  clusters = parts * workers;
}

ScatterForm::ScatterForm(ScatterOp op, Context &context)
    : context(context), scatter(op, context.facts) {
  report.form = "scatter";
  report.operations = estimatePoints(scatter.equation.getIndices(), context.facts);
  report.peakOperations = 32.0 * context.target.smCount * context.target.clockHertz;
}

std::vector<Schedule> ScatterForm::propose() const {
  double length = scatter.column ? estimatePoints(scatter.column, context.facts) : 1;
  int widest = llvm::PowerOf2Ceil(static_cast<int>(std::clamp(length, 1.0, 128.0)));
  std::vector<Schedule> proposed;
  for (int rows : {16, 8, 32})
    for (int warps : {32, 16, 8})
      for (int columns = widest; columns >= std::min(widest, 32); columns /= 2) {
        Schedule schedule{.tile = {rows, columns, 0}, .warps = warps};
        bool isCut = context.facts.estimate(Partition(scatter, schedule, context).slices) > 1;
        for (int blocks = 1; blocks <= (isCut ? largestCluster() : 1); blocks *= 2) {
          proposed.push_back(schedule);
          proposed.back().cluster = {1, blocks};
        }
        schedule.bins = Schedule::Bins::Global;
        proposed.push_back(schedule);
      }
  return proposed;
}

std::optional<std::string> ScatterForm::reject(const Schedule &schedule) const {
  int threads = schedule.warps * tile::lanesPerWarp;
  bool isShared = schedule.bins == Schedule::Bins::Shared;
  if (!llvm::isPowerOf2_32(schedule.warps) || schedule.warps > 32)
    return "warps must be 1, 2, 4, 8, 16 or 32";
  if (schedule.depth() || !llvm::isPowerOf2_32(schedule.rows()) || schedule.rows() > 32 ||
      !llvm::isPowerOf2_32(schedule.columns()) ||
      schedule.columns() > (scatter.column ? threads : 1))
    return scatter.column ? "the tile must be powers of two, at most 32 by the block's threads"
                          : "the tile must be 1, 2, 4, 8, 16 or 32 by 1";
  if (schedule.cluster[0] != 1 || schedule.cluster[1] > (isShared ? largestCluster() : 1))
    return "only bins=shared on sm_90a can have a cluster, of at most 1x8";
  // On an H100, a block's own loop loses 64-bit minima and maxima that race with a remote atomic.
  if (schedule.blocks() > 1 && !scatter.isNative())
    return "a cluster can share only 32-bit integer sums, and 32-bit minima and maxima";
  return std::nullopt;
}

/// The rates of atomics are rough. They only have to put the kinds of schedule in order.
double ScatterForm::predictSeconds(const Schedule &schedule) const {
  constexpr double sectorsPerSecond = 6e10, instructionsPerTerm = 10;
  Partition partition(scatter, schedule, context);
  const Target &target = context.target;
  double blocks = context.facts.estimate(partition.clusters) * schedule.blocks();
  double slices = context.facts.estimate(partition.slices), terms = report.operations;
  double clocks = std::clamp<double>(blocks, 1, target.smCount) * target.clockHertz;
  double reading = report.bytes * std::max(slices / 2, 1.0) / target.memoryBytesPerSecond *
                   (schedule.rows() == 16 ? 1 : 1.05);
  double issuing = terms * slices * instructionsPerTerm / 64 / clocks;
  if (schedule.bins == Schedule::Bins::Global)
    return launchSeconds + std::max(reading, issuing) +
           terms / std::min(schedule.columns(), 8) / sectorsPerSecond;
  double termsPerClock = (schedule.blocks() > 1 ? 0.5 : 8) / (scatter.isNative() ? 1 : 4);
  return launchSeconds + std::max({reading, issuing, terms / termsPerClock / clocks}) +
         blocks * partition.capacity * schedule.columns() / 8 / sectorsPerSecond;
}

bool ScatterForm::build(const Schedule &schedule, StringRef name) const {
  ScatterGenerator(scatter, schedule, context, name).run();
  return true;
}

ScatterGenerator::ScatterGenerator(const Scatter &scatter, const Schedule &schedule,
                                   Context &context, StringRef name)
    : scatter(scatter), schedule(schedule), partition(scatter, schedule, context),
      b(scatter.op, context, name, partition.clusters, partition.threads, schedule.blocks()),
      isShared(schedule.bins == Schedule::Bins::Shared),
      counter(b.counterFor(productOf(scatter.walkedExtents))),
      keyType(b.counterFor(productOf(scatter.keyExtents))),
      entryBytes(storageBits(scatter.type) / 8) {
  // The code is right for any number of bins, but far more of them deserve a schedule of their own.
  if (double slices = context.facts.estimate(partition.slices); isShared)
    context.facts.holds(atMost(partition.slices, static_cast<int64_t>(std::max(slices, 1.0))));
}

/// Finds the reads that walk memory with the last index, and how many neighbours a thread takes.
void ScatterGenerator::findVectorReads() {
  Facts &facts = b.context.facts;
  Value last = scatter.walked.back();
  if (scatter.column) {
    neighbours = schedule.rows();
    return;
  }
  for (ReadOp read : collect<ReadOp>(scatter.equation)) {
    TensorType type = read.getTensor().getType();
    int d = type.getRank() - 1, bytes = storageBits(dtypeOf(read)) / 8;
    if (d < 0 || type.isEncoded() || type.getStride(d) != 1 ||
        llvm::find(read.getSubscripts(), last) - read.getSubscripts().begin() != d ||
        !llvm::all_of(
            llvm::enumerate(read.getSubscripts()),
            [&](auto each) {
              return isa<BlockArgument>(each.value()) &&
                     extentOf(each.value()) == type.getSize(each.index());
            }))
      continue;
    int width = std::min(16 / bytes, schedule.rows());
    if ((scatter.walked.size() == 1 || facts.divides(width, extentOf(last))) &&
        areRowsAligned(read.getTensor(), d, width * bytes, facts)) {
      vectorReads.push_back(read);
      neighbours = std::max(neighbours, width);
    }
  }
}

/// Several keys make one number, which is -1 if any is out of range.
ScatterGenerator::Term ScatterGenerator::evaluate(PointEmitter &point, Value isValid) {
  Value key = b.size(0, keyType);
  for (auto [d, extent] : llvm::zip(scatter.keyed, scatter.keyExtents)) {
    Value digit = point[scatter.write.getSubscripts()[d]];
    if (scatter.keyed.size() > 1)
      isValid = b.both(isValid, b.isInRange(digit, extent));
    key = b.add(b.mul(key, b.size(extent, keyType)), b.convert(digit, keyType));
  }
  return {b.unless(isValid, key, b.size(-1, keyType)), point[Value(scatter.write.getValue())]};
}

SmallVector<ScatterGenerator::Term> ScatterGenerator::loadTurn(Value turn, bool isWhole) {
  int threadRows = partition.threads / schedule.columns();
  Value row = b.convert(b.quotient(b.threadId(), b.size(schedule.columns())), counter);
  Value start = b.add(b.mul(turn, partition.pointsPerTurn), b.mul(row, neighbours));
  std::vector<PointEmitter> points;
  Scalars numbers;
  for (int element : llvm::seq(schedule.rows())) {
    int within = element % neighbours;
    numbers.push_back(b.add(start, b.size((element - within) * threadRows + within, counter)));
    PointEmitter &point = points.emplace_back(b);
    for (auto [index, position] : kept)
      point.bind(index, position, /*isInside=*/index != scatter.column);
    for (auto [index, digit] :
         llvm::zip(scatter.walked, b.digitsOf(numbers.back(), scatter.walkedExtents)))
      point.bind(index, digit, isWhole);
  }
  for (ReadOp read : isWhole ? vectorReads : SmallVector<ReadOp>()) {
    int width = std::min(128 / storageBits(dtypeOf(read)), neighbours);
    for (int first = 0; first < schedule.rows(); first += width)
      for (auto [i, value] : llvm::enumerate(b.load(
               read.getTensor(), points[first][ValueRange(read.getSubscripts())], {}, width)))
        points[first + i].bind(read, value);
  }
  return llvm::map_to_vector(llvm::seq(schedule.rows()), [&](int i) {
    return evaluate(points[i],
                    isWhole ? Value() : b.isInRange(numbers[i], productOf(scatter.walkedExtents)));
  });
}

void ScatterGenerator::sendToResult(Term term, Value atColumn, Value condition) {
  Scalars subscripts = llvm::map_to_vector(scatter.write.getSubscripts(), [&](Value subscript) {
    return subscript == scatter.column ? atColumn : kept.lookup(subscript);
  });
  for (auto [d, digit] : llvm::zip(scatter.keyed, b.digitsOf(term.key, scatter.keyExtents)))
    subscripts[d] = digit;
  condition = b.both(condition, b.isInRange(term.key, productOf(scatter.keyExtents)));
  if (scatter.column)
    condition = b.both(condition, b.isInRange(atColumn, extentOf(scatter.column)));
  b.store(term.value, scatter.write.getTensor(), subscripts, condition, scatter.combiner);
}

void ScatterGenerator::send(Term term, Value condition) {
  if (!isShared)
    return sendToResult(term, column, condition);
  Value bin = b.apply(Function::Sub, {term.key, firstKey}), rank;
  condition = b.both(condition, b.apply(Function::Below, {bin, keysInSlice}));
  bin = b.convert(bin, DType::i32, /*isExact=*/true);
  if (schedule.blocks() > 1) {
    rank = b.remainder(b.quotient(bin, b.size(partition.capacity)), b.size(schedule.blocks()));
    bin = b.remainder(bin, b.size(partition.capacity));
  }
  Value own = b.add(bins, b.mul(b.remainder(b.threadId(), b.size(partition.width)), entryBytes));
  b.storeShared(term.value, b.add(own, b.mul(bin, partition.width * entryBytes)), condition,
                scatter.combiner, rank);
}

/// `held` is the thread's own key, its terms so far, and whether the last turn failed to meet it.
Scalars ScatterGenerator::combineTurn(ArrayRef<Term> terms, ValueRange held) {
  Value isStale = held[2], neutral = b.neutral(scatter.combiner, scatter.type);
  send({held[0], held[1]}, isStale);
  Value key = b.select(isStale, terms.front().key, held[0]);
  Value total = b.select(isStale, neutral, held[1]), missed = b.truth();
  for (const Term &term : terms) {
    Value differs = b.apply(Function::NotEqual, {term.key, key});
    total = b.select(differs, total, b.combine(scatter.combiner, total, term.value));
    send(term, differs);
    if (&term != terms.begin())
      missed = b.both(missed, differs);
  }
  return {key, total, missed};
}

void ScatterGenerator::emptyBins() {
  int columns = schedule.columns(), copies = partition.width / columns;
  Value neutral = b.neutral(scatter.combiner, scatter.type);
  Value mine = b.convert(b.mul(b.identity(tile::Identity::Rank), partition.capacity), keyType);
  b.forEach(
      b.threadId(), b.size(partition.capacity * columns), b.size(partition.threads), [&](Value n) {
        Scalars at = b.digitsOf(n, {partition.capacity, columns});
        Value total = neutral;
        // Each bin starts at another copy, which spreads a warp over the banks.
        for (int turn : llvm::seq(copies)) {
          Value copy = b.remainder(b.add(at[0], b.size(turn)), b.size(copies));
          Value entry = b.add(b.mul(at[0], partition.width), b.add(b.mul(copy, columns), at[1]));
          total = b.combine(scatter.combiner, total,
                            b.loadShared(b.add(bins, b.mul(entry, entryBytes)), scatter.type)[0]);
        }
        sendToResult({b.add(b.add(firstKey, mine), b.convert(at[0], keyType)), total},
                     b.add(firstColumn, at[1]), b.apply(Function::NotEqual, {total, neutral}));
      });
}

void ScatterGenerator::run() {
  findVectorReads();
  SmallVector<plan::Expr> radices(scatter.batchExtents);
  radices.append({partition.workers, partition.columnTiles, partition.slices});
  Scalars place = b.digitsOf(b.identity(tile::Identity::Cluster), radices);
  Value slice = place.pop_back_val();
  firstColumn = b.mul(place.pop_back_val(), schedule.columns());
  column = b.add(firstColumn, b.remainder(b.threadId(), b.size(schedule.columns())));
  Value worker =
      b.add(b.mul(place.pop_back_val(), schedule.blocks()), b.identity(tile::Identity::Rank));
  worker = b.convert(worker, counter);
  for (auto [index, position] : llvm::zip(scatter.batch, place))
    kept[index] = position;
  if (scatter.column)
    kept[scatter.column] = column;

  Value neutral = b.neutral(scatter.combiner, scatter.type);
  lane::Scope scope = schedule.blocks() > 1 ? lane::Scope::Cluster : lane::Scope::Block;
  if (isShared) {
    keysInSlice = b.size(partition.capacity * schedule.blocks(), keyType);
    firstKey = b.mul(b.convert(slice, keyType), keysInSlice);
    bins = b.allocateShared(partition.bytes);
    b.forEach(b.mul(b.threadId(), entryBytes), b.size(partition.bytes),
              b.size(partition.threads * entryBytes),
              [&](Value offset) { b.storeShared(neutral, b.add(bins, offset)); });
    b.barrier(scope);
  }

  plan::Expr points = productOf(scatter.walkedExtents),
             workers = partition.workers * schedule.blocks();
  plan::Expr whole = floorDiv(points, partition.pointsPerTurn);
  Scalars held{b.size(-1, keyType), neutral, b.truth()};
  held = b.loop(worker, b.size(whole, counter), b.size(max(workers, 1), counter), held,
                [&](Value turn, ValueRange now) { return combineTurn(loadTurn(turn, true), now); });
  held = b.update(b.equal(worker, b.size(mod(whole, workers), counter)), held, [&] {
    return combineTurn(loadTurn(b.size(whole, counter), /*isWhole=*/false), held);
  });
  send({held[0], held[1]}, {});
  if (isShared) {
    b.barrier(scope);
    emptyBins();
  }
  b.finish();
}

std::unique_ptr<Form> findScatterForm(ScatterOp scatter, Context &context) {
  return std::make_unique<ScatterForm>(scatter, context);
}

} // namespace heddle::compiler
