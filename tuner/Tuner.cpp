#include "tuner/Tuner.h"

#include "runtime/driver/Device.h"
#include "runtime/plan/Message.h"
#include "tuner/measure/Race.h"
#include "tuner/measure/WorkerMeasurer.h"
#include "tuner/search/Joiner.h"
#include "tuner/search/Search.h"

#include <mutex>

namespace heddle::tuner {
namespace {

/// Long after the search has given up on it, this ends an assembler that is still at work.
constexpr std::chrono::seconds assemblerTimeout(120);

runtime::Device deviceOf(const Call &call) {
  return runtime::Device::fromContext(call.driver,
                                      runtime::Device::contextOf(call.driver, nullptr));
}

/// A planned request that owns its program, and notes the work that it does.
struct Compilation {
  explicit Compilation(const Call &call)
      : program(call.request.program), device(deviceOf(call)), assembler(call.assembler),
        cubinArch(call.cubinArch), request{program,
                                           call.request.target,
                                           call.request.options,
                                           call.request.fixed,
                                           call.request.example,
                                           call.request.withFallback},
        planned(request) {}

  Binary buildWhole(const std::string &configuration) {
    compiler::Compiled compiled = planned.compile(compiler::Configuration(configuration));
    for (std::size_t launch = 0; launch < compiled.launches.size(); ++launch)
      note(launch, compiled.launches[launch]);
    return {std::move(compiled.plan), assemble(compiled.ptx), compiled.configuration};
  }

  std::vector<Binary> buildAlike(std::span<const std::size_t> alike,
                                 const compiler::Configuration &fields) {
    std::vector<compiler::Compiled> compiled = planned.compileAlike(alike, fields);
    std::string image = assemble(compiled.front().ptx);
    std::vector<Binary> binaries;
    for (std::size_t i = 0; i < alike.size(); ++i) {
      note(alike[i], compiled[i].launches.front());
      binaries.push_back({std::move(compiled[i].plan), image, compiled[i].configuration});
    }
    return binaries;
  }

  std::string assemble(const std::string &ptx) const {
    return assembler ? assembler->assemble(ptx, cubinArch, assemblerTimeout).cubin
                     : device.assemble(ptx);
  }

  void note(std::size_t launch, const compiler::LaunchReport &report) {
    std::lock_guard lock(mutex);
    launches.try_emplace(launch, report);
  }

  frontend::Program program;
  runtime::Device device;
  std::optional<compiler::Assembler> assembler;
  std::string cubinArch;
  compiler::Request request;
  compiler::PlannedProgram planned;
  std::mutex mutex;
  std::map<std::size_t, compiler::LaunchReport> launches;
};

Compile compilerFor(const std::shared_ptr<Compilation> &compilation,
                    const std::vector<compiler::Fingerprint> &launches,
                    const std::vector<std::size_t> &firstAlike) {
  if (launches.size() == 1 || std::ranges::any_of(launches, &compiler::Fingerprint::isEntangled))
    return std::bind_front(&Compilation::buildWhole, compilation);
  return joinLaunches(firstAlike, std::bind_front(&Compilation::buildAlike, compilation));
}

void noteWork(TuneResult &result, const std::vector<compiler::LaunchReport> &launches) {
  double computeSeconds = 0;
  for (const compiler::LaunchReport &launch : launches) {
    result.operations += launch.operations;
    result.bytes += launch.bytes;
    computeSeconds += launch.peakOperations > 0 ? launch.operations / launch.peakOperations : 0;
  }
  result.peakOperations = computeSeconds > 0 ? result.operations / computeSeconds : 0;
}

void requireClock(const Call &call) {
  if (call.driver.isEmulator)
    fail("timing needs a GPU, since the emulator measures no time; `heddle configs` lists the "
         "configurations, best guess first");
}

std::unique_ptr<WorkerMeasurer> startMeasurer(const Call &call, double referenceSeconds,
                                              std::vector<compiler::StoredValue> stored) {
  runtime::Device device = deviceOf(call);
  plan::Bindings bindings = call.request.fixed;
  bindings.insert(call.request.example.begin(), call.request.example.end());
  bool hasAllSms =
      call.request.target.smCount >= device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return std::make_unique<WorkerMeasurer>(
      call.request.program, bindings, call.reals, call.driver,
      WorkerSettings{.device = {.ordinal = device.facts().ordinal,
                                .smLimit = hasAllSms ? 0 : call.request.target.smCount},
                     .fastAccum = call.request.options.fastAccum,
                     .referenceSeconds = referenceSeconds,
                     .stored = std::move(stored),
                     .inPlace = call.request.options.inPlace});
}

} // namespace

TuneResult tune(const Call &call, Cache &cache, const TuneOptions &options) {
  requireClock(call);
  double start = steadySeconds();
  auto compilation = std::make_shared<Compilation>(call);
  const compiler::PlannedProgram &planned = compilation->planned;
  compiler::Configuration pinned(call.request.configuration);
  Space space = planned.candidates(pinned);
  std::vector<compiler::Fingerprint> fingerprints = planned.fingerprints();
  std::vector<std::size_t> firstAlike = planned.firstAlike(pinned);
  CaseKey key = caseOf(call.request, call.card);
  std::unique_ptr<CompileQueue> queue =
      makeThreadedQueue(compilerFor(compilation, fingerprints, firstAlike), options.jobs);

  // The reference works while the first kernels compile.
  double referenceSeconds =
      options.isExhaustive ? 3 : std::clamp(0.07 * options.budgetSeconds, 0.3, 10.0);
  std::unique_ptr<WorkerMeasurer> measurer;
  TuneResult result =
      search({.key = key,
              .compilerBuild = std::string(compiler::buildId()),
              .space = space,
              .firstAlike = firstAlike,
              .queue = *queue,
              .startMeasurer = [&]() -> Measurer & {
                return *(measurer = startMeasurer(call, referenceSeconds, planned.storedValues()));
              },
              .start = start,
              .launchKeys = launchCasesOf(key, fingerprints),
              .isShared = pinned.empty()},
             cache, options);

  if (measurer)
    result.unverified = measurer->unverified();
  for (const std::string &name : result.unverified)
    result.notes.push_back(concat("not verified: the reference evaluator gave no bound for ", name,
                                  " in time, so candidates were only compared with the default "
                                  "configuration there"));
  if (result.ending != TuneResult::Ending::CacheHit) {
    std::vector<compiler::LaunchReport> launches;
    std::lock_guard lock(compilation->mutex);
    for (const auto &[number, launch] : compilation->launches)
      launches.push_back(launch);
    noteWork(result, launches);
  } else if (result.key.sizes == key.sizes) {
    // The work is that of this call, so it says nothing of a time taken at other sizes.
    noteWork(result, planned.compile(pinned).launches);
  }
  result.peakBytes = call.request.target.memoryBytesPerSecond;
  return result;
}

Timing bench(const Call &call, const Binary &binary, double seconds, Objective objective) {
  requireClock(call);
  if (!(seconds > 0 && seconds < 1e6))
    fail("the time to measure for must be a positive number of seconds, not ", seconds);
  try {
    return race(*startMeasurer(call, 0, {}), {std::make_shared<Binary>(binary)}, seconds,
                objective)[0];
  } catch (const Rejection &rejection) {
    fail(binary.plan.signature.name, " failed while it was timed: ", rejection.message);
  }
}

} // namespace heddle::tuner
