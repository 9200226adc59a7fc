#include "tuner/measure/Judge.h"

#include "runtime/plan/Message.h"
#include "tuner/Clock.h"

#include <cmath>
#include <iomanip>
#include <numeric>

namespace heddle::tuner {
namespace {

constexpr std::int64_t samplePoints = 128;
constexpr std::size_t latePoints = 4;
constexpr double disputeSeconds = 0.2;
/// The parts of a result's typical size by which two kernels may differ, where the reference knows
/// bounds and where it does not.
constexpr double usualTolerance = 1.0 / 32, blindTolerance = 1.0 / 128;
/// A candidate may err this many times as much as the baseline does at its worst sample.
constexpr double errorOverBaseline = 16;
/// Rounding tips a few elements over an edge (a tie, a threshold), but not one in this many.
constexpr std::int64_t rareShare = 50, fewElements = 8;

double realOf(Number value) {
  return std::visit([](auto number) { return static_cast<double>(number); }, value);
}

std::string textOf(Number value) {
  return std::visit([](auto number) { return concat(std::setprecision(9), number); }, value);
}

/// The distance from 1 to the next value.
double epsilonOf(DType type) {
  return realOf(decode(encode(1.0, type) + (type == DType::tf32 ? 1 << 13 : 1), type)) - 1;
}

std::int64_t elementOf(const Placement &tensor, std::int64_t position) {
  runtime::Shape subscripts = runtime::subscriptsOf(position, tensor.shape);
  return std::inner_product(subscripts.begin(), subscripts.end(), tensor.strides.begin(),
                            -tensor.first / (storageBits(tensor.type) / 8));
}

/// The reverse; nothing for an element in a gap.
std::optional<std::int64_t> positionOf(const Placement &tensor, std::int64_t element) {
  std::vector<std::size_t> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](auto d) { return std::abs(tensor.strides[d]); });
  Dims dense = runtime::Storage(tensor.type).denseStrides(tensor.shape);
  std::int64_t position = 0;
  for (std::size_t d : order) {
    std::int64_t stride = std::abs(tensor.strides[d]), last = tensor.shape[d] - 1;
    std::int64_t steps =
        stride == 0 ? 0 : std::max<std::int64_t>(std::min(element / stride, last), 0);
    element -= steps * stride;
    position += (tensor.strides[d] < 0 ? last - steps : steps) * dense[d];
  }
  return element == 0 && tensor.bytes > 0 ? std::optional(position) : std::nullopt;
}

std::string describe(const std::string &name, const Placement &tensor, std::int64_t position,
                     std::uint64_t bits) {
  return concat(name, runtime::describe(runtime::subscriptsOf(position, tensor.shape)), " is ",
                textOf(decode(bits, tensor.type)));
}

std::optional<std::string> mismatch(const std::string &name, const Placement &tensor,
                                    std::int64_t position, std::uint64_t bits,
                                    const reference::Estimate &expected) {
  if (!reference::isWrong(decode(bits, tensor.type), expected))
    return std::nullopt;
  return concat(describe(name, tensor, position, bits), ", expected ", textOf(expected.value),
                " within ", expected.bound);
}

/// The gaps of a temporary are its own padding, which it may write.
std::optional<std::string> badStores(const std::string &name, const Placement &tensor,
                                     const Finding &finding) {
  auto isStray = [&](std::int64_t element) { return !positionOf(tensor, element); };
  if (tensor.isOutput &&
      (finding.untouched < finding.gaps || std::ranges::any_of(finding.suspects, isStray)))
    return concat("it wrote outside ", name);
  // An integer may look like the poison and be right; it is among the suspects.
  if (std::int64_t unwritten =
          finding.untouched - finding.gaps + (isFloat(tensor.type) ? finding.unwritten : 0);
      unwritten > 0)
    return concat("it left ", unwritten, " elements of ", name, " unwritten");
  return std::nullopt;
}

} // namespace

