// Tries decisions of the fuser the other way: storing what it inlined, recomputing what it stored,
// and keeping apart what it merged. A trial fuses again only the equations of the launches that it
// touches, and is made only if a bound on its gain is worth having, so the work grows in step with
// the program.

#include "compiler/planning/Trials.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/planning/Estimator.h"

#include "llvm/ADT/StringSet.h"

namespace heddle::compiler {

using namespace expr;
using Launches = llvm::SetVector<EquationOp>;

namespace {

class Trials {
public:
  Trials(KernelOp plan, KernelOp original, const TraitsByName &traits, Decisions decisions,
         Context &context);
  bool tryStoring(EquationOp equation);
  bool tryRecomputing(EquationOp equation);
  bool tryApart(EquationOp equation);

private:
  Estimate estimate(ArrayRef<EquationOp> launches);
  double secondsToMove(Value tensor) const {
    return estimateBytes(tensorTypeOf(tensor), context.facts) / context.target.memoryBytesPerSecond;
  }
  /// Whether nearly all of its time goes to starting and ending.
  bool isTiny(EquationOp launch) { return estimate(launch).leastSeconds < launchSeconds / 20; }
  bool hasSibling(EquationOp launch);
  /// The launch that stores a tensor of either kernel, if one does.
  EquationOp writerOf(Value tensor) const;
  /// The original equations that launches compute, in order.
  SmallVector<EquationOp> equationsOf(ArrayRef<EquationOp> launches) const;
  void addReaders(Value tensor, Launches &launches) const;
  void noteCover(EquationOp launch, bool isAdded);
  bool tryWith(Names Decisions::*kind, ArrayRef<StringAttr> names, const Launches &launches);
  bool splice(KernelOp region, const Launches &launches);

  KernelOp plan;
  const TraitsByName &traits;
  Decisions decisions;
  Context &context;
  DenseMap<StringAttr, TensorOp> tensors;
  DenseMap<StringAttr, EquationOp> originals;
  /// The launches that compute each original equation.
  DenseMap<Operation *, Launches> covering;
  /// The trials that failed, by what they were and what they were made on.
  llvm::StringSet<> failed;
  /// The sum of the squares of the large trials' counts of equations.
  size_t effort = 0;
};

} // namespace

Trials::Trials(KernelOp plan, KernelOp original, const TraitsByName &traits, Decisions decisions,
               Context &context)
    : plan(plan), traits(traits), decisions(std::move(decisions)), context(context) {
  for (auto tensor : plan.getOps<TensorOp>())
    tensors[tensor.getNameAttr()] = tensor;
  for (auto equation : original.getOps<EquationOp>())
    originals[nameOfTensor(soleWriteOf(equation).getTensor())] = equation;
  for (auto launch : plan.getOps<EquationOp>())
    noteCover(launch, /*isAdded=*/true);
}

Estimate Trials::estimate(ArrayRef<EquationOp> launches) {
  Estimate total;
  for (EquationOp launch : launches) {
    Estimate one = context.estimator->estimate(launch, fuseEquations);
    total = {total.seconds + one.seconds, total.leastSeconds + one.leastSeconds,
             total.isRefused || one.isRefused};
  }
  return total;
}

EquationOp Trials::writerOf(Value tensor) const {
  for (Operation *user : tensors.lookup(nameOfTensor(tensor))->getUsers())
    if (isa<WriteOp>(user))
      return launchOf(user);
  return nullptr;
}

SmallVector<EquationOp> Trials::equationsOf(ArrayRef<EquationOp> launches) const {
  llvm::SetVector<EquationOp> equations;
  for (EquationOp launch : launches)
    for (auto write : launch.getOps<WriteOp>())
      equations.insert(originals.lookup(nameOfTensor(write.getTensor())));
  for (size_t next = 0; next < equations.size(); ++next)
    for (ReadOp read : collect<ReadOp>(equations[next]))
      if (EquationOp source = originals.lookup(nameOfTensor(read.getTensor()));
          source && !writerOf(read.getTensor()))
        equations.insert(source);
  SmallVector<EquationOp> ordered(equations.getArrayRef());
  llvm::sort(ordered, [](EquationOp a, EquationOp b) { return a->isBeforeInBlock(b); });
  return ordered;
}

void Trials::noteCover(EquationOp launch, bool isAdded) {
  for (EquationOp equation : equationsOf(launch))
    isAdded ? covering[equation].insert(launch) : covering[equation].remove(launch);
}

void Trials::addReaders(Value tensor, Launches &launches) const {
  for (auto &[launch, reads] : findReaders(tensors.lookup(nameOfTensor(tensor))))
    launches.insert(launch);
}

/// Whether a reduction reads the tensor, perhaps through a cast, and so may compute it many times.
static bool feedsReduction(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    return isa<ReadOp>(user) && isa<ReduceOp>(user->getParentOp());
  });
}

