#include "compiler/mapping/Mapper.h"

#include "compiler/analysis/Alignment.h"
#include "runtime/plan/Message.h"

#include "llvm/ADT/StringExtras.h"

namespace heddle::compiler {

using namespace expr;

/// Each tensor counts once, and for no more points than are read or written of it.
static double countBytes(LaunchOp launch, const Facts &facts) {
  Dependence dependence;
  MapVector<TensorOp, double> points;
  launch.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (auto loop = dyn_cast<ReduceOp>(op); loop && isSeldomRun(loop))
      return mlir::WalkResult::skip();
    TypeSwitch<Operation *>(op).Case<ReadOp, WriteOp>([&](auto access) {
      points[declarationOf(access.getTensor())] +=
          tensorTypeOf(access.getTensor()).getElementType() ==
                  declarationOf(access.getTensor()).getType().getElementType()
              ? estimatePoints(dependence.of(access.getSubscripts()).getArrayRef(), facts)
              : std::numeric_limits<double>::infinity();
    });
    return mlir::WalkResult::advance();
  });
  double bytes = 0;
  for (auto [tensor, touched] : points)
    if (double elements = estimateElements(tensor.getType(), facts); elements > 0)
      bytes += estimateBytes(tensor.getType(), facts) * std::min(touched / elements, 1.0);
  return bytes;
}

static void sortBySeconds(std::vector<Ranked> &ranked) {
  llvm::stable_sort(ranked, [](const Ranked &a, const Ranked &b) { return a.seconds < b.seconds; });
}

std::optional<std::string> MappedLaunch::reject(const Schedule &schedule) const {
  if (schedule.dependent && !context.target.hasDependentLaunch)
    return "chain needs sm_90a or later";
  return form->reject(schedule);
}

bool MappedLaunch::tryForm(std::unique_ptr<Form> candidate) {
  if (!candidate)
    return false;
  form = std::move(candidate);
  if (op.getForm())
    return *op.getForm() == form->report.form;
  form->report.bytes = countBytes(op, context.facts);
  std::vector<Schedule> proposed = form->propose();
  for (const Schedule &schedule : proposed)
    if (!reject(schedule))
      ranked.push_back({schedule, form->predictSeconds(schedule)});
  sortBySeconds(ranked);
  if (ranked.empty() && !proposed.empty() && nest && form->report.form == "product") {
    std::string reason = *reject(proposed.front());
    nest->refuse({productsIn(op).back(), "no tile fits: " + reason.substr(0, reason.find(';'))});
  }
  return !ranked.empty();
}

MappedLaunch::MappedLaunch(LaunchOp op, Context &context) : op(op), context(context) {
  bool isMapped =
      TypeSwitch<Operation *, bool>(op.getWork())
          .Case([&](ScatterOp scatter) { return tryForm(findScatterForm(scatter, context)); })
          .Case([&](SortOp sort) { return tryForm(findSortForm(sort, context)); })
          .Case([&](RecurrenceOp recurrence) {
            if (recurrence.getScan())
              return tryForm(findScanForm(recurrence, context));
            // Its members are not stored, so no other form could take a wavefront.
            return tryForm(recurrence.getWavefront() ? findWavefrontForm(recurrence, context)
                                                     : findStepwiseForm(recurrence, context));
          })
          .Case([&](EquationOp equation) {
            nest.emplace(equation, context);
            // No other forms write inside a reduction.
            if (!collect<AcrossOp>(equation).empty())
              return tryForm(findProductForm(*nest));
            if (std::unique_ptr<Form> totals = findTotalsForm(*nest))
              return tryForm(std::move(totals));
            return llvm::any_of(
                std::array{findProductForm, findWindowForm, findPairForm, findMemoryForm},
                [&](auto find) { return tryForm(find(*nest)); });
          });
  if (!isMapped)
    fail("no schedule can build this equation",
         form && !form->propose().empty() ? ": " + reject(form->propose().front()).value_or("")
                                          : "");
}

