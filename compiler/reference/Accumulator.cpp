/// The textbook bound on a sum of n terms, n roundings of the sum of their magnitudes, would hide a
/// dropped tile, and after two layers would hide anything. So a sum's bound has three parts:
///
///  - A few roundings of the magnitudes, and one of the largest partial sum for each step, since
///    tensor cores truncate and their errors do not cancel. Other sums are allowed that for a short
///    run of steps, and beyond it what adding in order really loses.
///  - The terms' own bounds, added up. In a dot product they meet factors of either sign, so there
///    they add as squares, together with what a shared cause (one scale, one offset) would give.
///  - For FP8, the bits that tensor cores drop below the largest value in sight.

#include "compiler/reference/Accumulator.h"

#include <algorithm>

namespace heddle::reference {
namespace {

using frontend::Function;
using frontend::Reducer;

bool isSum(Reducer reducer) { return reducer == Reducer::Sum || reducer == Reducer::Mean; }
bool isSearch(Reducer reducer) { return reducer == Reducer::ArgMax || reducer == Reducer::ArgMin; }

Cell identityOf(const Reduction &reduction) {
  double value = reduction.reducer == Reducer::Prod  ? 1
                 : reduction.reducer == Reducer::Max ? -HUGE_VAL
                 : reduction.reducer == Reducer::Min ? HUGE_VAL
                                                     : 0;
  return cellOf(convert(value, reduction.type));
}

} // namespace

Accumulator::Accumulator(const Reduction &reduction)
    : reduction(&reduction), state(identityOf(reduction)) {}

void Accumulator::add(const Terms &terms, std::int64_t first) {
  Reducer reducer = reduction->reducer;
  bool isReal = isFloat(reduction->type);
  bool mayDoubt = terms.where.stride != 0 || terms.where[0].bound > 0;
  for (int lane = 0; mayDoubt && lane < terms.count; ++lane) {
    const Cell &term = terms.values[lane];
    if (terms.where[lane].bound > 0)
      doubt += reducer != Reducer::Sum
                   ? unbounded
                   : std::abs(isReal ? term.real : double(term.integer)) + term.bound;
  }
  if (isSearch(reducer))
    return addToSearch(terms, first);
  if (isSum(reducer))
    return isReal ? addReals(terms) : addIntegers(terms);

  Function function = reducer == Reducer::Prod  ? Function::Mul
                      : reducer == Reducer::Max ? Function::Max
                                                : Function::Min;
  for (int lane = 0; lane < terms.count; ++lane)
    if (terms.where[lane].integer != 0)
      state = combine(function, reduction->type, state, terms.values[lane]);
}

void Accumulator::addIntegers(const Terms &terms) {
  auto sum = static_cast<std::uint64_t>(state.integer);
  for (int lane = 0; lane < terms.count; ++lane)
    if (terms.where[lane].integer != 0) {
      sum += static_cast<std::uint64_t>(terms.values[lane].integer);
      state.bound += terms.values[lane].bound;
    }
  state.integer = reduction->type == DType::i32 ? static_cast<std::int32_t>(sum)
                                                : static_cast<std::int64_t>(sum);
}

void Accumulator::addReals(const Terms &terms) {
  double start = state.real, sum = start, size = magnitudes, largest = largestPartial;
  std::int64_t passed = 0;
  for (int lane = 0; lane < terms.count; ++lane) {
    const Cell &term = terms.values[lane];
    if (terms.where[lane].integer == 0)
      continue;
    // A product may skip a term that has a zero, as sparse tensor cores do.
    if (!std::isfinite(term.real) && reduction->isProduct &&
        (terms.left[lane].real == 0 || terms.right[lane].real == 0)) [[unlikely]]
      doubt = unbounded;
    ++passed;
    sum += term.real;
    inOrder += static_cast<float>(term.real);
    size += std::abs(term.real);
    largest = std::max(largest, std::abs(sum));
    if (term.bound == 0)
      continue;
    bounds += term.bound;
    squaredBounds += term.bound * term.bound;
    commonScale += std::copysign(term.bound, term.real);
    if (reduction->isProduct) {
      commonLeft += terms.left[lane].bound * terms.right[lane].real;
      commonRight += terms.right[lane].bound * terms.left[lane].real;
    }
  }
  count += passed;
  state.real = sum;
  magnitudes = size;
  largestPartial = largest;
  if (reduction->isFp8)
    addFp8Error(terms, start);
}

/// Each term is cut towards 0 at a fraction of the partial sum, and so is that, every 32 terms.
void Accumulator::addFp8Error(const Terms &terms, double start) {
  constexpr double keptFraction = 0x1p-13, termsInStep = 32, termsInPromotion = 128;
  double sum = start, low = start, high = start, signs = 0;
  for (int lane = 0; lane < terms.count; ++lane)
    if (double term = terms.values[lane].real; terms.where[lane].integer != 0 && term != 0) {
      sum += term;
      low = std::min(low, sum);
      high = std::max(high, sum);
      signs += std::copysign(1, term);
    }
  double reach = high - low + (reduction->fastAccum ? largestPartial : 0);
  double oneWay = std::min(std::abs(signs), reduction->fastAccum ? HUGE_VAL : termsInPromotion);
  fp8Error +=
      keptFraction * reach * (oneWay + 2 * std::sqrt(terms.count) + terms.count / termsInStep);
}

void Accumulator::addToSearch(const Terms &terms, std::int64_t first) {
  bool isReal = isFloat(reduction->type), wantsLeast = reduction->reducer == Reducer::ArgMin;
  auto meritOf = [&](const Cell &cell) {
    return (isReal ? cell.real : double(cell.integer)) * (wantsLeast ? -1 : 1);
  };
  auto beats = [&](const Cell &a, const Cell &b) {
    if (!isReal)
      return wantsLeast ? a.integer < b.integer : a.integer > b.integer;
    return !std::isnan(b.real) && (std::isnan(a.real) || meritOf(a) > meritOf(b));
  };
  for (int lane = 0; lane < terms.count; ++lane) {
    if (terms.where[lane].integer == 0)
      continue;
    Cell term = terms.values[lane];
    if (term.bound == unbounded)
      doubt = unbounded;
    bool isFirst = position < 0;
    if (isFirst || beats(term, state)) {
      std::swap(term, state);
      position = first + lane;
    }
    double &rival = term.bound > 0 ? doubtfulRival : exactRival;
    if (!isFirst)
      rival = std::fmax(rival, meritOf(term) + term.bound);
  }
}

Cell Accumulator::realSum() const {
  // Kernels break longer sums into a tree, whose errors grow like a random walk's.
  constexpr double longestRun = 1 << 15, longestRunOfThread = 1 << 10;
  Precision precision(reduction->type);
  auto n = static_cast<double>(count);
  double rounding = precision.unit * largestPartial, drift = std::min(n, longestRun) * rounding;
  if (!reduction->mayTruncate && precision.isSingle)
    drift = std::fmin(drift, longestRunOfThread * rounding + 2 * std::abs(inOrder - state.real));
  double own = precision.unit * (4 + std::min(std::sqrt(n), 32.0) / 2) * magnitudes + drift +
               4 * std::sqrt(n) * rounding;
  double common = std::max({std::abs(commonScale), std::abs(commonLeft), std::abs(commonRight)});
  double inherited = reduction->isProduct
                         ? std::fmin(bounds, std::hypot(2 * std::sqrt(squaredBounds), common))
                         : bounds;
  bool mayOverflow = std::isfinite(magnitudes) && magnitudes > precision.largest;
  if (bounds == unbounded || mayOverflow)
    return realCell(precision.round(state.real), unbounded);
  return precision.settle(state.real,
                          own + inherited + fp8Error + (magnitudes > 0 ? n * precision.tiny : 0));
}

Cell Accumulator::result() const {
  Reducer reducer = reduction->reducer;
  bool isReal = isFloat(reduction->type);
  Cell cell = isSum(reducer) && isReal ? realSum() : state;
  if (reducer == Reducer::Mean)
    cell = combine(Function::Div, reduction->type, cell, realCell(double(count)));
  if (isSearch(reducer)) {
    double best = isReal ? state.real : double(state.integer);
    double least = (reducer == Reducer::ArgMin ? -best : best) - state.bound;
    bool isClose = std::isfinite(least) &&
                   (doubtfulRival >= least || (state.bound > 0 && exactRival >= least));
    cell = integerCell(position, isClose ? unbounded : 0);
  }
  cell.bound = std::isnan(doubt) ? unbounded : cell.bound + doubt;
  return cell;
}

} // namespace heddle::reference
