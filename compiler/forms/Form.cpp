#include "compiler/forms/Form.h"

#include "compiler/Rewriting.h"
#include "compiler/analysis/Alignment.h"
#include "runtime/plan/Message.h"

#include "llvm/ADT/StringExtras.h"

namespace heddle::compiler {

using namespace expr;
using Fields = SmallVector<Configuration::Field>;

tile::Axis AxisNames::make(Value index, int size) {
  std::string name = nameOfIndex(index).str();
  for (int suffix = 1; !taken.insert(StringAttr::get(index.getContext(), name)).second; ++suffix)
    name = (nameOfIndex(index) + llvm::Twine(suffix)).str();
  return {StringAttr::get(index.getContext(), name), size};
}

/// Fills in what a report says of any form.
static void describe(Operation *work, LaunchReport &report, const Facts &facts) {
  auto add = [&](StringRef name) {
    if (!llvm::is_contained(report.equations, name))
      report.equations.push_back(name.str());
  };
  for (EquationOp equation : collect<EquationOp>(work))
    llvm::for_each(coveredBy(equation), add);
  DenseSet<Operation *> tensors;
  for (Value tensor : inputsOf(work))
    if (TensorOp declaration = declarationOf(tensor); tensors.insert(declaration).second)
      report.bytes += estimateBytes(declaration.getType(), facts);
  for (WriteOp write : collect<WriteOp>(work))
    add(declarationOf(write.getTensor()).getName());
  if (auto note = work->getAttrOfType<StringAttr>("note"))
    report.notes.push_back(note.str());
}

static std::vector<Ranked> rank(const Form &form, const Fields &fields) {
  std::vector<Ranked> ranked;
  std::vector<Schedule> proposed = form.propose();
  auto consider = [&](const Schedule &schedule) {
    if (!form.reject(schedule))
      ranked.push_back({schedule, form.predictSeconds(schedule)});
  };
  for (const Schedule &schedule : proposed)
    if (llvm::all_of(fields, [&](auto &field) { return schedule.get(field.key) == field.value; }))
      consider(schedule);

  // What the user asks for may be legal without being among our proposals.
  if (ranked.empty()) {
    llvm::stable_sort(proposed, [&](const Schedule &a, const Schedule &b) {
      auto agreement = [&](const Schedule &schedule) {
        return llvm::count_if(fields, [&](auto &f) { return schedule.get(f.key) == f.value; });
      };
      return agreement(a) > agreement(b);
    });
    for (Schedule &schedule : proposed) {
      for (const Configuration::Field &field : fields)
        schedule.set(field.key, field.value);
      if (llvm::none_of(ranked, [&](const Ranked &seen) { return seen.schedule == schedule; }))
        consider(schedule);
    }
  }
  if (ranked.empty())
    fail("the configuration '", Configuration::print(proposed.front(), form.keys(), 0),
         "' cannot be built: ", *form.reject(proposed.front()));
  llvm::stable_sort(ranked, [](const Ranked &a, const Ranked &b) { return a.seconds < b.seconds; });
  return ranked;
}

SmallVector<Operation *> launchesOf(KernelOp kernel) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*kernel.getBody()),
                                llvm::IsaPred<EquationOp, RecurrenceOp, ScatterOp>);
}

static std::unique_ptr<Form> findForm(Operation *work, Context &context) {
  if (auto scatter = dyn_cast<ScatterOp>(work))
    return findScatterForm(scatter, context);
  if (auto recurrence = dyn_cast<RecurrenceOp>(work)) {
    std::unique_ptr<Form> form = findWavefrontForm(recurrence, context);
    return form ? std::move(form) : findStepwiseForm(recurrence, context);
  }
  auto equation = cast<EquationOp>(work);
  std::unique_ptr<Form> form = findProductForm(equation, context);
  if (!form)
    form = findWindowForm(equation, context);
  if (!form)
    form = findPairForm(equation, context);
  return form ? std::move(form) : findMemoryForm(equation, context);
}

std::vector<Choices> findChoices(KernelOp kernel, Context &context) {
  std::vector<Choices> launches;
  for (Operation *work : launchesOf(kernel)) {
    std::unique_ptr<Form> form = findForm(work, context);
    describe(work, form->report, context.facts);
    if (context.options.requireFast && form->report.form == "plain")
      fail("a fast form is required, but '", form->report.equations.back(),
           "' has only the plain one: ", llvm::join(form->report.notes, "; "));
    launches.push_back({work, std::move(form)});
  }

  // A field without a number is for the launches that do the real work, and not for their helpers.
  auto isMain = [](const Choices &launch) {
    return launch.form->report.form == "product" || !isa<EquationOp>(launch.work);
  };
  bool hasMain = llvm::any_of(launches, isMain);
  std::vector<Fields> fields(launches.size());
  for (const Configuration::Field &field : context.configuration.fields()) {
    bool isUsed = false;
    for (auto [index, launch] : llvm::enumerate(launches)) {
      bool isMeant =
          field.launch ? field.launch == static_cast<int>(index) + 1 : !hasMain || isMain(launch);
      if (isMeant && llvm::is_contained(launch.form->keys(), field.key)) {
        fields[index].push_back(field);
        isUsed = true;
      }
    }
    if (!isUsed)
      fail("the configuration sets '", field.launch ? concat(field.launch, ".") : "", field.key,
           "', which no launch of this program has; `heddle configs` shows the fields");
  }
  for (auto [index, launch] : llvm::enumerate(launches)) {
    launch.number = launches.size() == 1 ? 0 : index + 1;
    launch.ranked = rank(*launch.form, fields[index]);
  }
  return launches;
}

} // namespace heddle::compiler
