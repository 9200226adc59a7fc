#include "compiler/Variant.h"

#include "compiler/Threads.h"
#include "compiler/analysis/Concurrency.h"
#include "compiler/equations/Import.h"
#include "compiler/equations/Rewriting.h"
#include "compiler/nvvm/Backend.h"
#include "compiler/planning/Estimator.h"
#include "compiler/planning/Traffic.h"
#include "runtime/plan/Message.h"

#include "mlir/IR/Verifier.h"

namespace heddle::compiler {

using namespace expr;

/// A fault of ours must end as a message and not as a wrong number.
static void verifyAfter(StringRef pass, KernelOp kernel) {
  std::string diagnostics;
  mlir::ScopedDiagnosticHandler handler(
      kernel.getContext(), [&, thread = llvm::get_threadid()](mlir::Diagnostic &diagnostic) {
        if (thread == llvm::get_threadid())
          diagnostics +=
              concat(causeAt(diagnostic.getLocation(), "", "", 0).place(), ": ", diagnostic.str());
        return mlir::success(thread == llvm::get_threadid());
      });
  if (failed(mlir::verify(kernel)))
    fail("internal error after ", pass.str(), ": ", diagnostics);
}

/// Gives the errors of `work` the place of a launch in the source.
static void atPlaceOf(LaunchOp launch, function_ref<void()> work) {
  try {
    work();
  } catch (const Error &error) {
    fail(causeAt(launch.getLoc(), "", "", 0).place(), ": error: ", error.what());
  }
}

Variant::Variant(const Request &request, const plan::Bindings &example, bool isFallback,
                 MLIRContext &mlir)
    : suffix(isFallback ? "_any" : ""),
      context{request.target, request.options,
              Facts(example, !isFallback, !request.example.empty())},
      module(mlir::ModuleOp::create(mlir::UnknownLoc::get(&mlir))) {
  while (!tryPlan(request))
    context = {context.target, context.options, context.facts.afresh()};
  verifyAfter("planning", planned);
  for (auto [op, first] : findGroups(planned, context))
    atPlaceOf(op, [&] {
      Footprint footprint(op, context.facts);
      launches.push_back({op, footprint, mapper.map(op, footprint, context)});
      if (first + 1 < launches.size() && !op.getRepeats())
        launches.back().leader = first;
    });
}

/// Fails if an overwritten input turns out to need a copy, and then notes that in the options.
bool Variant::tryPlan(const Request &request) {
  module->getBody()->clear();
  planned = importProgram(request.program, request.fixed, *module, context);
  Estimator estimator(trialPasses(), mapper, context);
  context.estimator = &estimator;
  for (const Pass &pass : pipeline())
    if (pass.level == Level::Expr)
      pass.run(planned, context);
  context.estimator = nullptr;
  bool isSafe = true;
  for (const plan::InPlace &pair : context.options.inPlace)
    if (!llvm::is_contained(context.variant.inPlace, pair)) {
      if (!context.options.copied.insert(pair.input).second)
        fail("internal error: the copy of '", pair.input, "' comes too late");
      isSafe = false;
    }
  return isSafe;
}

std::vector<Fields> Variant::fieldsOfEach(const Configuration &configuration) const {
  auto mapped = llvm::map_to_vector(
      launches, [](const Launch &launch) -> const MappedLaunch * { return &launch.model.mapped; });
  return dealFields(configuration, mapped);
}

std::vector<std::vector<Ranked>> Variant::rank(const Configuration &configuration) {
  std::lock_guard lock(formsMutex);
  std::vector<std::vector<Ranked>> ranked;
  for (auto [launch, fields] : llvm::zip(launches, fieldsOfEach(configuration)))
    ranked.push_back(launch.model.mapped.rank(fields));
  return ranked;
}

std::vector<size_t> Variant::firstAlike(const Configuration &configuration) const {
  std::map<std::pair<const LaunchModel *, std::map<std::string, std::string>>, size_t> known;
  std::vector<size_t> first;
  for (auto [launch, fields] : llvm::zip(launches, fieldsOfEach(configuration))) {
    std::map<std::string, std::string> values;
    for (const Configuration::Field &field : fields)
      values[field.key] = field.value;
    first.push_back(known.try_emplace({&launch.model, values}, first.size()).first->second);
  }
  return first;
}

Variant::Entries Variant::chooseEntries(const Configuration &configuration) {
  Entries entries;
  for (auto [launch, ranked] : llvm::enumerate(rank(configuration))) {
    auto same = llvm::find_if(entries.list, [&](const Entry &entry) {
      return &launches[entry.first].model == &launches[launch].model &&
             entry.choice.schedule == ranked.front().schedule;
    });
    entries.ofLaunch.push_back(same - entries.list.begin());
    if (same == entries.list.end())
      entries.list.push_back({launch, ranked.front()});
    entries.list[entries.ofLaunch.back()].mayRunBeside |= launches[launch].leader.has_value();
  }
  return entries;
}

std::string Variant::nameOf(const Entry &entry) const {
  return entryName(planned, numberOf(entry.first)) + suffix;
}

void Variant::lower(Entry &entry, Level level, bool wantsPtx) const {
  LaunchModel &model = launches[entry.first].model;
  mlir::OwningOpRef<mlir::ModuleOp> own = mlir::ModuleOp::create(KernelOp(planned).getLoc());
  KernelOp kernel = model.kernel->clone();
  own->push_back(kernel);
  model.mapped.annotate(*kernel.getOps<LaunchOp>().begin(), nameOf(entry), entry.choice.schedule);
  entry.context = {context.target, context.options, model.assumed,
                   nullptr,        context.variant, entry.mayRunBeside};
  atPlaceOf(launches[entry.first].op, [&] {
    for (const Pass &pass : pipeline()) {
      if (pass.level == Level::Expr || pass.level > level)
        continue;
      pass.run(kernel, *entry.context);
      // The last level is large, and LLVM checks it anyway.
      if (pass.level != Level::Llvm)
        verifyAfter(pass.name, kernel);
    }
    if (level == Level::Llvm)
      entry.text = runBackend(*own, context.target, wantsPtx ? Output::Ptx : Output::Llvm);
    else
      llvm::raw_string_ostream(entry.text) << *own << '\n';
  });
}

/// Adds a launch to the plan: its entry's, with its own tensors and scalars in the arguments.
void Variant::link(size_t launch, const Entry &entry, int number, Facts &facts, Code &code) const {
  const Footprint &own = launches[launch].footprint, &model = launches[launch].model.footprint;
  std::map<std::string, plan::Expr> variables = own.variablesOf(model);
  auto rename = [&](plan::Expr &value) { value = value.substitute(variables); };
  plan::Launch &made = code.variant.launches.emplace_back(entry.context->variant.launches.front());
  for (plan::Argument &argument : made.arguments)
    if (auto *integer = std::get_if<plan::IntegerArgument>(&argument)) {
      rename(integer->value);
    } else if (auto *real = std::get_if<plan::RealArgument>(&argument)) {
      real->scalar = own.scalars[llvm::find(model.scalars, real->scalar) - model.scalars.begin()];
    } else if (auto *map = std::get_if<plan::TensorMapArgument>(&argument)) {
      rename(map->address);
      llvm::for_each(map->strideBytes, rename);
    }
  for (const plan::Expr &guard : entry.context->facts.guards())
    facts.assume(guard.substitute(variables));
  for (const plan::Expr &preference : entry.context->facts.preferences())
    facts.prefer(preference.substitute(variables));
  // A generator may have put scratch space of its own behind the temporaries.
  if (plan::Expr bytes = entry.context->variant.workspaceBytes;
      bytes != context.variant.workspaceBytes)
    code.variant.workspaceBytes = code.variant.workspaceBytes == context.variant.workspaceBytes
                                      ? bytes
                                      : max(code.variant.workspaceBytes, bytes);

  const Form &form = formOf(launch);
  LaunchReport &report = code.reports.emplace_back(form.report);
  report.entry = made.entry;
  report.configuration = entry.choice.schedule.print(form.keys, number);
  report.predictedSeconds = entry.choice.seconds;
  report.instructions = std::ranges::count(entry.text, ';');
  LaunchOp op = launches[launch].op;
  if (op.getRepeats()) {
    made.repeats = *op.getRepeats();
    made.isInterleaved = op.getInterleaved();
    report.notes.push_back(concat("is made for each of ", made.repeats, " steps"));
  }
  report.operations *= timesOf(op);
  report.bytes *= timesOf(op);
  report.source = causeAt(op.getLoc(), "", "", 0);
  llvm::SetVector<StringRef> names;
  for (EquationOp equation : collect<EquationOp>(op)) {
    names.insert_range(coveredBy(equation));
    if (equation.getNote())
      report.notes.insert(report.notes.begin(), equation.getNote()->str());
  }
  for (WriteOp write : collect<WriteOp>(op))
    names.insert(declarationOf(write.getTensor()).getName());
  report.equations.assign(names.begin(), names.end());
}

/// The first launch of a group waits for all of them, so the others rely on its having blocks.
void Variant::setSideBySide(Code &code) const {
  std::vector<plan::Launch> &made = code.variant.launches;
  for (auto [launch, own, report] : llvm::zip(launches, made, code.reports)) {
    plan::Expr isBeside = launch.leader ? less(0, made[*launch.leader].clusters) : 0;
    for (plan::Argument &argument : own.arguments)
      if (auto *integer = std::get_if<plan::IntegerArgument>(&argument);
          integer && integer->value == besideVariable())
        integer->value = isBeside;
    if (isBeside != 0 && own.overlapsPrevious)
      report.notes.emplace_back("may run beside the launch before it");
  }
}

static SmallVector<Operation *> operationsOf(LaunchOp launch) {
  SmallVector<Operation *> all;
  launch.walk([&](Operation *op) { all.push_back(op); });
  return all;
}

void Variant::explain(Entries &entries, Code &code) {
  std::lock_guard lock(formsMutex);
  for (Entry &entry : entries.list) {
    MappedLaunch &mapped = launches[entry.first].model.mapped;
    const plan::Launch &made = entry.context->variant.launches.front();
    entry.leastSeconds = leastSecondsOf(mapped);
    entry.choice.seconds = std::max(entry.choice.seconds, launchSeconds + entry.leastSeconds);
    entry.gaps = findGaps(mapped, entry.choice.schedule, entry.choice.seconds,
                          context.facts.estimate(made.clusters) * made.blocksPerCluster,
                          made.threadsPerBlock);
  }
  for (auto [launch, report, made, number] :
       llvm::zip(launches, code.reports, code.variant.launches, entries.ofLaunch)) {
    const Entry &entry = entries.list[number];
    const MappedLaunch &mapped = launch.model.mapped;
    bool runs = made.clusters != 0;
    double times = runs ? timesOf(launch.op) : 0;
    report.predictedSeconds = times * entry.choice.seconds;
    report.leastSeconds = times * entry.leastSeconds;
    if (mapped.nest && mapped.nest->refusal && report.form != "product")
      report.notes.push_back("not the product form, since " + mapped.nest->refusal->reason);
    for (const Gap &gap : runs ? entry.gaps : std::vector<Gap>()) {
      // A like launch has the same operations, at its own place in the source.
      SmallVector<Operation *> model = operationsOf(mapped.op);
      Operation *at = operationsOf(launch.op)[llvm::find(model, gap.at) - model.begin()];
      report.add(causeAt(at->getLoc(), gap.kind, gap.message, times * gap.seconds),
                 report.predictedSeconds);
    }
  }
  explainTraffic(planned, context, code.reports);
}

Variant::Code Variant::compile(const Configuration &configuration) {
  Entries entries = chooseEntries(configuration);
  inParallel(entries.list.size(),
             [&](size_t number) { lower(entries.list[number], Level::Llvm, /*wantsPtx=*/true); });
  Code code{context.variant};
  Facts facts = context.facts;
  DenseSet<Operation *> unread;
  for (auto [launch, number] : llvm::enumerate(entries.ofLaunch)) {
    link(launch, entries.list[number], numberOf(launch), facts, code);
    for (TensorOp tensor : launches[launch].footprint.tensors)
      if (tensor.getOriginal() && !entries.list[number].choice.schedule.repack)
        unread.insert(tensor);
  }
  // A copy that is not read stays in the plan with no blocks, so that launches keep their numbers.
  for (auto [launch, made, report] : llvm::zip(launches, code.variant.launches, code.reports))
    if (unread.contains(declarationOf(collect<WriteOp>(launch.op).front().getTensor()))) {
      made.clusters = 0;
      report.notes = {"does not run, since the product reads this operand where it is"};
      report.bytes = 0;
    }
  setSideBySide(code);
  code.variant.guards = facts.guards();
  code.variant.preferences = facts.preferences();
  if (suffix.empty())
    explain(entries, code);
  for (Entry &entry : entries.list)
    code.modules.push_back(std::move(entry.text));
  return code;
}

Ranked Variant::choose(size_t launch, const Configuration &fields) {
  std::lock_guard lock(formsMutex);
  const MappedLaunch &mapped = launches.at(launch).model.mapped;
  return mapped.rank(dealFields(fields, &mapped).front()).front();
}

std::vector<Variant::Code> Variant::compileAlike(std::span<const size_t> alike,
                                                 const Configuration &fields) {
  Entry entry{alike.front(), choose(alike.front(), fields)};
  lower(entry, Level::Llvm, /*wantsPtx=*/true);
  std::vector<Code> codes;
  for (size_t launch : alike) {
    Code &code = codes.emplace_back(Code{context.variant, {entry.text}});
    Facts facts = context.facts;
    link(launch, entry, 0, facts, code);
    code.variant.guards = facts.guards();
    code.variant.preferences = facts.preferences();
  }
  return codes;
}

std::string Variant::print(Level level, const Configuration &configuration) {
  Entries entries = chooseEntries(configuration);
  std::string text;
  llvm::raw_string_ostream out(text);
  std::lock_guard lock(formsMutex);
  if (level == Level::Expr) {
    mlir::OwningOpRef<KernelOp> copy = planned.clone();
    for (auto [op, launch, number] :
         llvm::zip(copy->getOps<LaunchOp>(), launches, entries.ofLaunch))
      launch.model.mapped.annotate(op, nameOf(entries.list[number]),
                                   entries.list[number].choice.schedule);
    out << *copy << '\n';
    return text;
  }
  for (Entry &entry : entries.list) {
    const MappedLaunch &mapped = launches[entry.first].model.mapped;
    if (level != Level::Mapping) {
      lower(entry, level, /*wantsPtx=*/false);
      out << entry.text;
      continue;
    }
    out << nameOf(entry) << ": " << mapped.form->report.form << ", "
        << entry.choice.schedule.print(mapped.form->keys) << '\n';
    compiler::print(mapped.form->map(entry.choice.schedule), out);
  }
  return text;
}

} // namespace heddle::compiler
