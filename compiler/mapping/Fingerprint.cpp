// A fingerprint only passes on advice, so it leaves out what differs when a size is compiled in:
// index arithmetic, masks, casts, and the cheap arithmetic that constants fold into.

#include "compiler/mapping/Fingerprint.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Accesses.h"
#include "runtime/plan/Message.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

namespace heddle::compiler {

using namespace expr;

namespace {

class Describer {
public:
  explicit Describer(Facts &facts) : facts(facts) {}
  Fingerprint run(Operation *launch);

private:
  std::string describe(Operation *op);
  std::string describeAccess(Value tensor, ValueRange subscripts);
  std::string indicesOf(Value value);

  Facts &facts;
  Dependence dependence;
  DenseMap<Value, size_t> numbers;
  Fingerprint fingerprint;
};

} // namespace

static const std::map<Function, std::string_view> costlyFunctions{
    {Function::Pow, "pow"},     {Function::Exp, "exp"},      {Function::Exp2, "exp2"},
    {Function::Log, "log"},     {Function::Log2, "log2"},    {Function::Log1p, "log1p"},
    {Function::Sqrt, "sqrt"},   {Function::Rsqrt, "rsqrt"},  {Function::Sin, "sin"},
    {Function::Cos, "cos"},     {Function::Tanh, "tanh"},    {Function::Erf, "erf"},
    {Function::Expm1, "expm1"}, {Function::Random, "random"}};
static const std::map<Combiner, std::string_view> combiners{{Combiner::Sum, "sum"},
                                                            {Combiner::Prod, "prod"},
                                                            {Combiner::Max, "max"},
                                                            {Combiner::Min, "min"}};

std::string Describer::indicesOf(Value value) {
  std::set<std::string> names;
  for (Value index : dependence.of(value))
    names.insert(concat('i', numbers.lookup(index)));
  return llvm::join(names, "+");
}

/// As in `bf16[i0 i2*]`, where `*` marks neighbours in memory, and `!` rows that are not aligned.
std::string Describer::describeAccess(Value tensor, ValueRange subscripts) {
  TensorType type = tensorTypeOf(tensor);
  std::optional<int> densest = densestDimension(type, facts, [](int) { return true; });
  SmallVector<std::string> dimensions;
  for (auto [d, subscript] : llvm::enumerate(subscripts))
    if (std::string indices = indicesOf(subscript); !indices.empty())
      dimensions.push_back(indices + (facts.estimate(type.getStride(d)) == 1 ? "*" : ""));
  return concat(nameOf(dtypeOf(type.getElementType())), type.getSparse() ? " sparse[" : "[",
                llvm::join(dimensions, " "), ']',
                !densest || areRowsAligned(tensor, *densest, 16, facts) ? "" : "!");
}

std::string Describer::describe(Operation *op) {
  // Stored results are found by these words, so they do not follow the dialect's names.
  std::string name = TypeSwitch<Operation *, std::string>(op)
                         .Case([](ReadOp) { return "read"; })
                         .Case([](WriteOp) { return "write"; })
                         .Case([](EquationOp) { return "equation"; })
                         .Case([](ReduceOp) { return "reduce"; })
                         .Case([](RecurrenceOp) { return "recurrence"; })
                         .Case([](ScatterOp) { return "scatter"; })
                         .Case([](OrderOp order) { return concat("sort ", order.getBits()); })
                         .Default([](Operation *) { return ""; });
  if (auto read = dyn_cast<ReadOp>(op))
    return concat(name, ' ', describeAccess(read.getTensor(), read.getSubscripts()));
  if (auto write = dyn_cast<WriteOp>(op))
    return concat(name, ' ', describeAccess(write.getTensor(), write.getSubscripts()));
  if (auto apply = dyn_cast<ApplyOp>(op))
    return costlyFunctions.contains(apply.getFunction()) && !dependence.of(apply).empty()
               ? concat(costlyFunctions.at(apply.getFunction()), ' ', indicesOf(apply))
               : "";
  if (auto scan = dyn_cast<ScanOp>(op))
    return concat("scan ", combiners.at(scan.getCombiner()), scan.getDecay() ? " decayed " : " ",
                  indicesOf(scan.getAlong()));
  if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
    name = combiners.at(accumulate.getCombiner());
    for (Value term : accumulate.getTerms())
      name += concat(' ', nameOf(dtypeOf(term)));
    if (Value where = accumulate.getWhere())
      name += concat(" where ", conjunctsOf(where).size(), " of ", indicesOf(where));
    return name;
  }
  if (isa<EquationOp, ReduceOp>(op))
    for (Value index : op->getRegion(0).getArguments()) {
      name += concat(" i", numbers[index] = fingerprint.extents.size());
      fingerprint.extents.push_back(facts.estimate(extentOf(index)));
    }
  return name;
}

Fingerprint Describer::run(Operation *launch) {
  std::multiset<std::string> parts;
  launch->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (std::string part = describe(op); !part.empty())
      parts.insert(part);
  });
  fingerprint.structure = llvm::join(parts, "; ");
  fingerprint.isEntangled = llvm::any_of(collect<ReadOp>(launch), findOriginal) ||
                            cast<LaunchOp>(launch).getInterleaved() ||
                            !collect<AcrossOp>(launch).empty();
  return fingerprint;
}

Fingerprint fingerprintOf(Operation *launch, Facts &facts) { return Describer(facts).run(launch); }

} // namespace heddle::compiler
