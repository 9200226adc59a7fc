#include "compiler/Compiler.h"

#include "compiler/Threads.h"
#include "compiler/Variant.h"
#include "compiler/nvvm/Backend.h"
#include "compiler/planning/StoredValues.h"
#include "runtime/plan/Message.h"

#include "llvm/Config/llvm-config.h"

namespace heddle::compiler {

struct PlannedProgram::State {
  explicit State(const Request &request);

  Request request;
  plan::Bindings example;
  /// Each program has its own, so that programs share nothing.
  MLIRContext mlir;
  std::optional<Variant> main;
};

PlannedProgram::State::State(const Request &request) : request(request), example(request.fixed) {
  example.insert(request.example.begin(), request.example.end());
  example = completeExample(request.program.signature, example);
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir.appendDialectRegistry(registry);
  mlir.loadAllAvailableDialects();
  main.emplace(this->request, example, /*isFallback=*/false, mlir);
}

// MLIR is used only on our threads: a caller's may be exiting, with its thread-locals destroyed.
PlannedProgram::PlannedProgram(const Request &request) {
  onLargeStack([&] { state = std::make_unique<State>(request); });
}
PlannedProgram::~PlannedProgram() {
  onLargeStack([&] { state.reset(); });
}

static Compiled package(const Request &request, const plan::Bindings &example, Variant::Code code) {
  Compiled compiled{.plan = {request.program.signature, request.target.arch, request.fixed},
                    .ptx = joinPtx(code.modules),
                    .launches = std::move(code.reports),
                    .example = example};
  compiled.plan.variants.push_back(std::move(code.variant));
  for (const LaunchReport &launch : compiled.launches)
    compiled.configuration += (compiled.configuration.empty() ? "" : " ") + launch.configuration;
  return compiled;
}

Compiled PlannedProgram::compile(const Configuration &configuration) const {
  const Request &request = state->request;
  Compiled compiled;
  onLargeStack([&] {
    compiled = package(request, state->example, state->main->compile(configuration));
    if (request.options.requireFast)
      requireFast(compiled.launches);
    if (!request.withFallback || compiled.plan.variants.front().guards.empty())
      return;
    Variant::Code fallback =
        Variant(request, state->example, /*isFallback=*/true, state->mlir).compile({});
    compiled.plan.variants.push_back(fallback.variant);
    fallback.modules.insert(fallback.modules.begin(), compiled.ptx);
    compiled.ptx = joinPtx(fallback.modules);
  });
  return compiled;
}

std::vector<Compiled> PlannedProgram::compileAlike(std::span<const size_t> launches,
                                                   const Configuration &fields) const {
  std::vector<Compiled> compiled;
  onLargeStack([&] {
    for (Variant::Code &code : state->main->compileAlike(launches, fields))
      compiled.push_back(package(state->request, state->example, std::move(code)));
  });
  return compiled;
}

std::string PlannedProgram::print(Level level, const Configuration &configuration) const {
  std::string text;
  onLargeStack([&] { text = state->main->print(level, configuration); });
  return text;
}

std::vector<size_t> PlannedProgram::firstAlike(const Configuration &configuration) const {
  return state->main->firstAlike(configuration);
}

bool PlannedProgram::accepts(size_t launch, const Configuration &fields) const {
  try {
    onLargeStack([&] { state->main->choose(launch, fields); });
    return true;
  } catch (const Error &) {
    return false;
  }
}

std::vector<Fingerprint> PlannedProgram::fingerprints() const {
  std::vector<Fingerprint> fingerprints;
  onLargeStack([&] {
    Facts facts = state->main->facts().afresh();
    for (auto launch : state->main->kernel().getOps<expr::LaunchOp>())
      fingerprints.push_back(fingerprintOf(launch, facts));
  });
  return fingerprints;
}

std::vector<StoredValue> PlannedProgram::storedValues() const {
  std::vector<StoredValue> values;
  onLargeStack([&] {
    values = storedValuesOf(state->main->kernel(), state->request.program, state->request.fixed);
  });
  return values;
}

/// Leaves out what the model puts far behind, but keeps the best of each kind, since the model is
/// least sure across kinds.
static std::vector<Candidate> shortlist(ArrayRef<Ranked> all, const Form &form, int number,
                                        bool isConstrained) {
  constexpr size_t mostCandidates = 250, leastOfKind = 4;
  constexpr double hopeless = 1.6;
  std::map<std::string, size_t> seen;
  std::vector<Candidate> candidates;
  constexpr std::string_view kindKeys[] = {"warps",    "cluster", "mma",        "copy",  "swap",
                                           "pingpong", "overlap", "persistent", "repack"};
  for (const Ranked &ranked : all) {
    const Schedule &schedule = ranked.schedule;
    double slowdown = ranked.seconds / all.front().seconds;
    bool isRare = seen[schedule.print(kindKeys)]++ < (slowdown < hopeless ? leastOfKind : 1);
    if (isRare || (candidates.size() < mostCandidates && (isConstrained || slowdown < hopeless)))
      candidates.push_back({schedule.print(form.keys, number), ranked.seconds});
  }
  return candidates;
}

std::vector<std::vector<Candidate>>
PlannedProgram::candidates(const Configuration &configuration) const {
  std::vector<std::vector<Candidate>> candidates;
  onLargeStack([&] {
    Variant &main = *state->main;
    for (auto [launch, ranked] : llvm::enumerate(main.rank(configuration)))
      candidates.push_back(shortlist(ranked, main.formOf(launch), main.numberOf(launch),
                                     !configuration.fields().empty()));
  });
  return candidates;
}

std::string_view llvmVersion() { return LLVM_VERSION_STRING; }

} // namespace heddle::compiler
