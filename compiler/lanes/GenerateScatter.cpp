// Atomics on one address run one at a time, so each thread combines the terms of one key in a
// register. It keeps that key for as long as it recurs, and so comes to hold a frequent one.

#include "compiler/analysis/Alignment.h"
#include "compiler/lanes/Generators.h"
#include "compiler/lanes/LaneBuilder.h"

namespace heddle::compiler {

using namespace expr;

namespace {

class ScatterGenerator {
public:
  ScatterGenerator(const ScatterMapping &mapping, const Schedule &schedule, Context &context,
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

ScatterGenerator::ScatterGenerator(const ScatterMapping &mapping, const Schedule &schedule,
                                   Context &context, StringRef name)
    : scatter(mapping.scatter), schedule(schedule), partition(mapping.partition),
      b(scatter.op, context, name, partition.clusters, partition.threads, schedule.blocks(),
        schedule.dependent),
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

void generate(const ScatterMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name) {
  ScatterGenerator(mapping, schedule, context, name).run();
}

} // namespace heddle::compiler