bool Trials::tryStoring(EquationOp equation) {
  constexpr size_t mostLaunches = 8;
  constexpr int dearInstructions = 16, leastReuse = 8;
  Value tensor = soleWriteOf(equation).getTensor();
  Launches launches = covering.lookup(equation);
  if (writerOf(tensor) || launches.empty() || decisions.recomputed.contains(nameOfTensor(tensor)))
    return false;
  // Only what a reduction repeats, or dear work that far more points use, can be cheaper stored,
  // unless its launch is refused or slow.
  auto isBroadcast = [&](Operation *user) {
    return traits.lookup(nameOfTensor(tensor)).instructions >= dearInstructions &&
           equation.getIndices().size() > 1 &&
           estimatePoints(launchOf(user).getIndices(), context.facts) >=
               leastReuse * estimatePoints(equation.getIndices(), context.facts);
  };
  bool isRepeated = !hasLoop(equation) &&
                    (feedsReduction(tensor) || llvm::any_of(tensor.getUsers(), isBroadcast));
  auto hasSeveralLoops = [](EquationOp launch) { return collect<ReduceOp>(launch).size() > 1; };
  if (!isRepeated && !(hasLoop(equation) && llvm::any_of(launches, hasSeveralLoops)))
    return false;
  Estimate now = estimate(launches.getArrayRef());
  if (!isRepeated && !now.isRefused &&
      now.seconds < 2 * (now.leastSeconds + 2 * secondsToMove(tensor)))
    return false;

  // It may then go into the launch of the product that it follows, and take that one's place.
  double least = now.leastSeconds + secondsToMove(tensor) + launchSeconds;
  for (EquationOp launch : SmallVector<EquationOp>(launches.getArrayRef()))
    for (ReadOp read : collect<ReadOp>(launch)) {
      EquationOp writer = writerOf(read.getTensor());
      if (writer && !isSettled(soleWriteOf(writer)) &&
          traits.lookup(nameOfTensor(read.getTensor())).isProductSized &&
          read.getTensor().getType().getShape() == tensorTypeOf(tensor).getShape()) {
        launches.insert(writer);
        addReaders(read.getTensor(), launches);
      }
    }
  // Or it may share a pass over its inputs with their other readers.
  for (ReadOp read : collect<ReadOp>(equation))
    if (read.getTensor().getType().getShape() == tensorTypeOf(tensor).getShape())
      for (auto &[launch, reads] : findReaders(tensors.lookup(nameOfTensor(read.getTensor()))))
        if (productsIn(launch).empty() && launches.size() < mostLaunches && launches.insert(launch))
          least -= launchSeconds;
  return Estimator::isClearlyFaster(least, now.seconds) &&
         tryWith(&Decisions::stored, nameOfTensor(tensor), launches);
}

/// Whether a tiny launch starts from the same temporary, so that the two can be under way at once.
bool Trials::hasSibling(EquationOp launch) {
  return llvm::any_of(launch.getOps<ReadOp>(), [&](ReadOp read) {
    return declarationOf(read.getTensor()).getRole() == Role::Temporary &&
           llvm::any_of(findReaders(read.getTensor()), [&](auto &reader) {
             return reader.first != launch && !readsWhatWrites(reader.first, launch) &&
                    isTiny(reader.first);
           });
  });
}

