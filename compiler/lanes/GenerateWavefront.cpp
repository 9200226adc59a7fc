// The loops of a wavefront, from the outside in: a block's share of the problems, which it sorts by
// length; rounds, in which each group of lanes takes one problem or a pair; passes over the
// columns; and steps. A warp whose pairs fail the check of their range solves them again in 32
// bits.

#include "compiler/lanes/Generators.h"
#include "compiler/lanes/Strip.h"

namespace heddle::compiler {

using namespace expr;
using lane::Scope;
using lane::ShuffleMode;

namespace {

class WavefrontGenerator {
public:
  WavefrontGenerator(Wavefront &wavefront, const Schedule &schedule, Context &context,
                     StringRef name);
  void run();

private:
  /// In edge steps reads may leave the matrix. In steady ones every lane has a row of each problem,
  /// and a row after it, so nothing needs a condition.
  enum class Phase : std::uint8_t { Edge, Ramp, Steady };

  /// The problems that a group works on at once.
  struct Job {
    SmallVector<Problem> problems;
    PackedArithmetic arithmetic;
    bool isChecked = false, usesProfile = false;
    /// The most rows of any problem of the warp, and where the current pass stands.
    Value rows, pass, passes;
  };

  plan::Expr countBlocks(const Target &target) const;
  void declareEdges();
  Value lengthOf(const Problem &problem, int dimension);
  Value atMostLast(Value number, const plan::Expr &count);
  Problem problemAt(Value number);
  Value acrossWarp(Combiner how, Value length);
  void fillProfile(Value pass);
  void sortByLength(Value first);
  Scalars edgeSubscripts(int column, Value row);
  Scalars entriesAt(const Job &job, Value row);
  void check(ValueRange values, llvm::MutableArrayRef<Value> totals);
  Scalars buildStep(const Job &job, RegisterWindow &window, Value step, Phase phase,
                    ValueRange carried);
  Scalars buildPass(const Job &job, ValueRange totals);
  void writeResults(const Job &job, ValueRange totals);
  Value solve(ValueRange numbers);
  void buildRound(Value first, Value round);

