#include "compiler/reference/Machine.h"

#include "compiler/reference/Evaluator.h"
#include "compiler/reference/Ranks.h"
#include "runtime/plan/Message.h"

#include <unistd.h>

namespace heddle::reference {
namespace {

/// Outside recurrences a page can be computed again, so a table that outgrows this starts afresh.
constexpr std::size_t reductionBytes = std::size_t{1} << 26, temporaryBytes = std::size_t{1} << 30;
/// What a page costs beside its cells.
constexpr std::size_t pageOverhead = 80;
constexpr std::size_t mostWaitingFrames = 4096;

/// In units of one operation on one lane.
constexpr std::int64_t instructionWork = 8, frameWork = 64, workBetweenPolls = 1 << 18;

std::size_t memoryLimit() {
  static const auto quarter = std::size_t(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) / 4;
  return quarter;
}

void fillIndex(const Instruction &instruction, const Point &start, std::int64_t firstTerm,
               std::span<Cell> results) {
  if (instruction.key) {
    std::int64_t value = start[*instruction.key];
    for (Cell &result : results)
      result = integerCell(value++);
    return;
  }
  std::int64_t period = instruction.period, extent = instruction.extent;
  std::int64_t value = firstTerm / period % extent, left = period - firstTerm % period;
  for (Cell &result : results) {
    result = integerCell(value);
    if (--left == 0) {
      left = period;
      value = value + 1 == extent ? 0 : value + 1;
    }
  }
}

bool passesNone(Lanes where, int count) {
  for (int lane = 0; lane < count; ++lane)
    if (where[lane].integer != 0 || where[lane].bound > 0)
      return false;
  return true;
}

} // namespace

Machine::Machine(Steps flattened, std::vector<std::optional<TensorReader>> inputs,
                 std::vector<runtime::Shape> shapes, std::function<bool()> shouldStop)
    : steps(std::move(flattened)), inputs(std::move(inputs)), shapes(std::move(shapes)),
      shouldStop(std::move(shouldStop)), memories(steps.tables.size()) {
  for (const TableBody &body : steps.tables)
    tables.emplace_back(steps, body);
}

void Machine::assume(std::map<std::int32_t, TensorReader> known) {
  assumed = std::move(known);
  rows.clear();
  for (Memory &memory : memories)
    forget(memory);
}

void Machine::evaluate(frontend::TensorId tensor, const Point &start, std::span<Cell> results) {
  const Table &table = tables[tensor];
  auto obtain = [&](PageName name) {
    if (computePage(name))
      return;
    // What earlier points left behind may be all that stands in the way.
    for (Memory &memory : memories)
      forget(memory);
    if (!computePage(name))
      fail("the reference evaluator needs more than ", memoryLimit() >> 20,
           " MiB for one point; try smaller sizes");
  };

  if (!table.body->sweeps.empty()) {
    auto [page, lane] = table.locate(start);
    if (!memories[tensor].pages.contains(page))
      obtain({tensor, page});
    std::copy_n(memories[tensor].pages[page].begin() + lane, results.size(), results.begin());
    return;
  }
  std::unique_ptr<Frame> frame = newFrame(table, start, int(results.size()));
  while (std::optional<PageName> missing = advance(*frame))
    obtain(*missing);
  for (int lane = 0; lane < frame->lanes; ++lane)
    results[lane] = frame->result(lane);
  spareFrames.push_back(std::move(frame));
}

std::unique_ptr<Machine::Frame> Machine::newFrame(const Table &table, const Point &start,
                                                  int lanes) {
  countWork(frameWork);
  if (spareFrames.empty())
    spareFrames.push_back(std::make_unique<Frame>());
  std::unique_ptr<Frame> frame = std::move(spareFrames.back());
  spareFrames.pop_back();
  *frame = {.table = &table, .start = start, .lanes = lanes, .cells = std::move(frame->cells)};
  if (frame->cells.size() < table.cellCount)
    frame->cells.resize(table.cellCount);
  if (table.body->reduction)
    frame->accumulator.emplace(*table.body->reduction);
  return frame;
}

/// Returns false if memory runs out.
bool Machine::computePage(PageName name) {
  std::vector<Task> tasks;
  tasks.push_back({name});
  while (!tasks.empty()) {
    if (bytesRemembered + tasks.capacity() * sizeof(Task) > memoryLimit())
      return false;
    Task &task = tasks.back();
    if (!task.frame) {
      const Table &table = tables[task.name.table];
      Point start = table.startOf(task.name.page);
      task.frame = newFrame(table, start, table.lengthOfPageAt(start));
    }
    if (std::optional<PageName> missing = advance(*task.frame)) {
      tasks.push_back({*missing});
      if (tasks.size() > mostWaitingFrames)
        if (std::unique_ptr<Frame> &deep = tasks[tasks.size() - 1 - mostWaitingFrames].frame)
          spareFrames.push_back(std::move(deep));
    } else {
      remember(task.name, *task.frame);
      spareFrames.push_back(std::move(task.frame));
      tasks.pop_back();
    }
  }
  return true;
}

void Machine::remember(PageName name, const Frame &frame) {
  Memory &memory = memories[name.table];
  const TableBody &body = *frame.table->body;
  if (body.sweeps.empty() && memory.bytes > (body.reduction ? reductionBytes : temporaryBytes))
    forget(memory);
  std::vector<Cell> &page = memory.pages[name.page];
  page.resize(frame.table->lengthOfPageAt(frame.start));
  for (std::size_t lane = 0; lane < page.size(); ++lane)
    page[lane] = frame.result(int(lane));
  std::size_t bytes = page.size() * sizeof(Cell) + pageOverhead;
  memory.bytes += bytes;
  bytesRemembered += bytes;
}

void Machine::forget(Memory &memory) {
  bytesRemembered -= memory.bytes;
  memory = {};
}

std::optional<Machine::PageName> Machine::advance(Frame &frame) {
  const Table &table = *frame.table;
  if (!frame.accumulator)
    return runUntil(frame, table.code.size());

  static const Cell always = integerCell(1);
  Lanes where = table.whereEnd > 0 ? frame[table.where] : Lanes{&always};
  for (; frame.termsDone < table.termCount; frame.termsDone += frame.lanes) {
    frame.lanes = int(std::min<std::int64_t>(table.lanes, table.termCount - frame.termsDone));
    if (auto missing = runUntil(frame, table.whereEnd))
      return missing;
    if (!passesNone(where, frame.lanes)) {
      if (auto missing = runUntil(frame, table.code.size()))
        return missing;
      frame.accumulator->add(
          {frame.lanes, where, frame[table.value], frame[table.left], frame[table.right]},
          frame.termsDone);
    }
    frame.instruction = 0;
    countWork(frame.lanes);
  }
  return std::nullopt;
}

std::optional<Machine::PageName> Machine::runUntil(Frame &frame, std::size_t end) {
  std::array<Lanes, maxKeys> lanes;
  for (; frame.instruction < end; ++frame.instruction) {
    const Instruction &instruction = frame.table->code[frame.instruction];
    const Step &step = *instruction.step;
    std::span<Lanes> operands(lanes.data(), instruction.operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i] = frame[instruction.operands[i]];
    std::span<Cell> results(&frame.cells[instruction.result.offset],
                            instruction.result.varies ? frame.lanes : 1);

    switch (step.opcode) {
    case Opcode::Constant:
      results[0] = step.constant;
      break;
    case Opcode::Index:
      fillIndex(instruction, frame.start, frame.termsDone, results);
      break;
    case Opcode::Load:
      inputs[step.subject]->read(operands, results);
      break;
    case Opcode::Lookup:
      if (auto known = assumed.find(step.subject); known != assumed.end())
        known->second.read(operands, results);
      else if (auto missing = lookUp(step.subject, frame, operands, results))
        return missing;
      break;
    case Opcode::InRange:
      testRange(shapes[step.subject], operands, results);
      break;
    case Opcode::Convert:
      convertLanes(step.operandType, step.type, step.liberties, operands[0], results);
      break;
    case Opcode::Apply:
      applyFunction(step.function, step.operandType, step.liberties, operands, results);
      break;
    case Opcode::Logistic:
      applyLogistic(step.type, step.liberties, operands[0], results);
      break;
    case Opcode::Rank:
      if (auto missing = rank(step, operands, results))
        return missing;
      break;
    case Opcode::Trust:
      for (std::size_t lane = 0; lane < results.size(); ++lane)
        results[lane] = realCell(operands[0][lane].real);
      break;
    }
    countWork(std::ssize(results) + instructionWork);
  }
  return std::nullopt;
}

std::optional<Machine::PageName> Machine::lookUp(std::int32_t id, Frame &frame,
                                                 std::span<const Lanes> subscripts,
                                                 std::span<Cell> results) {
  const Table &table = tables[id];
  const auto &pages = memories[id].pages;
  auto last = pages.end();
  Point point;
  for (int lane = frame.lane; lane < std::ssize(results); ++lane) {
    bool isInRange = true;
    double doubt = 0;
    for (std::size_t d = 0; d < subscripts.size(); ++d) {
      point[d] = subscripts[d][lane].integer;
      doubt += subscripts[d][lane].bound;
      isInRange &= point[d] >= 0 && point[d] < table.shape[d];
    }
    results[lane] = integerCell(0);
    if (isInRange) {
      auto [page, place] = table.locate(point);
      if (last == pages.end() || last->first != page)
        last = pages.find(page);
      if (last == pages.end()) {
        frame.lane = lane;
        return PageName{id, page};
      }
      results[lane] = last->second[place];
    }
    if (doubt > 0)
      results[lane].bound = unbounded;
  }
  frame.lane = 0;
  return std::nullopt;
}

std::optional<Machine::PageName> Machine::gather(std::int32_t id, Point start,
                                                 std::vector<Cell> &row) {
  const Table &table = tables[id];
  while (std::ssize(row) < table.shape.back()) {
    start[table.shape.size() - 1] = std::ssize(row);
    std::int64_t number = table.locate(start).first;
    auto page = memories[id].pages.find(number);
    if (page == memories[id].pages.end())
      return PageName{id, number};
    row.insert(row.end(), page->second.begin(), page->second.end());
  }
  return std::nullopt;
}

std::optional<Machine::PageName> Machine::rank(const Step &step, std::span<const Lanes> subscripts,
                                               std::span<Cell> results) {
  if (cellsRanked * sizeof(Cell) > temporaryBytes) {
    std::erase_if(rows, [](const auto &row) { return !row.second.ranks.empty(); });
    cellsRanked = 0;
  }
  for (std::size_t lane = 0; lane < results.size(); ++lane) {
    Point start{};
    for (std::size_t d = 0; d + 1 < subscripts.size(); ++d)
      start[d] = subscripts[d][lane].integer;
    Row &row = rows[{step.subject, start}];
    if (row.ranks.empty()) {
      for (int table : {0, 1})
        if (auto missing = gather(step.subject + table, start, row.gathered[table]))
          return missing;
      row = {.ranks = rankRow(row.gathered[0], row.gathered[1], step.operandType)};
      cellsRanked += row.ranks.size() + pageOverhead;
      countWork(instructionWork * std::ssize(row.ranks));
    }
    results[lane] = row.ranks[subscripts.back()[lane].integer];
  }
  return std::nullopt;
}

void Machine::countWork(std::int64_t amount) {
  workDone += amount;
  if (workDone < nextPoll)
    return;
  nextPoll = workDone + workBetweenPolls;
  if (shouldStop && shouldStop())
    throw Stopped();
}

} // namespace heddle::reference
