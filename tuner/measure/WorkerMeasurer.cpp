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

} // namespace

WorkerMeasurer::WorkerMeasurer(const frontend::Program &program, const plan::Bindings &bindings,
                               const std::map<std::string, double> &reals,
                               const runtime::Driver &driver, WorkerSettings settings)
    : program(program), driver(driver), settings(std::move(settings)),
      snapshot(program.signature, bindings, reals) {
  spawn();
}

void WorkerMeasurer::spawn() {
  session.emplace(settings.program, snapshot.descriptor());
  session->process.send(Packet::of(Command::Open, protocolVersion, settings.device));
}

void WorkerMeasurer::settleOpenRequests() {
  try {
    while (session->process.openRequests() > 0)
      session->process.receive(session->isReady ? settleSeconds + 2 * baselineSeconds : longTimeout,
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
      judge.emplace(program, snapshot, settings.fastAccum, settings.referenceSeconds,
                    [this] { whileWaiting(); });
    settleOpenRequests();
  } while (!session);
}

Packet WorkerMeasurer::ask(const Packet &request, double timeoutSeconds, const Contender &suspect) {
  try {
    session->process.send(request);
    return session->process.receive(timeoutSeconds, whileWaiting);
  } catch (const WorkerLost &lost) {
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
  ask(Packet::of(Command::Adopt, load(contender)), longTimeout, contender);
}

void WorkerMeasurer::check(const Contender &contender) {
  prepare();
  if (!session->hasBaseline) {
    adopt(baseline ? baseline : contender);
    session->hasBaseline = baseline != nullptr;
  }
  int id = load(contender);
  auto run = [&] {
    return ask(Packet::of(Command::Check, id, judge.value().probes()), timeoutOfRun(), contender);
  };
  if (!baseline)
    judge->calibrate(run().take<std::vector<Finding>>());
  double start = steadySeconds();
  Packet reply = run();
  double seconds = steadySeconds() - start;

  std::optional<std::string> objection = judge->objection(reply.take<std::vector<Finding>>());
  if (!reply.take<bool>())
    objection = "it wrote past the end of its workspace";
  if (objection) {
    ask(Packet::of(Command::Restore), longTimeout, contender);
    throw Rejection{contender, Outcome::Wrong, *objection};
  }
  if (!baseline) {
    baseline = contender;
    baselineSeconds = seconds;
    session->hasBaseline = true;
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

std::vector<std::string> WorkerMeasurer::unreferenced() const {
  return judge ? judge->unreferenced() : std::vector<std::string>();
}

} // namespace heddle::tuner
