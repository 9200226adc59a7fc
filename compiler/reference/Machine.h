#pragma once

#include "compiler/reference/Table.h"
#include "compiler/reference/TensorReader.h"

#include <functional>
#include <unordered_map>

namespace heddle::reference {

/// Runs tables on demand. A frame that needs a page which nobody has computed waits, in the middle
/// of its instruction, under a frame for that page. The stack of frames is ours and not the
/// processor's, so a recurrence may be as deep as memory allows, and needs no order of its own.
class Machine {
public:
  /// `inputs` and `shapes` have an entry for each tensor.
  Machine(Steps steps, std::vector<std::optional<TensorReader>> inputs,
          std::vector<runtime::Shape> shapes, std::function<bool()> shouldStop);

  const Table &tableOf(frontend::TensorId tensor) const { return tables[tensor]; }

  /// Fills `results` with points of one page, from `start` on.
  void evaluate(frontend::TensorId tensor, const Point &start, std::span<Cell> results);

  /// From now on these tables are read from memory, and all others computed anew.
  void assume(std::map<std::int32_t, TensorReader> known);

  std::int64_t work() const { return workDone; }

private:
  struct PageName {
    std::int32_t table;
    std::int64_t page;
  };

  struct Frame {
    const Table *table = nullptr;
    Point start{};
    int lanes = 0;
    /// Where it waits.
    std::size_t instruction = 0;
    int lane = 0;
    std::int64_t termsDone = 0;
    std::optional<Accumulator> accumulator;
    std::vector<Cell> cells;

    Lanes operator[](Register place) const { return {&cells[place.offset], place.varies}; }
    Cell result(int at) const {
      return accumulator ? accumulator->result() : (*this)[table->value][at];
    }
  };

  struct Task {
    PageName name;
    /// Null before it starts, and deep in the stack, where starting again is cheaper than waiting.
    std::unique_ptr<Frame> frame;
  };

  struct Memory {
    std::unordered_map<std::int64_t, std::vector<Cell>> pages;
    std::size_t bytes = 0;
  };

  /// A row that is being ranked: its terms and its conditions so far, and in the end its ranks.
  struct Row {
    std::array<std::vector<Cell>, 2> gathered;
    std::vector<Cell> ranks;
  };

  std::unique_ptr<Frame> newFrame(const Table &table, const Point &start, int lanes);
  bool computePage(PageName name);
  void remember(PageName name, const Frame &frame);
  void forget(Memory &memory);

  /// These return the page to wait for, if any.
  std::optional<PageName> advance(Frame &frame);
  std::optional<PageName> runUntil(Frame &frame, std::size_t end);
  std::optional<PageName> lookUp(std::int32_t table, Frame &frame,
                                 std::span<const Lanes> subscripts, std::span<Cell> results);
  std::optional<PageName> rank(const Step &step, std::span<const Lanes> subscripts,
                               std::span<Cell> results);
  std::optional<PageName> gather(std::int32_t table, Point start, std::vector<Cell> &row);
  void countWork(std::int64_t amount);

  Steps steps;
  std::vector<std::optional<TensorReader>> inputs;
  std::map<std::int32_t, TensorReader> assumed;
  std::vector<runtime::Shape> shapes;
  std::function<bool()> shouldStop;
  std::vector<Table> tables;
  std::vector<Memory> memories;
  std::map<std::pair<std::int32_t, Point>, Row> rows;
  std::size_t cellsRanked = 0;
  std::vector<std::unique_ptr<Frame>> spareFrames;
  std::size_t bytesRemembered = 0;
  std::int64_t workDone = 0, nextPoll = 0;
};

} // namespace heddle::reference