std::vector<Ranked> MappedLaunch::rank(const Fields &fields) const {
  // A tile that starts alike has the warps that suit its rows, and so is refused for its own fault.
  auto agreement = [&](const Schedule &schedule) {
    double sum = 0;
    for (const Configuration::Field &field : fields) {
      std::string value = schedule.get(field.key);
      bool startsAlike =
          StringRef(value).split('x').first == StringRef(field.value).split('x').first;
      sum += value == field.value ? 1 : 0.5 * startsAlike;
    }
    return sum;
  };
  std::vector<Ranked> found;
  for (const Ranked &each : ranked)
    if (llvm::all_of(fields,
                     [&](auto &field) { return each.schedule.get(field.key) == field.value; }))
      found.push_back(each);
  if (!found.empty())
    return found;

  // What the user asks for may be legal without being among our proposals.
  std::multimap<double, Schedule, std::greater<>> nearest;
  for (const Schedule &schedule : form->propose())
    nearest.emplace(agreement(schedule), schedule);
  for (Schedule &schedule : llvm::make_second_range(nearest)) {
    for (const Configuration::Field &field : fields)
      schedule.set(field.key, field.value);
    if (llvm::none_of(found, [&](const Ranked &seen) { return seen.schedule == schedule; }) &&
        !reject(schedule))
      found.push_back({schedule, form->predictSeconds(schedule)});
  }
  if (found.empty())
    fail("the configuration '", nearest.begin()->second.print(form->keys),
         "' cannot be built: ", *reject(nearest.begin()->second));
  sortBySeconds(found);
  return found;
}

void MappedLaunch::annotate(LaunchOp copy, StringRef entry, const Schedule &schedule) const {
  Builder b(copy);
  mlir::NamedAttrList fields;
  for (std::string_view key : form->keys)
    fields.append(key, b.getStringAttr(schedule.get(key)));
  copy.setEntry(entry);
  copy.setForm(form->report.form);
  copy.setScheduleAttr(fields.getDictionary(b.getContext()));
}

std::string entryName(KernelOp kernel, int number) {
  std::string name = "heddle_";
  for (char letter : kernel.getName())
    name += llvm::isAlnum(letter) ? letter : '_';
  return number ? concat(name, "_", number) : name;
}

Schedule scheduleOf(LaunchOp launch) {
  Schedule schedule;
  for (mlir::NamedAttribute field : launch.getScheduleAttr())
    schedule.set(field.getName().getValue(), cast<StringAttr>(field.getValue()).getValue());
  return schedule;
}

std::vector<Fields> dealFields(const Configuration &configuration,
                               ArrayRef<const MappedLaunch *> launches) {
  auto isMain = [](const MappedLaunch *launch) {
    return launch->form->report.form == "product" || !launch->nest;
  };
  bool hasMain = llvm::any_of(launches, isMain);
  std::vector<Fields> fields(launches.size());
  for (Configuration::Field field : configuration.fields()) {
    Schedule parsed;
    parsed.set(field.key, field.value);
    field.value = parsed.get(field.key);
    bool isUsed = false;
    for (auto [index, launch] : llvm::enumerate(launches)) {
      bool isMeant =
          field.launch ? field.launch == static_cast<int>(index) + 1 : !hasMain || isMain(launch);
      if (isMeant && llvm::is_contained(launch->form->keys, field.key)) {
        fields[index].push_back(field);
        isUsed = true;
      }
    }
    if (!isUsed)
      fail("the configuration sets '", field.name(),
           "', which no launch of this program has; `heddle configs` shows the fields");
  }
  return fields;
}

LaunchModel::LaunchModel(LaunchOp first, const Context &program)
    : kernel(isolate(first)), context{program.target, program.options, program.facts.afresh()},
      footprint(&kernel->getBody()->back(), context.facts),
      mapped(cast<LaunchOp>(kernel->getBody()->back()), context), assumed(context.facts) {}

LaunchModel &Mapper::map(LaunchOp launch, const Footprint &footprint, const Context &context) {
  std::unique_ptr<LaunchModel> &model = models[footprint.key];
  if (!model)
    model = std::make_unique<LaunchModel>(launch, context);
  return *model;
}

} // namespace heddle::compiler
