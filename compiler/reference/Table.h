#pragma once

#include "compiler/reference/Steps.h"

#include <array>

namespace heddle::reference {

/// The most indices that a table has.
constexpr std::size_t maxKeys = 16;
using Point = std::array<std::int64_t, maxKeys>;

/// Where a value lies among a frame's cells.
struct Register {
  std::int32_t offset = 0;
  bool varies = false;
};

struct Instruction {
  const Step *step;
  Register result;
  std::vector<Register> operands;
  /// For an index: which key it is, or else for how many lanes it keeps a value, and how many it
  /// has.
  std::optional<std::size_t> key;
  std::int64_t period = 1, extent = 1;
};

/// A table made ready to run. Each instruction works on many lanes, to spread the cost of
/// interpreting it. An equation's lanes are a *page*, a short run along one dimension. A
/// reduction's page is one point, and its lanes are its terms.
class Table {
public:
  Table(const Steps &steps, const TableBody &body);

  /// The page that holds a point, and the point's lane in it.
  std::pair<std::int64_t, int> locate(const Point &point) const {
    std::int64_t page = 0;
    for (std::size_t d = 0; d < shape.size(); ++d)
      page += (d == pageDimension ? point[d] >> pageBits : point[d]) * pageStrides[d];
    return {page, pageBits == 0 ? 0 : int(point[pageDimension] & ((1 << pageBits) - 1))};
  }
  Point startOf(std::int64_t page) const;
  int lengthOfPageAt(const Point &start) const;

  const TableBody *body;
  runtime::Shape shape;
  std::int64_t pageCount = 1, termCount = 1;
  std::size_t pageDimension = maxKeys;

  std::vector<Instruction> code;
  /// The code of a `where` comes first, and ends here.
  std::size_t whereEnd = 0;
  Register value, where, left, right;
  int lanes = 1;
  std::size_t cellCount = 0;

private:
  void choosePages(const Steps &steps);
  void compile(const Steps &steps);
  Instruction instructionFor(const Step &step, const Steps &steps) const;

  int pageBits = 0;
  runtime::Shape pageStrides;
};

} // namespace heddle::reference