Judge::Judge(const frontend::Program &program, const Snapshot &snapshot, reference::Options chosen,
             double seconds, std::function<void()> whileWaiting)
    : program(program), snapshot(snapshot), options(std::move(chosen)), seconds(seconds),
      whileWaiting(std::move(whileWaiting)), answers(program, snapshot, options, [this] {
        this->whileWaiting();
        return steadySeconds() > deadline;
      }) {
  const std::vector<Result> &results = snapshot.workload().results;
  for (const compiler::StoredValue &value : options.stored)
    subjects.push_back({value.name, results[subjects.size()].placement, !value.sources.empty()});
  for (const Result &other : std::span(results).subspan(subjects.size()))
    subjects.push_back(
        {program.signature.parameters[other.placement.parameter].name, other.placement});
  sampleAll(/*withSources=*/false, seconds);
}

void Judge::sampleAll(bool withSources, double allowed) {
  double end = steadySeconds() + allowed;
  auto left = static_cast<double>(std::ranges::count(subjects, withSources, &Subject::hasSources));
  for (Subject &subject : subjects)
    if (subject.hasSources == withSources) {
      deadline = std::lerp(steadySeconds(), end, 1 / left--);
      sample(subject);
    }
}

void Judge::sample(Subject &subject) {
  subject = {subject.name, subject.placement, subject.hasSources};
  if (std::optional<reference::Expectation> found = answers.sample(subject.name, samplePoints)) {
    subject.positions = found->positions();
    subject.estimates = found->estimates();
    return;
  }
  std::int64_t count = runtime::elementCount(subject.placement.shape);
  for (std::int64_t position = 0; position < count; position += (count / samplePoints) | 1)
    subject.positions.push_back(position);
}

std::vector<Probe> Judge::probes() const {
  std::vector<Probe> probes;
  for (const Subject &subject : subjects) {
    Probe &probe = probes.emplace_back(Probe{subject.absolute, subject.relative});
    for (std::int64_t position : subject.positions)
      probe.samples.push_back(elementOf(subject.placement, position));
  }
  return probes;
}

void Judge::calibrate(const Run &run) {
  sampleAll(/*withSources=*/true, seconds / 2);
  std::vector<Probe> asked = probes();
  for (Probe &probe : asked) {
    probe.absolute = HUGE_VAL;
    probe.suspectsNan = true;
  }
  std::vector<Finding> baseline = run(snapshot.workload().pace(), asked);
  deadline = steadySeconds() + disputeSeconds;
  for (std::size_t i = 0; i < subjects.size(); ++i)
    if (isFloat(subjects[i].placement.type)) {
      setTolerances(subjects[i], baseline[i]);
      addNans(subjects[i], baseline[i]);
    }
}

void Judge::setTolerances(Subject &subject, const Finding &baseline) {
  DType type = subject.placement.type;
  double squares = 0, error = 0;
  std::optional<double> bound;
  for (std::size_t point = 0; point < subject.positions.size(); ++point) {
    double value = realOf(decode(baseline.sampleBits[point], type));
    if (!std::isfinite(value))
      continue;
    squares += value * value / static_cast<double>(subject.positions.size());
    if (!subject.estimates.empty() && std::isfinite(subject.estimates[point].bound)) {
      error = std::max(error, std::abs(value - realOf(subject.estimates[point].value)));
      bound = std::max(bound.value_or(0), subject.estimates[point].bound);
    }
  }
  double typical = std::sqrt(squares);
  subject.relative = std::max(2 * epsilonOf(type), bound ? 0 : blindTolerance);
  subject.absolute =
      bound ? std::min(std::max(usualTolerance * typical, errorOverBaseline * error), 2 * *bound)
            : blindTolerance * typical;
}

/// A candidate's NaN agrees with the baseline's, so those must be the reference's too.
void Judge::addNans(Subject &subject, const Finding &baseline) {
  for (std::int64_t element : baseline.suspects) {
    std::optional<std::int64_t> position = positionOf(subject.placement, element);
    if (!position || subject.estimates.empty())
      continue;
    if (std::optional<reference::Estimate> expected = answers.at(subject.name, *position)) {
      subject.positions.push_back(*position);
      subject.estimates.push_back(*expected);
    }
  }
}

std::optional<std::string> Judge::objection(const std::vector<Finding> &findings) {
  deadline = steadySeconds() + disputeSeconds;
  for (std::size_t i = 0; i < subjects.size(); ++i)
    if (std::optional<std::string> found = objection(subjects[i], findings[i]))
      return found;
  return std::nullopt;
}