bool Trials::tryRecomputing(EquationOp equation) {
  Value tensor = soleWriteOf(equation).getTensor();
  EquationOp writer = writerOf(tensor);
  if (!writer || hasLoop(equation) || equation.getCopy() ||
      declarationOf(tensor).getRole() != Role::Temporary ||
      decisions.stored.contains(nameOfTensor(tensor)) || llvm::any_of(tensor.getUsers(), isSettled))
    return false;
  if (context.target.hasDependentLaunch && !hasLoop(writer) && isTiny(writer) && hasSibling(writer))
    return false;
  Launches launches;
  launches.insert(writer);
  // A tiny launch is saved only if all that it stores is recomputed.
  SmallVector<StringAttr> names;
  for (auto write : writer.getOps<WriteOp>())
    if (StringAttr other = nameOfTensor(write.getTensor());
        other != nameOfTensor(tensor) && !hasLoop(writer) && isTiny(writer) &&
        declarationOf(write.getTensor()).getRole() == Role::Temporary &&
        !decisions.stored.contains(other) && llvm::none_of(write.getTensor().getUsers(), isSettled))
      names.push_back(other);
  names.push_back(nameOfTensor(tensor));
  for (StringAttr name : names)
    addReaders(tensors.lookup(name), launches);
  double now = estimate(launches.getArrayRef()).seconds;
  double gain = launches.size() * secondsToMove(tensor) +
                std::min(estimate(writer).seconds, 2 * launchSeconds);
  return (names.size() > 1 || Estimator::isClearlyFaster(now - gain, now)) &&
         tryWith(&Decisions::recomputed, names, launches);
}

bool Trials::tryApart(EquationOp equation) {
  Value tensor = soleWriteOf(equation).getTensor();
  EquationOp launch = writerOf(tensor);
  if (!launch || !hasLoop(launch) || llvm::hasSingleElement(launch.getOps<WriteOp>()))
    return false;
  Estimate now = estimate(launch);
  return (now.isRefused || now.seconds > 2 * (now.leastSeconds + launchSeconds)) &&
         tryWith(&Decisions::apart, nameOfTensor(tensor),
                 Launches(llvm::from_range, ArrayRef(launch)));
}

/// The last of the names is the one that the trial is about.
bool Trials::tryWith(Names Decisions::*kind, ArrayRef<StringAttr> names, const Launches &launches) {
  StringAttr name = names.back();
  SmallVector<EquationOp> equations = equationsOf(launches.getArrayRef());
  // Fusing takes the square of their count, and each of them may ask for a trial of its own.
  constexpr size_t fewEquations = 32, mostEffort = 400'000;
  bool isLarge = equations.size() > fewEquations;
  if (isLarge && effort > mostEffort)
    return false;
  std::multiset<std::string> before;
  std::string trial =
      std::to_string(llvm::find(equations, originals.lookup(name)) - equations.begin());
  trial += kind == &Decisions::stored ? 's' : kind == &Decisions::apart ? 'a' : 'r';
  trial += std::to_string(names.size());
  for (EquationOp launch : launches)
    trial += *before.insert(Footprint(launch, context.facts).key);
  if (!failed.insert(trial).second)
    return false;
  effort += isLarge ? equations.size() * equations.size() : 0;

  Builder b(plan.getLoc(), plan.getContext());
  mlir::OwningOpRef<KernelOp> region = KernelOp::create(b, plan.getName());
  b.createBlock(&region->getRegion());
  DenseMap<StringAttr, Value> declared;
  Decisions changed;
  auto declare = [&](TensorOp tensor) {
    StringAttr own = tensor.getNameAttr();
    if (!declared.contains(own)) {
      declared[own] = Builder::atStart(region->getBody()).clone(*tensor)->getResult(0);
      for (Names Decisions::*each : {&Decisions::stored, &Decisions::recomputed, &Decisions::apart})
        if ((decisions.*each).contains(own))
          (changed.*each).insert(own);
      for (Operation *user : tensors.lookup(own)->getUsers())
        if (!launches.contains(launchOf(user)))
          changed.exported.insert(own);
    }
    return declared[own];
  };
  for (EquationOp equation : equations)
    copyWork(b, equation, declare);
  (changed.*kind).insert_range(names);
  Context scratch{context.target, context.options, context.facts.afresh()};
  Fuser(scratch, traits, changed).run(*region);

  // Launches that stay as they were must not hide a gain in the others.
  double now = estimate(launches.getArrayRef()).seconds, then = 0;
  for (auto launch : region->getOps<EquationOp>()) {
    if (auto same = before.find(Footprint(launch, context.facts).key); same != before.end()) {
      before.erase(same);
      now -= estimate(launch).seconds;
    } else {
      then += estimate(launch).seconds;
    }
  }
  // The model flatters an operand that is computed from memory, since it counts no spills.
  bool isOperand = kind == &Decisions::stored && !traits.lookup(name).hasProduct;
  // Several names are tried to save a tiny launch, whose cost is known far better than the time of
  // a long one.
  bool isBetter = isOperand          ? then < now
                  : names.size() > 1 ? then < now - launchSeconds / 4
                                     : Estimator::isClearlyFaster(then, now);
  if (!isBetter || !splice(*region, launches))
    return false;
  llvm::for_each(scratch.facts.guards(), std::bind_front(&Facts::assume, &context.facts));
  (decisions.*kind).insert_range(names);
  failed.erase(trial);
  return true;
}

