#include "api/jit/Builder.h"

#include "compiler/frontend/Frontend.h"
#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "tuner/Fields.h"
#include "tuner/Tuner.h"

namespace heddle::api {
namespace {

std::string textOf(const tuner::CaseKey &key) {
  return concat(key.bucket, "|", key.layout, "|", key.arch, "|", key.card, "|", key.smCount);
}

/// A stored configuration is only advice. A fault that is not its own comes again without it.
bool succeeds(compiler::Request request, const std::string &configuration,
              const std::function<void(const compiler::Request &)> &use) {
  request.configuration = configuration;
  try {
    use(request);
    return true;
  } catch (const Error &) {
    return false;
  }
}

/// Leaves out the launches whose fields the compiler refuses.
std::string legalPartOf(std::vector<std::string> fields, const compiler::Request &request) {
  for (std::size_t launch = 0; launch < fields.size(); ++launch) {
    std::vector<std::string> alone(fields.size());
    alone[launch] = fields[launch];
    if (!fields[launch].empty() &&
        !succeeds(request, tuner::joinByLaunch(alone), [](const compiler::Request &part) {
          compiler::PlannedProgram(part).candidates(compiler::Configuration(part.configuration));
        }))
      fields[launch].clear();
  }
  return tuner::joinByLaunch(fields);
}

} // namespace

frontend::Program readProgram(const std::string &path, const std::string &kernel) {
  return frontend::parseProgram(runtime::readFile(path, sourceReadLimit), path, kernel);
}

tuner::Toolchain toolchainOf(const std::optional<compiler::Assembler> &assembler) {
  return {std::string(compiler::buildId()), assembler ? "ptxas " + assembler->version() : "ptx"};
}

Builder::Builder(frontend::Program checked, Options chosen)
    : program(std::move(checked)), options(std::move(chosen)),
      fixed(options.fixed.begin(), options.fixed.end()), cache(options.cache) {
  if (!options.arch.empty())
    compiler::Target::forArch(options.arch);
  if (options.maxSms < 0)
    fail("the most SMs to use must be positive, or 0 for all, but it is ", options.maxSms);
}

compiler::Request Builder::requestFor(const Platform &platform, plan::Bindings example) const {
  return {.program = program,
          .target = platform.target,
          .options = {options.fastAccum, options.deterministic, options.requireFast},
          .fixed = fixed,
          .example = std::move(example),
          .configuration = options.configuration};
}

void Builder::remember(const tuner::CaseKey &key, const std::string &configuration) {
  std::lock_guard lock(mutex);
  remembered[textOf(key)] = configuration;
}

std::optional<std::string> Builder::findTuned(const tuner::CaseKey &key) {
  std::lock_guard lock(mutex);
  if (auto found = remembered.find(textOf(key)); found != remembered.end())
    return found->second;
  std::optional<tuner::Tuned> tuned = cache.findTuned(key);
  return tuned ? std::optional(tuned->configuration) : std::nullopt;
}

std::string_view
Builder::withBestConfiguration(const Platform &platform, const compiler::Request &request,
                               const std::function<void(const compiler::Request &)> &use) {
  auto serves = [&](const std::string &configuration) {
    return !configuration.empty() && succeeds(request, configuration, use);
  };
  if (serves(findTuned(tuner::caseOf(request, platform.card)).value_or("")))
    return "tuned";
  std::vector<std::string> shared = tuner::findSharedFields(request, platform.card, cache);
  if (serves(tuner::joinByLaunch(shared)) || serves(legalPartOf(shared, request)))
    return "shared";
  use(request);
  return options.configuration.empty() ? "default" : "pinned";
}

Build Builder::compile(const Platform &platform, const compiler::Request &request) {
  Build build;
  build.origin = withBestConfiguration(platform, request, [&](const compiler::Request &best) {
    build.compiled = compiler::compile(best);
  });
  return build;
}

tuner::Binary Builder::assemble(const Platform &platform, compiler::Compiled compiled) const {
  std::optional<compiler::Assembler> assembler = platform.findAssembler();
  std::string image =
      assembler ? assemble(*assembler, platform.cubinArch, compiled).cubin : compiled.ptx;
  return {std::move(compiled.plan), std::move(image), compiled.configuration};
}

compiler::Assembly Builder::assemble(const compiler::Assembler &assembler, std::string_view arch,
                                     compiler::Compiled &compiled) const {
  compiler::Assembly assembly = assembler.assemble(compiled.ptx, arch);
  for (compiler::LaunchReport &launch : compiled.launches)
    if (const compiler::EntryResources *resources = assembly.find(launch.entry))
      launch.addSpills(resources->spillStoreBytes + resources->spillLoadBytes);
  if (options.requireFast)
    compiler::requireFast(compiled.launches);
  return assembly;
}

tuner::Binary Builder::obtain(const Platform &platform, plan::Bindings example) {
  std::optional<compiler::Assembler> assembler = platform.findAssembler();
  tuner::Toolchain toolchain = toolchainOf(assembler);
  if (assembler && platform.cubinArch != platform.target.arch)
    toolchain.assembler += " for " + platform.cubinArch;

  std::optional<tuner::Binary> binary;
  auto findOrCompile = [&](const compiler::Request &request) {
    binary = cache.findKernel(request, toolchain);
    if (binary) {
      ++cacheHits;
      return;
    }
    binary = assemble(platform, compiler::compile(request));
    ++compiles;
    cache.storeKernel(request, toolchain, *binary);
  };
  withBestConfiguration(platform, requestFor(platform, std::move(example)), findOrCompile);
  return std::move(*binary);
}

std::vector<std::string> Builder::configurations(const Platform &platform,
                                                 plan::Bindings example) const {
  auto launches = compiler::PlannedProgram(requestFor(platform, std::move(example)))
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