  Wavefront &wavefront;
  const Schedule &schedule;
  WavefrontShape shape;
  plan::Expr problemCount;
  bool isOnePass, sorts;
  plan::Expr blocks;
  LaneBuilder b;
  Value lane, profile, lengths, order;
  /// For each member, what the last lane hands to the next pass.
  Scalars edges;
};

} // namespace

WavefrontGenerator::WavefrontGenerator(Wavefront &wavefront, const Schedule &schedule,
                                       Context &context, StringRef name)
    : wavefront(wavefront), schedule(schedule), shape(schedule),
      problemCount(productOf(wavefront.batchExtents)),
      isOnePass(context.facts.holds(atMost(wavefront.columns(), shape.span))),
      sorts(wavefront.hasLengths(wavefront.rowDimension)), blocks(countBlocks(context.target)),
      b(wavefront.cycle.op, context, name, blocks, shape.threads) {
  context.facts.require(
      atMost(max(problemCount, max(wavefront.rows(), wavefront.columns())), (1U << 31) - (1 << 24)),
      "a wavefront would have nearly 2^31 problems, rows or columns");
}

/// Each block of several passes needs workspace, so there are only as many as can run at once.
plan::Expr WavefrontGenerator::countBlocks(const Target &target) const {
  plan::Expr shares = ceilDiv(problemCount, shape.perBlock);
  return isOnePass ? shares : min(shares, target.smCount * std::max(24 / schedule.warps, 1));
}

/// Their size depends on the schedule, so they go behind all else in the workspace.
void WavefrontGenerator::declareEdges() {
  plan::Expr &end = b.context.variant.workspaceBytes;
  for (const Wavefront::State &state :
       ArrayRef(wavefront.states).take_front(wavefront.cycle.members.size())) {
    TensorOp edge =
        b.temporary("edge", {blocks * (shape.threads / shape.lanes) * state.left, wavefront.rows()},
                    b.typeOf(state.type));
    edge.setOffsetAttr(SizeAttr::get(b.getContext(), end));
    TensorType type = edge.getType();
    end = end +
          roundUp(type.getSize(0) * floorDiv(type.getStrideBits(0), 8), plan::workspaceAlignment);
    edges.push_back(edge);
  }
}

Value WavefrontGenerator::lengthOf(const Problem &problem, int dimension) {
  plan::Expr extent = wavefront.cycle.extents[dimension];
  PointEmitter point = pointAt(b, wavefront, problem.batch, {}, {});
  Value length;
  for (Wavefront::Bound bound : wavefront.boundsOn(dimension)) {
    Value end = b.min(b.convert(point[bound.value], DType::i32), b.size(extent));
    end = b.min(b.add(end, b.size(!bound.isStrict)), b.size(extent));
    length = b.max(length ? length : b.size(0), end);
  }
  return b.select(problem.isValid, length ? length : b.size(extent), b.size(0));
}

/// The number is never negative, but saying so spares each address a sign extension.
Value WavefrontGenerator::atMostLast(Value number, const plan::Expr &count) {
  return b.max(b.min(number, b.size(count - 1)), b.size(0));
}

Problem WavefrontGenerator::problemAt(Value number) {
  Problem problem{b.digitsOf(atMostLast(number, problemCount), wavefront.batchExtents),
                  b.less(number, b.size(problemCount))};
  problem.rows = lengthOf(problem, wavefront.rowDimension);
  return problem;
}

Value WavefrontGenerator::acrossWarp(Combiner how, Value length) {
  for (int distance = shape.lanes; distance < tile::lanesPerWarp; distance *= 2)
    length = b.combine(how, length, b.shuffle(ShuffleMode::Xor, length, distance));
  return length;
}

void WavefrontGenerator::fillProfile(Value pass) {
  const Wavefront::Profile &table = *wavefront.profile;
  b.forEach(
      b.threadId(), b.size((table.letters + 1) * shape.span), b.size(shape.threads), [&](Value n) {
        Scalars at = b.digitsOf(n, {table.letters + 1, shape.lanes, shape.strip});
        Value column = b.add(b.mul(pass, shape.span), b.add(b.mul(at[1], shape.strip), at[2]));
        PointEmitter point(b);
        for (auto [index, d] : wavefront.dimensions)
          if (d == wavefront.columnDimension)
            point.bind(index, pointAt(b, wavefront, {}, {}, column)[index]);
        point.bind(table.letter, b.convert(at[0], dtypeOf(table.letter)));
        Value entry = point[table.value];
        b.storeShared(schedule.pack ? b.convert(entry, DType::i16, /*isExact=*/true) : entry,
                      b.add(profile, profileOffset(b, shape, at[0], at[1], at[2])));
      });
  b.barrier(Scope::Block);
}

/// A problem's place is the number of those that are longer, or as long and earlier.
void WavefrontGenerator::sortByLength(Value first) {
  auto forEachProblem = [&](function_ref<void(Value)> body) {
    b.forEach(b.threadId(), b.size(shape.perBlock), b.size(shape.threads), body);
    b.barrier(Scope::Block);
  };
  auto wordAt = [&](Value array, Value n) { return b.add(array, b.mul(n, 4)); };
  forEachProblem(
      [&](Value n) { b.storeShared(problemAt(b.add(first, n)).rows, wordAt(lengths, n)); });
  forEachProblem([&](Value n) {
    Value own = b.loadShared(wordAt(lengths, n), DType::i32)[0];
    Scalars place = b.loop(b.size(0), b.size(shape.perBlock), b.size(1), b.size(0),
                           [&](Value m, ValueRange count) -> Scalars {
                             Value other = b.add(b.loadShared(wordAt(lengths, m), DType::i32)[0],
                                                 b.convert(b.less(m, n), DType::i32));
                             return {b.add(count[0], b.convert(b.less(own, other), DType::i32))};
                           });
    b.storeShared(n, wordAt(order, place[0]));
  });
}

Scalars WavefrontGenerator::edgeSubscripts(int column, Value row) {
  int groups = shape.threads / shape.lanes;
  Value group = b.add(b.mul(b.identity(tile::Identity::Cluster), groups),
                      b.quotient(b.threadId(), b.size(shape.lanes)));
  return {b.add(group, b.size(blocks * groups * column)), row};
}

Scalars WavefrontGenerator::entriesAt(const Job &job, Value row) {
  if (!job.usesProfile)
    return {};
  const Wavefront::Profile &table = *wavefront.profile;
  return llvm::map_to_vector(job.problems, [&](const Problem &problem) {
    Value letter = pointAt(b, wavefront, problem.batch, row, {})[table.letter];
    letter = b.select(b.isInRange(letter, table.letters),
                      b.convert(letter, DType::i32, /*isExact=*/true), b.size(table.letters));
    return b.add(profile, profileOffset(b, shape, letter, lane, b.size(0)));
  });
}

/// The last two totals of a checked job are the highest and the lowest value seen.
void WavefrontGenerator::check(ValueRange values, llvm::MutableArrayRef<Value> totals) {
  for (auto [how, seen] : llvm::zip(std::array{Combiner::Max, Combiner::Min}, totals.take_back(2)))
    for (Value value : values)
      seen = PackedArithmetic(b, 2).combine(how, seen, value);
}

/// `carried` is the window, then the places in the profile, whose letters are read a step ahead to
/// hide the wait for them, then the totals.
Scalars WavefrontGenerator::buildStep(const Job &job, RegisterWindow &window, Value step,
                                      Phase phase, ValueRange carried) {
  window.restore(carried);
  SmallVector<std::pair<int, int>> crossing;
  Scalars entering;
  for (int member : llvm::seq<int>(wavefront.cycle.members.size()))
    for (int k : llvm::seq(-wavefront.states[member].left, 0)) {
      crossing.emplace_back(member, k);
      entering.push_back(b.shuffle(ShuffleMode::Up, window.at(member, 0, shape.strip + k), 1));
    }
  Value row = b.sub(step, lane);
  Value firstColumn = b.add(b.mul(job.pass, shape.span), b.mul(lane, shape.strip));
  Value edgeColumn = phase == Phase::Edge ? b.shuffle(ShuffleMode::Xor, firstColumn, 0) : nullptr;
  bool isSteady = phase == Phase::Steady;
  return b.update(isSteady ? nullptr : b.apply(Function::Below, {row, job.rows}), carried, [&] {
    Value nextRow = b.add(row, b.size(1));
    Scalars ahead = entriesAt(job, isSteady ? nextRow : atMostLast(nextRow, wavefront.rows()));
    ValueRange rest = carried.drop_front(window.carried().size());
    Scalars entries(rest.take_front(ahead.size())), totals(rest.drop_front(ahead.size()));
    window.advance();
    Value isFirst = b.equal(lane, b.size(0));
    for (auto [cell, value] : llvm::zip(crossing, entering)) {
      auto [member, k] = cell;
      Value outside = job.arithmetic.zero(dtypeOf(value)), isLater = b.less(b.size(0), job.pass);
      if (!isOnePass)
        outside = b.select(
            isLater,
            b.load(edges[member], edgeSubscripts(-k - 1, row), b.both(isFirst, isLater))[0],
            outside);
      window.at(member, 0, k) = value = b.select(isFirst, outside, value);
    }
    for (int k : llvm::seq(-shape.strip, 0))
      window.derive(k);
    if (job.isChecked)
      check(entering, totals);

    Strip strip(wavefront, shape, job.arithmetic, job.problems, window,
                {row, firstColumn, edgeColumn, entries, isSteady});
    strip.compute();
    for (auto [reader, total] : llvm::zip(wavefront.readers, totals))
      total = strip.accumulate(reader, total);
    for (auto [member, k] : ArrayRef(crossing).take_front(isOnePass ? 0 : crossing.size()))
      b.store(window.at(member, 0, shape.strip + k), edges[member], edgeSubscripts(-k - 1, row),
              b.both(b.equal(lane, b.size(shape.lanes - 1)),
                     b.less(job.pass, b.sub(job.passes, b.size(1)))));
    Scalars next = window.carried();
    next.append(ahead);
    next.append(totals);
    return next;
  });
}

Scalars WavefrontGenerator::buildPass(const Job &job, ValueRange totals) {
  if (job.usesProfile && !isOnePass) {
    b.barrier(Scope::Block);
    fillProfile(job.pass);
  }
  RegisterWindow window(wavefront, job.arithmetic, shape.strip);
  Scalars carried = window.carried();
  if (job.usesProfile)
    carried.append(b.update(b.less(b.size(0), job.rows), Scalars(job.problems.size(), b.size(0)),
                            [&] { return entriesAt(job, b.size(0)); }));
  llvm::append_range(carried, totals);
  auto loop = [&](Value begin, Value end, int stride, ValueRange initial,
                  function_ref<Scalars(Value, ValueRange)> body) {
    Scalars last = b.loop(begin, end, b.size(stride), initial, body);
    LaneBuilder::hoistFrom(&*std::prev(b.getInsertionPoint()));
    return last;
  };
  auto run = [&](Value begin, Value end, Phase phase) {
    int stride = phase == Phase::Steady ? schedule.depth() : 1;
    auto step = [&](Value first, ValueRange before) {
      Scalars now(before);
      for (int n : llvm::seq(stride))
        now = buildStep(job, window, b.add(first, b.size(n)), phase, now);
      return now;
    };
    auto checkedSteps = [&](Value first, ValueRange now) {
      Scalars next = loop(first, b.min(b.add(first, b.size(Wavefront::stepsPerCheck)), end), stride,
                          now, step);
      window.restore(next);
      for (auto [s, state] : llvm::enumerate(wavefront.states))
        if (!state.derivation || state.up > wavefront.states[state.base].up)
          for (int up : llvm::seq(state.up))
            check(llvm::map_to_vector(llvm::seq(shape.strip),
                                      [&, s = s](int k) { return window.at(s, up, k); }),
                  next);
      return next;
    };
    carried = job.isChecked ? loop(begin, end, Wavefront::stepsPerCheck, carried, checkedSteps)
                            : loop(begin, end, stride, carried, step);
  };
  Value begin = b.size(0), end = b.add(job.rows, b.size(shape.lanes - 1));
  bool hasSteadyPhase = job.arithmetic.count == shape.perGroup && schedule.depth();
  if (wavefront.edgeRows || hasSteadyPhase) {
    begin = b.min(end, b.size(shape.lanes - 1 + wavefront.edgeRows));
    run(b.size(0), begin, wavefront.edgeRows ? Phase::Edge : Phase::Ramp);
  }
  if (hasSteadyPhase) {
    Value fewest =
        acrossWarp(Combiner::Min, b.min(job.problems.front().rows, job.problems.back().rows));
    Value steps = b.max(b.sub(fewest, b.add(begin, b.size(1))), b.size(0));
    Value last = b.add(begin, b.mul(b.quotient(steps, b.size(schedule.depth())), schedule.depth()));
    run(std::exchange(begin, last), last, Phase::Steady);
  }
  run(begin, end, Phase::Ramp);
  if (!isOnePass)
    b.barrier(Scope::Warp);
  return Scalars(ArrayRef(carried).take_back(totals.size()));
}

void WavefrontGenerator::writeResults(const Job &job, ValueRange totals) {
  for (auto [reader, own] : llvm::zip(wavefront.readers, totals)) {
    Value total = own;
    for (int distance = 1; distance < shape.lanes; distance *= 2)
      total = job.arithmetic.combine(reader.combiner, total,
                                     b.shuffle(ShuffleMode::Xor, total, distance));
    for (auto [which, problem] : llvm::enumerate(job.problems)) {
      Value result = total;
      if (job.arithmetic.isPacked()) {
        result = job.arithmetic.half(job.arithmetic.flip(total), which);
        Value none = b.convert(b.neutral(reader.combiner, DType::i16), DType::i32);
        result = b.select(b.equal(result, none), b.neutral(reader.combiner, DType::i32), result);
      }
      PointEmitter point = pointAt(b, wavefront, problem.batch, {}, {});
      b.store(result, WriteOp(reader.write).getTensor(),
              point[ValueRange(WriteOp(reader.write).getSubscripts())],
              b.both(problem.isValid, b.equal(lane, b.size(0))));
    }
  }
}

/// Gives whether any lane of the warp has failed its check; null if there was none.
Value WavefrontGenerator::solve(ValueRange numbers) {
  Job job{llvm::map_to_vector(numbers, [&](Value number) { return problemAt(number); }),
          PackedArithmetic(b, numbers.size())};
  job.isChecked = job.arithmetic.isPacked() && wavefront.limit;
  // A warp that works again does so alone, and cannot have the block fill a table for it.
  job.usesProfile = profile && (isOnePass || job.arithmetic.count == shape.perGroup);
  job.rows = acrossWarp(Combiner::Max, b.max(job.problems.front().rows, job.problems.back().rows));
  job.passes = b.size(isOnePass ? 1 : ceilDiv(wavefront.columns(), shape.span));
  if (int d = wavefront.columnDimension; !isOnePass && !job.usesProfile) {
    Value columns = acrossWarp(
        Combiner::Max, b.max(lengthOf(job.problems.front(), d), lengthOf(job.problems.back(), d)));
    job.passes = b.quotient(b.add(columns, b.size(shape.span - 1)), b.size(shape.span));
  }

  Scalars totals = llvm::map_to_vector(wavefront.readers, [&](const Wavefront::Reader &reader) {
    return job.arithmetic.neutral(reader.combiner, dtypeOf(reader.term));
  });
  if (job.isChecked)
    totals.append({job.arithmetic.splat(b.size(*wavefront.limit)),
                   job.arithmetic.splat(b.size(-*wavefront.limit))});
  Scalars last = b.loop(b.size(0), job.passes, b.size(1), totals, [&](Value pass, ValueRange now) {
    job.pass = isOnePass ? b.size(0) : pass;
    return buildPass(job, now);
  });
  writeResults(job, last);
  if (!job.isChecked)
    return nullptr;
  Value moved = b.size(0);
  for (auto [seen, allowed] : llvm::zip(ArrayRef(last).take_back(2), ArrayRef(totals).take_back(2)))
    moved = b.apply(Function::Or, {moved, b.apply(Function::Xor, {seen, allowed})});
  for (int distance = 1; distance < tile::lanesPerWarp; distance *= 2)
    moved = b.apply(Function::Or, {moved, b.shuffle(ShuffleMode::Xor, moved, distance)});
  return b.apply(Function::NotEqual, {moved, b.size(0)});
}

/// Rounds go through the sorted problems back and forth, so that all warps get the same work.
void WavefrontGenerator::buildRound(Value first, Value round) {
  int groups = shape.threads / shape.lanes;
  Value group = b.quotient(b.threadId(), b.size(shape.lanes));
  group = b.select(b.equal(b.remainder(round, b.size(2)), b.size(0)), group,
                   b.sub(b.size(groups - 1), group));
  auto numberOf = [&](Value which) {
    Value n = b.add(b.mul(b.add(b.mul(round, groups), group), shape.perGroup), which);
    return b.add(first, sorts ? b.loadShared(b.add(order, b.mul(n, 4)), DType::i32)[0] : n);
  };
  Scalars numbers = llvm::map_to_vector(llvm::seq(shape.perGroup),
                                        [&](int which) { return numberOf(b.size(which)); });
  if (Value hasFailed = solve(numbers))
    b.forEach(b.size(0), b.select(hasFailed, b.size(2), b.size(0)), b.size(1),
              [&](Value which) { solve(numberOf(which)); });
}

void WavefrontGenerator::run() {
  lane = b.remainder(b.threadId(), b.size(shape.lanes));
  if (wavefront.profile)
    profile = b.allocateShared(shape.profileBytes(wavefront));
  if (sorts) {
    lengths = b.allocateShared(sizeof(int32_t) * shape.perBlock);
    order = b.allocateShared(sizeof(int32_t) * shape.perBlock);
  }
  if (!isOnePass)
    declareEdges();
  else if (profile)
    fillProfile(b.size(0));
  auto buildShare = [&](Value share) {
    Value first = b.mul(share, shape.perBlock);
    if (sorts)
      sortByLength(first);
    b.forEach(b.size(0), b.size(schedule.group), b.size(1),
              [&](Value round) { buildRound(first, round); });
  };
  Value block = b.identity(tile::Identity::Cluster);
  if (isOnePass)
    buildShare(block);
  else
    b.forEach(block, b.size(ceilDiv(problemCount, shape.perBlock)),
              b.identity(tile::Identity::Clusters), buildShare);
  b.finish();
}

void generate(const WavefrontMapping &mapping, const Schedule &schedule, Context &context,
              StringRef name) {
  WavefrontGenerator(mapping.wavefront, schedule, context, name).run();
}

} // namespace heddle::compiler
