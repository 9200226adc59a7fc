#include "compiler/reference/Verify.h"

#include "compiler/reference/TensorReader.h"
#include "runtime/plan/Message.h"

#include <iomanip>
#include <random>
#include <unordered_set>

namespace heddle::reference {
namespace {

/// More points than this add little to a sample.
constexpr std::size_t largestSample = 1 << 16;
/// Points of one row share their temporaries, so the later ones come cheap.
constexpr int pointsInRow = 8;
/// A result is searched for values that are not finite in this many parts.
constexpr std::int64_t searchedParts = 32;
/// A bound below this is of use however small the values are, as where all terms cancel.
constexpr double narrowBound = 1.0 / 16;

/// An endless, repeatable choice of positions, with repeats, that favours where kernels go wrong.
class Sampler {
public:
  explicit Sampler(const runtime::Shape &shape) : shape(shape) {}

  std::vector<std::int64_t> nextRow() {
    std::int64_t row = 0;
    for (std::size_t d = 0; d + 1 < shape.size(); ++d) {
      bool isCorner = rows < std::min(1U << (shape.size() - 1), 8U);
      // The last corner, the first, and then the others.
      bool isFirst = (rows ^ (d == 0 ? 0 : rows >> std::min<std::size_t>(d, 2))) & 1;
      row = row * shape[d] + (!isCorner ? pick(shape[d]) : isFirst ? 0 : shape[d] - 1);
    }
    ++rows;
    std::int64_t columns = shape.empty() ? 1 : shape.back();
    std::vector positions = {row * columns + columns - 1, row * columns};
    while (positions.size() < pointsInRow)
      positions.push_back(row * columns + pick(columns));
    return positions;
  }

private:
  std::int64_t below(std::int64_t limit) { return std::int64_t(random() % std::uint64_t(limit)); }

  std::int64_t pick(std::int64_t extent) {
    std::int64_t tile = std::int64_t{8} << below(6), any = below(extent);
    switch (below(8)) {
    case 0:
      return extent - 1 - any % tile;
    case 1:
      return any / tile * tile;
    case 2:
      return std::min(any | (tile - 1), extent - 1);
    default:
      return any;
    }
  }

