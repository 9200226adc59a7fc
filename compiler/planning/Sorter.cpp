// One block sorts a short row. A long one is sorted a digit at a time, the lowest first: a scatter
// counts the digits of each chunk, scans turn the counts into offsets, and a block orders each
// chunk by the digit, so that it writes in runs.

#include "compiler/planning/Sorter.h"

#include "compiler/equations/Inlining.h"
#include "compiler/mapping/Sort.h"

namespace heddle::compiler {

using namespace expr;
using Term = EquationBuilder::Term;

SmallVector<Builder::IndexSpec> Sorter::rowsAnd(ArrayRef<Builder::IndexSpec> more) const {
  SmallVector<Builder::IndexSpec> all(rows);
  llvm::append_range(all, more);
  return all;
}

void Sorter::write(Value value, Value tensor, ValueRange row, Value position) {
  SmallVector<Value> subscripts(row);
  subscripts.push_back(position);
  WriteOp::create(b, value, tensor, subscripts);
}

void Sorter::launch(ArrayRef<Builder::IndexSpec> more,
                    function_ref<void(ValueRange, ValueRange)> body) {
  EquationOp made = b.start(rowsAnd(more), [&] { return SortOp::create(b); });
  body(made.getIndices().take_front(rows.size()), made.getIndices().drop_front(rows.size()));
  simplify(made);
  inlineElementwise(made->getParentOp());
  b.setInsertionPointAfter(made->getParentOp());
}

Value Sorter::digitOf(Value key, int shift, int bits) {
  return b.apply(Function::And,
                 {b.apply(Function::ShiftRight, {key, b.size(shift)}), b.size((1 << bits) - 1)});
}

int Sorter::bitsOfPositions(const plan::Expr &length, int unit) {
  int bits = unit;
  while (bits < 31 && !facts.holds(atMost(length, int64_t(1) << bits)))
    bits += unit;
  return std::min(bits, 31);
}

bool Sorter::fitsBlock(const Keys &keys) {
  return facts.holds(atMost(keys.length, SortMapping::longestRow));
}

void Sorter::sortInBlock(const plan::Expr &length, int bits, KeyAt keyAt, Move move) {
  launch({{"place", length}}, [&](ValueRange row, ValueRange own) {
    auto order = OrderOp::create(b, keyAt(row, own[0]), own[0], bits, 0);
    move(row, own[0], order.getFrom(), order.getSorted());
  });
}

void Sorter::sortByDigit(const plan::Expr &length, int shift, int bits, KeyAt keyAt, Move move) {
  constexpr int chunk = 4096;
  Builder::IndexSpec chunks{"chunk", ceilDiv(length, chunk)}, digits{"digit", 1 << bits};
  auto positionOf = [&](Value number, Value within) { return b.add(b.mul(number, chunk), within); };
  Value counts = b.define("counts", rowsAnd({chunks, digits}), [&](ValueRange at) {
    return b.reduce(Combiner::Sum, chunk, [&](Value j) {
      Value position = positionOf(at[rows.size()], j);
      Value digit = digitOf(keyAt(at.drop_back(2), position), shift, bits);
      return Term{b.size(1), b.both(b.is(digit, at.back()), b.isInRange(position, length))};
    });
  });
  Value before = b.define("before", rowsAnd({chunks, digits}), [&](ValueRange at) {
    return b.reduce(Combiner::Sum, chunks.extent, [&](Value j) {
      return Term{b.read(counts, at.drop_back(2), {j, at.back()}), b.less(j, at[rows.size()])};
    });
  });
  Value totals = b.define("totals", rowsAnd(digits), [&](ValueRange at) {
    return b.reduce(Combiner::Sum, chunks.extent,
                    [&](Value j) { return Term{b.read(counts, at.drop_back(), {j, at.back()})}; });
  });
  Value starts = b.define("starts", rowsAnd(digits), [&](ValueRange at) {
    return b.reduce(Combiner::Sum, digits.extent, [&](Value j) {
      return Term{b.read(totals, at.drop_back(), j), b.less(j, at.back())};
    });
  });
  launch({chunks, {"place", chunk}}, [&](ValueRange row, ValueRange own) {
    // What fills the last chunk has the highest digit, so it stays at the end.
    Value position = positionOf(own[0], own[1]), isReal = b.isInRange(position, length);
    auto order =
        OrderOp::create(b, b.select(isReal, keyAt(row, position), b.size(-1)), own[1], bits, shift);
    Value digit = digitOf(order.getSorted(), shift, bits);
    Value first = b.add(b.read(starts, row, digit), b.read(before, row, {own[0], digit}));
    move(row, b.select(isReal, b.add(first, order.getAmong()), b.size(-1)),
         b.select(isReal, positionOf(own[0], order.getFrom()), b.size(-1)), order.getSorted());
  });
}

void Sorter::sort(const Keys &keys, Finish finish) {
  bool isShort = fitsBlock(keys);
  auto indices = rowsAnd({{"place", keys.length}});
  // What the passes so far have left at each place.
  Value origins, words;
  auto originAt = [&](ValueRange row, Value place) {
    return origins ? b.select(b.less(place, b.size(0)), place, b.read(origins, row, place)) : place;
  };
  for (int word : llvm::reverse(llvm::seq<int>(keys.bits.size())))
    for (int shift = 0, left = keys.bits[word]; left > 0;) {
      int bits = isShort ? left : std::min(left, SortMapping::digitBits);
      left -= bits;
      Value nextOrigins = word > 0 || left > 0 ? b.declare("origins", indices) : nullptr;
      Value nextWords = left > 0 ? b.declare("keys", indices) : nullptr;
      auto keyAt = [&](ValueRange row, Value place) {
        return words ? b.read(words, row, place) : keys.at(row, originAt(row, place), word);
      };
      auto move = [&](ValueRange row, Value place, Value from, Value key) {
        if (nextWords)
          write(key, nextWords, row, place);
        if (nextOrigins)
          write(originAt(row, from), nextOrigins, row, place);
        else
          finish(row, place, originAt(row, from), key);
      };
      if (isShort)
        sortInBlock(keys.length, bits, keyAt, move);
      else
        sortByDigit(keys.length, shift, bits, keyAt, move);
      origins = nextOrigins, words = nextWords, shift += bits;
    }
}

bool Sorter::areFew(const Keys &keys, const plan::Expr &count) const {
  constexpr double leastSaving = 32, shortestRow = 2048;
  return keys.bits.size() == 1 &&
         facts.estimate(keys.length) >= std::max(leastSaving * facts.estimate(count), shortestRow);
}

/// Cut into groups, a row has its first `count` elements within the `count` groups whose own first
/// elements come first. So two sorts of about `sqrt(length * count)` keys are enough.
void Sorter::sortFirst(const Keys &keys, const plan::Expr &count, Finish finish) {
  constexpr double longestGroup = 1 << 12;
  double ratio = facts.estimate(keys.length) / std::max(facts.estimate(count), 1.0);
  int group = llvm::PowerOf2Ceil(std::min(std::sqrt(ratio), longestGroup));
  Builder::IndexSpec groups{"group", ceilDiv(keys.length, group)},
      kept{"kept", min(count, groups.extent)};
  auto keyAt = [&](ValueRange row, Value position) {
    return b.select(b.isInRange(position, keys.length), keys.at(row, position, 0), b.size(-1));
  };
  auto flipSign = [&](Value key) {
    return b.apply(Function::Xor, {key, b.size(std::numeric_limits<int32_t>::min())});
  };
  Value least = b.define("least", rowsAnd(groups), [&](ValueRange at) {
    return b.reduce(Combiner::Min, group, [&](Value j) {
      return Term{flipSign(keyAt(at.drop_back(), b.add(b.mul(at.back(), group), j)))};
    });
  });
  Value best = b.declare("best", rowsAnd(kept)), chosen = b.declare("chosen", rowsAnd(kept));
  sort({groups.extent, keys.bits,
        [&](ValueRange row, Value j, int) { return flipSign(b.read(least, row, j)); }},
       [&](ValueRange row, Value place, Value origin, Value) { write(origin, best, row, place); });
  // Equals go by position, so the groups must be in their own order again.
  sort({kept.extent,
        {bitsOfPositions(groups.extent, SortMapping::digitBits)},
        [&](ValueRange row, Value j, int) { return b.read(best, row, j); }},
       [&](ValueRange row, Value place, Value origin, Value) {
         write(b.read(best, row, origin), chosen, row, place);
       });
  auto positionOf = [&](ValueRange row, Value candidate) {
    Value number = b.read(chosen, row, b.quotient(candidate, b.size(group)));
    return b.add(b.mul(number, group), b.remainder(candidate, b.size(group)));
  };
  sort({kept.extent * group, keys.bits,
        [&](ValueRange row, Value j, int) { return keyAt(row, positionOf(row, j)); }},
       [&](ValueRange row, Value place, Value origin, Value key) {
         finish(row, place, positionOf(row, b.max(origin, b.size(0))), key);
       });
}

/// Finds the element's key a digit at a time, the highest first, from a count of the digits of
/// those that agree so far. Its position is the last word of that key.
Value Sorter::select(const Keys &keys, function_ref<Value(ValueRange)> place) {
  constexpr int digitBits = 11;
  struct Digit {
    int word, shift, bits;
    Value chosen;
  };
  int positionWord = keys.bits.size();
  auto digitAt = [&](const Digit &digit, ValueRange row, Value j) {
    return digitOf(digit.word == positionWord ? j : keys.at(row, j, digit.word), digit.shift,
                   digit.bits);
  };
  SmallVector<Digit> found;
  // How many of those that agree so far come before the element.
  Value left = b.define("left", rows, place);
  for (int word = 0; word <= positionWord; ++word)
    for (int rest = word == positionWord ? bitsOfPositions(keys.length, digitBits)
                                         : keys.bits[word];
         rest > 0; rest = found.back().shift) {
      Digit digit{word, std::max(rest - digitBits, 0), std::min(rest, digitBits)};
      Builder::IndexSpec values{"digit", 1 << digit.bits};
      Value counts = b.define("counts", rowsAnd(values), [&](ValueRange at) {
        return b.reduce(Combiner::Sum, keys.length, [&](Value j) {
          Value agrees;
          for (const Digit &known : found)
            agrees = b.both(agrees, b.is(digitAt(known, at.drop_back(), j),
                                         b.read(known.chosen, at.drop_back())));
          Value own = digitAt(digit, at.drop_back(), j);
          return Term{b.size(1), b.is(agrees ? b.select(agrees, own, b.size(-1)) : own, at.back())};
        });
      });
      Value upTo = b.define("through", rowsAnd(values), [&](ValueRange at) {
        return b.reduce(Combiner::Sum, values.extent, [&](Value j) {
          return Term{b.read(counts, at.drop_back(), j), b.atMost(j, at.back())};
        });
      });
      digit.chosen = b.define("digit", rows, [&](ValueRange row) {
        return b.reduce(Combiner::Sum, values.extent, [&](Value j) {
          return Term{b.oneIf(b.atMost(b.read(upTo, row, j), b.read(left, row)))};
        });
      });
      left = b.define("left", rows, [&](ValueRange row) {
        return b.sub(b.read(left, row),
                     b.read(upTo, row, b.sub(b.read(digit.chosen, row), b.size(1))));
      });
      found.push_back(digit);
    }
  return b.define("position", rows, [&](ValueRange row) {
    Value position = b.size(0);
    for (const Digit &digit : found)
      if (digit.word == positionWord)
        position = b.add(position, b.mul(b.read(digit.chosen, row), 1 << digit.shift));
    return position;
  });
}

} // namespace heddle::compiler
