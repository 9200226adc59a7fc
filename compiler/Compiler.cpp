#include "compiler/Compiler.h"

#include "compiler/Backend.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline.h"
#include "compiler/analysis/Fingerprint.h"
#include "compiler/analysis/StoredValues.h"
#include "compiler/equations/Import.h"
#include "compiler/forms/Form.h"
#include "runtime/plan/Message.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/thread.h"

namespace heddle::compiler {

namespace {

/// One compile, with a context of its own so that compiles share nothing.
class Session {
public:
  explicit Session(const Request &request);

  /// Runs the passes up to the last one of `level`.
  expr::KernelOp lower(Context &context, Level level);
  Context makeContext(bool isFallback) const;
  mlir::ModuleOp module() { return *owner; }

  const Request &request;
  plan::Bindings example;
  /// If set, the other launches are dropped once the program has been planned.
  std::optional<size_t> onlyLaunch;

private:
  MLIRContext mlir{MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> owner;
  std::string diagnostics;
};

} // namespace

Session::Session(const Request &request) : request(request), example(request.fixed) {
  example.insert(request.example.begin(), request.example.end());
  example = completeExample(request.program.signature, example);
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir.appendDialectRegistry(registry);
  mlir.loadAllAvailableDialects();
  mlir.getDiagEngine().registerHandler(
      [this](mlir::Diagnostic &diagnostic) { diagnostics += diagnostic.str(); });
  owner = mlir::ModuleOp::create(mlir::UnknownLoc::get(&mlir));
}

Context Session::makeContext(bool isFallback) const {
  Context context{request.target, request.options,
                  Facts(example, !isFallback, !request.example.empty())};
  if (isFallback) {
    context.options.requireFast = false;
    context.entrySuffix = "_any";
  } else {
    context.configuration = Configuration(request.configuration);
  }
  return context;
}

expr::KernelOp Session::lower(Context &context, Level level) {
  expr::KernelOp kernel = importProgram(request.program, request.fixed, module(), context);
  for (const Pass &pass :
       pipeline().take_while([&](const Pass &pass) { return pass.level <= level; })) {
    if (onlyLaunch && pass.run == buildTiles)
      for (auto [number, launch] : llvm::enumerate(launchesOf(kernel)))
        if (number != *onlyLaunch)
          launch->erase();
    pass.run(kernel, context);
    // A fault of ours must end as a message and not as a wrong number. The last level is large,
    // and LLVM checks it anyway.
    if (pass.level != Level::Llvm && failed(mlir::verify(kernel)))
      fail("internal error after ", pass.name.str(), ": ", diagnostics);
  }
  context.variant.guards = context.facts.guards();
  context.variant.preferences = context.facts.preferences();
  return kernel;
}

/// An equation may be a chain of 100,000 operations, which the passes follow by recursion.
template <typename Work>
static auto onLargeStack(Work work) {
  constexpr unsigned stackBytes = 512 << 20;
  std::optional<decltype(work())> result;
  std::exception_ptr fault;
  llvm::thread(std::optional(stackBytes), [&] {
    try {
      result = work();
    } catch (...) {
      fault = std::current_exception();
    }
  }).join();
  if (fault)
    std::rethrow_exception(fault);
  return std::move(*result);
}

static Compiled compileSome(const Request &request, std::optional<size_t> onlyLaunch) {
  return onLargeStack([&] {
    Session session(request);
    session.onlyLaunch = onlyLaunch;
    Compiled compiled{.plan = {request.program.signature, request.target.arch, request.fixed},
                      .example = session.example};
    Context context = session.makeContext(/*isFallback=*/false);
    session.lower(context, Level::Llvm);
    compiled.plan.variants.push_back(context.variant);
    compiled.launches = context.reports;
    for (const LaunchReport &launch : compiled.launches)
      compiled.configuration += (compiled.configuration.empty() ? "" : " ") + launch.configuration;
    if (request.withFallback && !context.variant.guards.empty()) {
      Context fallback = session.makeContext(/*isFallback=*/true);
      session.lower(fallback, Level::Llvm);
      compiled.plan.variants.push_back(fallback.variant);
    }
    compiled.ptx = runBackend(session.module(), request.target, Output::Ptx);
    return compiled;
  });
}

Compiled compile(const Request &request) { return compileSome(request, std::nullopt); }

Compiled compileLaunch(const Request &request, size_t launch) {
  return compileSome(request, launch);
}

std::vector<Fingerprint> fingerprintLaunches(const Request &request) {
  return onLargeStack([&] {
    Session session(request);
    Context context = session.makeContext(/*isFallback=*/false);
    std::vector<Fingerprint> fingerprints;
    for (Operation *launch : launchesOf(session.lower(context, Level::Expr)))
      fingerprints.push_back(fingerprintOf(launch, context.facts));
    return fingerprints;
  });
}

std::vector<StoredValue> listStoredValues(const Request &request) {
  return onLargeStack([&] {
    Session session(request);
    Context context = session.makeContext(/*isFallback=*/false);
    return storedValuesOf(session.lower(context, Level::Expr), request);
  });
}

std::string printIR(const Request &request, Level level) {
  return onLargeStack([&] {
    Session session(request);
    Context context = session.makeContext(/*isFallback=*/false);
    session.lower(context, level);
    if (level == Level::Llvm)
      return runBackend(session.module(), request.target, Output::Llvm);
    std::string text;
    llvm::raw_string_ostream stream(text);
    session.module().print(stream);
    return text;
  });
}

/// Leaves out what the model puts far behind, but keeps the best of each kind, since the model is
/// least sure across kinds.
static std::vector<Candidate> shortlist(const Choices &launch, bool isConstrained) {
  constexpr size_t mostCandidates = 250, leastOfKind = 4;
  constexpr double hopeless = 1.6;
  std::map<std::string, size_t> seen;
  std::vector<Candidate> candidates;
  constexpr std::string_view kindKeys[] = {"warps",    "cluster", "mma",        "copy",  "swap",
                                           "pingpong", "overlap", "persistent", "repack"};
  for (const Ranked &ranked : launch.ranked) {
    const Schedule &schedule = ranked.schedule;
    double slowdown = ranked.seconds / launch.ranked.front().seconds;
    bool isRare = seen[Configuration::print(schedule, kindKeys, 0)]++ <
                  (slowdown < hopeless ? leastOfKind : 1);
    if (isRare || (candidates.size() < mostCandidates && (isConstrained || slowdown < hopeless)))
      candidates.push_back(
          {Configuration::print(schedule, launch.form->keys(), launch.number), ranked.seconds});
  }
  return candidates;
}

std::vector<std::vector<Candidate>> listCandidates(const Request &request) {
  return onLargeStack([&] {
    Session session(request);
    Context context = session.makeContext(/*isFallback=*/false);
    std::vector<std::vector<Candidate>> candidates;
    for (const Choices &launch : findChoices(session.lower(context, Level::Expr), context))
      candidates.push_back(shortlist(launch, !request.configuration.empty()));
    return candidates;
  });
}

std::string_view llvmVersion() { return LLVM_VERSION_STRING; }

} // namespace heddle::compiler
