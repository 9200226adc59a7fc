#include "api/jit/KernelBuilder.h"

#include "compiler/frontend/Frontend.h"
#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/Recall.h"

namespace heddle::api {
namespace {

std::string textOf(const tuner::CaseKey &key) {
  return concat(key.bucket, "|", key.layout, "|", key.flags, "|", key.arch, "|", key.card, "|",
                key.smCount);
}

} // namespace

frontend::Program readProgram(const std::string &path, const std::string &kernel) {
  return frontend::parseProgram(runtime::readFile(path, sourceReadLimit), path, kernel);
}

tuner::Toolchain toolchainOf(const std::optional<compiler::Assembler> &assembler) {
  return {std::string(compiler::buildId()), assembler ? "ptxas " + assembler->version() : "ptx"};
}

KernelBuilder::KernelBuilder(frontend::Program checked, Options chosen)
    : program(std::move(checked)), options(std::move(chosen)),
      fixed(options.fixed.begin(), options.fixed.end()), cache(options.cache) {
  if (!options.arch.empty())
    compiler::Target::forArch(options.arch);
  if (options.maxSms < 0)
    fail("the most SMs to use must be positive, or 0 for all, but it is ", options.maxSms);
}

compiler::Request KernelBuilder::requestFor(const Platform &platform, plan::Bindings example,
                                            std::vector<plan::InPlace> inPlace) const {
  return {.program = program,
          .target = platform.target,
          .options = {.fastAccum = options.fastAccum,
                      .deterministic = options.deterministic,
                      .requireFast = options.requireFast,
                      .inPlace = std::move(inPlace),
                      .keepsProducts =
                          compiler::Configuration(options.configuration).schedulesProduct()},
          .fixed = fixed,
          .example = std::move(example),
          .configuration = options.configuration};
}

void KernelBuilder::remember(const tuner::CaseKey &key, const tuner::Tuned &tuned) {
  std::lock_guard lock(mutex);
  remembered[textOf(key)] = tuned;
}

std::optional<tuner::Tuned> KernelBuilder::findTuned(const tuner::CaseKey &key) {
  std::lock_guard lock(mutex);
  auto found = remembered.find(textOf(key));
  return found != remembered.end() ? found->second : cache.findTuned(key);
}

std::string_view KernelBuilder::withBestConfiguration(const Platform &platform,
                                                      const compiler::Request &request,
                                                      const Use &use) {
  compiler::PlannedProgram planned(request);
  std::optional<tuner::Recalled> best = tuner::recall(
      planned, request, platform.card, findTuned(tuner::caseOf(request, platform.card)), cache);
  try {
    if (best) {
      use(planned, best->configuration);
      return best->origin;
    }
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): stored advice must not fail a call.
  }
  use(planned, request.configuration);
  return request.configuration.empty() ? "default" : "pinned";
}

Build KernelBuilder::compile(const Platform &platform, const compiler::Request &request) {
  Build build;
  build.origin = withBestConfiguration(
      platform, request, [&](const compiler::PlannedProgram &planned, const std::string &best) {
        build.compiled = planned.compile(compiler::Configuration(best));
      });
  return build;
}

tuner::Binary KernelBuilder::assemble(const Platform &platform, compiler::Compiled compiled) const {
  std::optional<compiler::Assembler> assembler = platform.findAssembler();
  std::string image =
      assembler ? assemble(*assembler, platform.cubinArch, compiled).cubin : compiled.ptx;
  return {std::move(compiled.plan), std::move(image), compiled.configuration};
}

compiler::Assembly KernelBuilder::assemble(const compiler::Assembler &assembler,
                                           std::string_view arch,
                                           compiler::Compiled &compiled) const {
  compiler::Assembly assembly = assembler.assemble(compiled.ptx, arch);
  for (compiler::LaunchReport &launch : compiled.launches)
    if (const compiler::EntryResources *resources = assembly.find(launch.entry))
      launch.addSpills(resources->spillStoreBytes + resources->spillLoadBytes);
  if (options.requireFast)
    compiler::requireFast(compiled.launches);
  return assembly;
}

tuner::Binary KernelBuilder::obtain(const Platform &platform, plan::Bindings example,
                                    std::vector<plan::InPlace> inPlace) {
  std::optional<compiler::Assembler> assembler = platform.findAssembler();
  tuner::Toolchain toolchain = toolchainOf(assembler);
  if (assembler && platform.cubinArch != platform.target.arch)
    toolchain.assembler += " for " + platform.cubinArch;

  const compiler::Request request = requestFor(platform, std::move(example), std::move(inPlace));
  compiler::Request configured = request;
  std::optional<tuner::Binary> binary;
  auto isCached = [&](const std::string &configuration) {
    configured.configuration = configuration;
    binary = cache.findKernel(configured, toolchain);
    cacheHits += binary.has_value();
    return binary.has_value();
  };
  // Code under a result's whole configuration shows that the result serves, with no planning.
  std::optional<tuner::Tuned> tuned = findTuned(tuner::caseOf(request, platform.card));
  if (tuned ? isCached(tuned->configuration)
            : !cache.hasTunedLaunches() && isCached(request.configuration))
    return std::move(*binary);
  withBestConfiguration(
      platform, request, [&](const compiler::PlannedProgram &planned, const std::string &best) {
        if (isCached(best))
          return;
        binary = assemble(platform, planned.compile(compiler::Configuration(best)));
        ++compiles;
        cache.storeKernel(configured, toolchain, *binary);
      });
  return std::move(*binary);
}

std::vector<std::string> KernelBuilder::configurations(const Platform &platform,
                                                       plan::Bindings example,
                                                       std::vector<plan::InPlace> inPlace) const {
  auto launches =
      compiler::PlannedProgram(requestFor(platform, std::move(example), std::move(inPlace)))
          .candidates(compiler::Configuration(options.configuration));
  std::erase_if(launches, [](const auto &candidates) { return candidates.empty(); });
  std::vector<std::string> best;
  for (const auto &candidates : launches)
    best.push_back(candidates.front().configuration);

  // Launches are tuned one at a time, so each line departs from the best guess in one of them.
  std::multimap<double, std::string> byLoss;
  for (std::size_t launch = 0; launch < launches.size(); ++launch) {
    std::vector<std::string> parts = best;
    double loss = 0;
    for (const compiler::Candidate &candidate : std::span(launches[launch]).subspan(1)) {
      parts[launch] = candidate.configuration;
      loss = std::max(loss, candidate.predictedSeconds - launches[launch].front().predictedSeconds);
      byLoss.emplace(loss, tuner::joinWords(parts));
    }
  }
  std::vector<std::string> lines{tuner::joinWords(best)};
  for (auto &[loss, line] : byLoss)
    lines.push_back(std::move(line));
  return lines;
}

} // namespace heddle::api