std::optional<std::string> Judge::objection(const Subject &subject, const Finding &finding) {
  const Placement &tensor = subject.placement;
  const std::string &name = subject.name;
  if (auto found = badStores(name, tensor, finding))
    return found;
  for (std::size_t i = 0; i < subject.estimates.size(); ++i)
    if (auto found = mismatch(name, tensor, subject.positions[i], finding.sampleBits[i],
                              subject.estimates[i]))
      return found;

  for (std::size_t i = 0; i < finding.suspects.size(); ++i) {
    std::optional<std::int64_t> position = positionOf(tensor, finding.suspects[i]);
    if (!position)
      continue;
    std::optional<reference::Estimate> expected =
        subject.estimates.empty() ? std::nullopt : answers.at(name, *position);
    if (!expected || std::isinf(expected->bound))
      return concat(describe(name, tensor, *position, finding.suspectBits[i]),
                    ", unlike the default's (", finding.differing, " elements differ)");
    if (auto found = mismatch(name, tensor, *position, finding.suspectBits[i], *expected))
      return found;
  }
  if (finding.differing > fewElements + runtime::elementCount(tensor.shape) / rareShare)
    return concat(finding.differing, " elements of ", name, " are unlike the default's");
  return std::nullopt;
}

std::optional<std::string> Judge::objectionToOverlap(const Run &run) const {
  auto agrees = [](const Finding &each) {
    return each.differing == 0 && each.untouched == each.gaps;
  };
  if (std::ranges::all_of(run(Pace::Whole, probes()), agrees))
    return std::nullopt;
  std::vector<Finding> findings = run(Pace::BothWays, std::vector<Probe>(subjects.size()));
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    const Placement &tensor = subjects[i].placement;
    auto isNan = [&](std::uint64_t bits) { return std::isnan(realOf(decode(bits, tensor.type))); };
    if (auto found = badStores(subjects[i].name, tensor, findings[i]))
      return found;
    bool isRepeatable = i < options.stored.size() && options.stored[i].isRepeatable;
    if (isRepeatable ? findings[i].differing > 0
                     : std::ranges::any_of(findings[i].suspectBits, isNan))
      return concat(findings[i].differing, " elements of ", subjects[i].name,
                    " change when the launches run back to back");
  }
  return std::nullopt;
}

void Judge::accept(const std::vector<Finding> &baseline) {
  for (std::size_t i = 0; i < subjects.size(); ++i)
    if (subjects[i].estimates.empty())
      subjects[i].baselineBits = baseline[i].sampleBits;
  if (std::ranges::any_of(subjects, [](const Subject &each) { return !each.baselineBits.empty(); }))
    background = std::jthread([this](const std::stop_token &stop) { answerLate(stop); });
}

void Judge::answerLate(const std::stop_token &stop) {
  try {
    Answers own(program, snapshot, options, [&] { return stop.stop_requested(); });
    for (std::size_t taken = 0; taken < latePoints; ++taken)
      for (Subject &subject : subjects) {
        if (taken >= subject.baselineBits.size())
          continue;
        auto expected = own.at(subject.name, subject.positions.rbegin()[taken]);
        if (!expected)
          return;
        subject.lateEstimates.push_back(*expected);
      }
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): out of memory; not verified.
  }
}

std::vector<std::string> Judge::conclude() {
  background = {};
  std::vector<std::string> unverified;
  for (Subject &subject : subjects) {
    for (std::size_t i = 0; i < subject.lateEstimates.size(); ++i)
      if (auto found = mismatch(subject.name, subject.placement, subject.positions.rbegin()[i],
                                subject.baselineBits.rbegin()[i], subject.lateEstimates[i]))
        fail("every configuration that was timed gives a wrong result: ", *found);
    const auto &known = subject.estimates.empty() ? subject.lateEstimates : subject.estimates;
    if (!subject.positions.empty() && (known.empty() || !reference::areConclusive(known)))
      unverified.push_back(subject.name);
  }
  return unverified;
}

} // namespace heddle::tuner
