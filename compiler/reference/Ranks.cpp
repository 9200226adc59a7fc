#include "compiler/reference/Ranks.h"

#include <algorithm>

namespace heddle::reference {
namespace {

/// Ranges of values, which can be asked how many of them meet another.
class Intervals {
public:
  void add(std::pair<double, double> range) {
    lows.push_back(range.first);
    highs.push_back(range.second);
  }
  void sort() {
    std::ranges::sort(lows);
    std::ranges::sort(highs);
  }
  double meeting(std::pair<double, double> range) const {
    return double((std::ranges::upper_bound(lows, range.second) - lows.begin()) -
                  (std::ranges::lower_bound(highs, range.first) - highs.begin()));
  }

private:
  std::vector<double> lows, highs;
};

std::pair<double, double> rangeOf(const Cell &cell, DType type) {
  if (cell.bound == unbounded)
    return {-HUGE_VAL, HUGE_VAL};
  double value = !isFloat(type)          ? double(cell.integer)
                 : std::isnan(cell.real) ? HUGE_VAL
                                         : cell.real;
  return {value - cell.bound, value + cell.bound};
}

} // namespace

std::vector<Cell> rankRow(std::span<const Cell> terms, std::span<const Cell> where, DType type) {
  std::vector<Cell> ranks(terms.size(), integerCell(std::ssize(terms)));
  std::vector<std::int32_t> order;
  Intervals exact, doubtful;
  double mayTakePart = 0;
  for (std::int32_t j = 0; j < std::ssize(terms); ++j) {
    if (where[j].bound > 0) {
      ++mayTakePart;
      ranks[j].bound = unbounded;
    }
    if (where[j].integer != 0) {
      order.push_back(j);
      (terms[j].bound > 0 ? doubtful : exact).add(rangeOf(terms[j], type));
    }
  }
  exact.sort();
  doubtful.sort();
  std::ranges::stable_sort(order, [&](std::int32_t i, std::int32_t j) {
    const Cell &a = terms[i], &b = terms[j];
    if (!isFloat(type))
      return a.integer > b.integer;
    return !std::isnan(b.real) && (std::isnan(a.real) || a.real > b.real);
  });
  for (std::int64_t place = 0; std::int32_t j : order) {
    auto range = rangeOf(terms[j], type);
    double rivals = doubtful.meeting(range) + (terms[j].bound > 0 ? exact.meeting(range) - 1 : 0);
    ranks[j] = integerCell(place++, ranks[j].bound + mayTakePart + rivals);
  }
  return ranks;
}

} // namespace heddle::reference