  const runtime::Shape &shape;
  std::mt19937_64 random{1}; // NOLINT(bugprone-random-generator-seed): a check must repeat.
  unsigned rows = 0;
};

double errorOf(Number got, Number expected) {
  if (got == expected)
    return 0;
  if (const auto *integer = std::get_if<std::int64_t>(&got))
    return std::abs(double(__int128(*integer) - std::get<std::int64_t>(expected)));
  double a = std::get<double>(got), b = std::get<double>(expected);
  return std::isnan(a) && std::isnan(b) ? 0 : std::isnan(a - b) ? unbounded : std::abs(a - b);
}

double realOf(Number number) {
  return std::visit([](auto value) { return double(value); }, number);
}

std::int64_t countUnbounded(std::span<const Estimate> estimates) {
  double useless = narrowBound;
  for (const Estimate &each : estimates)
    if (double value = realOf(each.value); std::isfinite(value))
      useless = std::max(useless, std::abs(value));
  return std::ranges::count_if(estimates,
                               [&](const Estimate &each) { return each.bound >= useless; });
}

std::string spell(Number number) {
  return std::visit([](auto value) { return concat(std::setprecision(9), value); }, number);
}

} // namespace

bool isWrong(Number got, const Estimate &expected) {
  return errorOf(got, expected.value) > expected.bound ||
         (std::isnan(realOf(got)) && std::isfinite(realOf(expected.value)));
}

bool areConclusive(std::span<const Estimate> estimates) {
  return 2 * countUnbounded(estimates) <= std::ssize(estimates);
}

Expectation::Expectation(Evaluator &evaluator, std::string_view output, Sampling sampling)
    : output(output), type(evaluator.typeOf(output)), shape(evaluator.shapeOf(output)) {
  std::int64_t size = runtime::elementCount(shape), start = evaluator.work();
  std::unordered_set<std::int64_t> sampled;
  auto workLeft = [&] { return sampling.work - (evaluator.work() - start); };
  auto goesOn = [&] {
    return std::ssize(points) < std::min(size, sampling.points) &&
           (points.empty() || workLeft() > 0);
  };
  auto take = [&](std::int64_t position) {
    answers.push_back(evaluator.at(output, position));
    points.push_back(position);
  };

  try {
    // Sample until the rest looks affordable, going by what the latest points cost.
    Sampler sampler(shape);
    bool takesAll = false;
    for (std::size_t goal = 256; goesOn() && !takesAll && goal <= largestSample; goal *= 2) {
      std::int64_t workBefore = evaluator.work(), pointsBefore = std::ssize(points);
      for (std::size_t tries = 0; tries < goal && points.size() < goal && goesOn(); ++tries)
        for (std::int64_t position : sampler.nextRow())
          if (goesOn() && sampled.insert(position).second)
            take(position);
      std::int64_t cost = (evaluator.work() - workBefore) / (std::ssize(points) - pointsBefore + 1);
      takesAll = size <= sampling.points && cost < workLeft() / size;
    }
    for (std::int64_t position = 0; size <= sampling.points && goesOn(); ++position)
      if (!sampled.contains(position))
        take(position);
  } catch (const Stopped &) {
    if (points.empty())
      throw;
  }
}

void Expectation::addNonFinite(Evaluator &evaluator, const TensorView &result, Sampling sampling) {
  std::int64_t size = runtime::elementCount(shape), limit = evaluator.work() + sampling.work / 4;
  if (!isFloat(type) || std::ssize(points) == size)
    return;
  TensorReader reader(result, type, shape, output);
  std::int64_t part = size / searchedParts + 1;
  for (std::int64_t begin = 0; begin < size && evaluator.work() <= limit; begin += part)
    if (auto found = reader.findNonFinite(begin, std::min(begin + part, size));
        found && std::ranges::count(points, *found) == 0) {
      answers.push_back(evaluator.at(output, *found));
      points.push_back(*found);
    }
}

Verdict Expectation::check(const TensorView &result) const {
  TensorReader reader(result, type, shape, output);
  Verdict verdict{output, runtime::elementCount(shape), std::ssize(points)};
  verdict.unbounded = countUnbounded(answers);
  verdict.isConclusive = areConclusive(answers);
  std::pair worst(-unbounded, 0.0);
  for (std::size_t i = 0; i < points.size(); ++i) {
    auto [expected, bound] = answers[i];
    Number got = numberOf(reader.at(points[i]), type);
    double error = errorOf(got, expected);
    bool isPast = isWrong(got, answers[i]);
    verdict.wrong += isPast;
    double share = bound == unbounded ? (isPast ? unbounded : -1) : error == 0 ? 0 : error / bound;
    std::pair badness(share, error);
    if (badness <= worst)
      continue;
    worst = badness;
    verdict.where = runtime::subscriptsOf(points[i], shape);
    verdict.got = got;
    verdict.expected = expected;
    verdict.error = error;
    verdict.bound = bound;
  }
  return verdict;
}

Verdict verify(Evaluator &evaluator, std::string_view output, const TensorView &result,
               Sampling sampling) {
  Expectation expectation(evaluator, output, sampling);
  expectation.addNonFinite(evaluator, result, sampling);
  return expectation.check(result);
}

std::string Verdict::describe() const {
  if (checked == 0)
    return output + (size == 0 ? " is empty" : " was not checked");
  return concat(output, where.empty() ? "" : runtime::describe(where), " is ", spell(got),
                ", expected ", spell(expected), std::setprecision(3), ": error ", error, ", bound ",
                bound, " (", wrong, " of ", checked, " wrong",
                checked < size ? concat(", sampled from ", size) : "",
                unbounded > 0 ? concat("; ", unbounded, " with no bound") : "", ')');
}

} // namespace heddle::reference
