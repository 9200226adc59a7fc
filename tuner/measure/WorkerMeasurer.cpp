#include "tuner/measure/WorkerMeasurer.h"

#include "runtime/plan/Manifest.h"
#include "runtime/plan/Message.h"
#include "tuner/Clock.h"

namespace heddle::tuner {
namespace {

/// For what has no yardstick: starting, loading (the driver may assemble) and the very first run.
constexpr double longTimeout = 120;
constexpr double slowestOverBaseline = 20;
/// A request that was abandoned gets this long to end, since a new worker takes longer.
constexpr double settleSeconds = 0.1;
constexpr int raceAttempts = 3;

/// Where no launch reads what another stored, a program is checked as it runs.
WorkerSettings withoutNeedlessStops(WorkerSettings settings) {
  if (!reference::hasSources(settings.stored))
    settings.stored.clear();
  return settings;
}

std::optional<runtime::Device> findExclusive(const runtime::Driver &driver) {
  auto device = runtime::Device::fromContext(driver, runtime::Device::contextOf(driver, nullptr));
  bool isExclusive =
      device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
  return isExclusive ? std::optional(device) : std::nullopt;
}

} // namespace

WorkerMeasurer::WorkerMeasurer(const frontend::Program &program, const plan::Bindings &bindings,
                               const std::map<std::string, double> &reals,
                               const runtime::Driver &driver, WorkerSettings settings)
    : program(program), driver(driver), settings(withoutNeedlessStops(std::move(settings))),
      sharedDevice(findExclusive(driver)),
      snapshot(program.signature, bindings, reals, this->settings.stored, this->settings.inPlace) {
  spawn();
}

void WorkerMeasurer::spawn() {
  if (sharedDevice)
    session.emplace(*sharedDevice, snapshot.descriptor());
  else
    session.emplace(settings.program, snapshot.descriptor());
  session->process.send(Packet::of(Command::Open, protocolVersion, settings.device));
}

void WorkerMeasurer::settleOpenRequests() {
  try {
    while (session->process.openRequests() > 0)
      session->process.receive(
          session->isReady && !sharedDevice ? settleSeconds + 2 * baselineSeconds : longTimeout,
          whileWaiting);
    session->isReady = true;
  } catch (const WorkerLost &lost) {
    if (!session->isReady)
      fail("heddle-worker did not start: ", lost.message);
    session.reset();
  }
}

void WorkerMeasurer::prepare() {
  if (!hasCopiedInputs) {
    snapshot.copyInputs(driver, whileWaiting);
    hasCopiedInputs = true;
  }
  do {
    if (!session)
      spawn();
    if (!std::exchange(session->hasTensors, true))
      session->process.send(Packet::of(Command::Place, snapshot.workload()));
    if (!judge && settings.referenceSeconds > 0)
      judge.emplace(program, snapshot,
                    reference::Options{.fastAccum = settings.fastAccum, .stored = settings.stored},
                    settings.referenceSeconds, [this] { whileWaiting(); });
    settleOpenRequests();
  } while (!session);
}

Packet WorkerMeasurer::ask(const Packet &request, double timeoutSeconds, const Contender &suspect) {
  try {
    session->process.send(request);
    return session->process.receive(timeoutSeconds, whileWaiting);
  } catch (const WorkerLost &lost) {
    if (sharedDevice) {
      session.reset();
      fail("the configuration '", suspect->configuration, "' failed: ", lost.message,
           "; the GPU is in exclusive-process mode, so it ran in this process's own context, which "
           "may be lost");
    }
    spawn();
    throw Rejection{suspect, lost.outcome, lost.message};
  } catch (const Error &) {
    session.reset();
    throw;
  }
}

int WorkerMeasurer::load(const Contender &contender, const Contender &suspect) {
  std::vector<int> unused;
  for (const auto &[id, kernel] : session->kernels) {
    if (kernel.lock() == contender)
      return id;
    if (kernel.expired())
      unused.push_back(id);
  }
  for (int id : unused)
    session->kernels.erase(id);
  std::vector<int> pieces;
  for (const Contender &piece : contender->pieces)
    pieces.push_back(load(piece, suspect));
  int id = nextId++;
  ask(pieces.empty() ? Packet::of(Command::Load, unused, id, contender->launch,
                                  plan::writeManifest(contender->plan), contender->image)
                     : Packet::of(Command::Join, unused, id, pieces),
      longTimeout, suspect);
  session->kernels[id] = contender;
  return id;
}

double WorkerMeasurer::timeoutOfRun() const {
  return baseline ? settings.patienceSeconds + slowestOverBaseline * baselineSeconds : longTimeout;
}

void WorkerMeasurer::adopt(const Contender &contender) {
  ask(Packet::of(Command::Adopt, load(contender), baseline != nullptr), longTimeout, contender);
}

void WorkerMeasurer::check(const Contender &contender) {
  prepare();
  if (!session->hasBaseline) {
    adopt(baseline ? baseline : contender);
    session->hasBaseline = baseline != nullptr;
  }
  int id = load(contender);
  bool isGuardWhole = true;
  auto run = [&](Pace pace, const std::vector<Probe> &probes) {
    Packet reply = ask(Packet::of(Command::Check, id, pace, probes), timeoutOfRun(), contender);
    auto findings = reply.take<std::vector<Finding>>();
    isGuardWhole &= reply.take<bool>();
    return findings;
  };
  Pace pace = snapshot.workload().pace();
  if (!baseline)
    judge.value().calibrate(run);
  double start = steadySeconds();
  std::vector<Finding> findings = run(pace, judge->probes());
  double seconds = steadySeconds() - start;

  std::optional<std::string> objection = judge->objection(findings);
  if (!objection && pace != Pace::Whole)
    objection = judge->objectionToOverlap(run);
  if (!isGuardWhole)
    objection = "it wrote past the end of its workspace";
  if (objection) {
    ask(Packet::of(Command::Restore), longTimeout, contender);
    throw Rejection{contender, Outcome::Wrong, *objection};
  }
  if (!baseline) {
    baseline = contender;
    baselineSeconds = seconds;
    session->hasBaseline = true;
    judge->accept(findings);
  }
}

std::vector<Cost> WorkerMeasurer::timeOnce(const std::vector<Contender> &order, double sliceSeconds,
                                           Objective objective, const Contender &suspect) {
  prepare();
  std::vector<int> ids;
  ids.reserve(order.size());
  for (const Contender &contender : order)
    ids.push_back(load(contender));
  auto slices = static_cast<double>(order.size());
  double timeout = 2 * timeoutOfRun() + slices * 3 * (sliceSeconds + baselineSeconds);
  Packet reply = ask(Packet::of(Command::Time, ids, sliceSeconds, objective == Objective::Energy),
                     objective == Objective::Energy ? timeout + 10 : timeout, suspect);
  auto seconds = reply.take<std::vector<double>>();
  auto joules = reply.take<std::vector<double>>();
  std::vector<Cost> costs;
  for (std::size_t slice = 0; slice < order.size(); ++slice)
    costs.push_back({seconds[slice], joules[slice]});
  return costs;
}

std::vector<Cost> WorkerMeasurer::time(const std::vector<Contender> &order, double sliceSeconds,
                                       Objective objective) {
  std::set<Contender> suspects(order.begin(), order.end());
  if (suspects.size() > 1 && baseline)
    std::erase_if(suspects, [&](const Contender &each) { return baseline->includes(each); });
  if (suspects.size() == 1)
    return timeOnce(order, sliceSeconds, objective, *suspects.begin());

  // A fault among several kernels does not say whose it was, so each then runs alone.
  for (int attempt = 1;; ++attempt) {
    try {
      return timeOnce(order, sliceSeconds, objective, nullptr);
    } catch (const Rejection &rejection) {
      if (rejection.culprit)
        throw;
      if (attempt == raceAttempts)
        fail("one of the finalists fails now and then, but none when run alone: ",
             rejection.message);
    }
    for (const Contender &suspect : suspects)
      timeOnce({suspect}, 2 * sliceSeconds, Objective::Time, suspect);
  }
}

std::vector<std::string> WorkerMeasurer::unverified() {
  return baseline ? judge->conclude() : std::vector<std::string>();
}

} // namespace heddle::tuner