/// Puts the launches of `region` in the place of `launches`, if each has a place after what it
/// reads and before what reads it.
bool Trials::splice(KernelOp region, const Launches &launches) {
  auto later = [](Operation *a, Operation *b) { return a->isBeforeInBlock(b) ? b : a; };
  Operation *first = *llvm::min_element(
      launches, [](EquationOp a, EquationOp b) { return a->isBeforeInBlock(b); });
  // Each goes right behind a launch of the plan.
  SmallVector<std::pair<EquationOp, Operation *>> places;
  DenseMap<StringAttr, Operation *> written;
  for (auto launch : region.getOps<EquationOp>()) {
    Operation *place = first;
    SmallVector<Operation *> readers;
    for (Value tensor : inputsOf(launch)) {
      StringAttr name = nameOfTensor(tensor);
      bool writes = llvm::any_of(launch.getOps<WriteOp>(),
                                 [&](WriteOp write) { return write.getTensor() == tensor; });
      place = later(place, written.lookup_or(name, first));
      for (Operation *user : tensors.lookup(name)->getUsers()) {
        Operation *other = plan.getBody()->findAncestorOpInBlock(*user);
        bool isReplaced = launches.contains(launchOf(user));
        if (isa<ViewOp>(user))
          return false;
        if (writes && !isReplaced)
          readers.push_back(other);
        else if (isa<WriteOp>(user) && (writes || !isReplaced))
          place = later(place, other);
      }
    }
    if (llvm::any_of(readers, [&](Operation *reader) { return !place->isBeforeInBlock(reader); }))
      return false;
    for (auto write : launch.getOps<WriteOp>())
      written[nameOfTensor(write.getTensor())] = place;
    places.emplace_back(launch, place);
  }

  for (EquationOp launch : launches)
    noteCover(launch, /*isAdded=*/false);
  SmallVector<EquationOp> added;
  for (auto [launch, place] : llvm::reverse(places)) {
    Builder b(place);
    b.setInsertionPointAfter(place);
    added.push_back(cast<EquationOp>(copyWork(b, launch, [&](TensorOp tensor) -> Value {
      TensorOp own = tensors.lookup(tensor.getNameAttr());
      if (tensor.getNote())
        own.setNoteAttr(tensor.getNoteAttr());
      return own;
    })));
  }
  for (EquationOp launch : launches)
    launch.erase();
  for (EquationOp launch : added)
    noteCover(launch, /*isAdded=*/true);
  return true;
}

void tryAlternatives(KernelOp plan, KernelOp original, const TraitsByName &traits,
                     Decisions decisions, Context &context) {
  Trials trials(plan, original, traits, std::move(decisions), context);
  auto equations = llvm::to_vector(original.getOps<EquationOp>());
  for (auto attempt : {&Trials::tryApart, &Trials::tryStoring, &Trials::tryRecomputing})
    for (EquationOp equation : llvm::reverse(equations))
      (trials.*attempt)(equation);
}

} // namespace heddle::compiler
