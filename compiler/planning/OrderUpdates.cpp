// Every read of an input sees its value before the call, even if an output overwrites it. That
// holds by itself if the reads come in earlier launches, or at the very point that is written. If
// not, the launch that writes waits for the readers. The variant lists the pairs for which it then
// holds, whether or not they were asked for.

#include "compiler/analysis/Concurrency.h"
#include "compiler/planning/Passes.h"

namespace heddle::compiler {

using namespace expr;

template <typename Access>
static SmallVector<Access> accessesTo(Value tensor) {
  SmallVector<Access> accesses;
  for (Operation *user : tensor.getUsers())
    if (auto access = dyn_cast<Access>(user))
      accesses.push_back(access);
    else if (auto view = dyn_cast<ViewOp>(user))
      accesses.append(accessesTo<Access>(view));
  return accesses;
}

static LaunchOp launchAround(Operation *op) { return op->getParentOfType<LaunchOp>(); }

/// Whether two values put the same element at the same subscripts, if their tensors are one view.
static bool areViewedAlike(Value input, Value output) {
  auto in = input.getDefiningOp<ViewOp>(), out = output.getDefiningOp<ViewOp>();
  if (!in || !out)
    return !in && !out;
  std::map<std::string, plan::Expr> renamed;
  TensorOp from = declarationOf(input), to = declarationOf(output);
  for (int d : llvm::seq(to.getType().getRank()))
    renamed[plan::strideOf(from.getName(), d).str()] = plan::strideOf(to.getName(), d);
  return in.getOffset() == out.getOffset() && areViewedAlike(in.getSource(), out.getSource()) &&
         in.getType().getRank() == out.getType().getRank() &&
         llvm::all_of(llvm::seq(in.getType().getRank()), [&](int d) {
           return in.getType().getStride(d).substitute(renamed) == out.getType().getStride(d);
         });
}

/// Whether each element is read only by the one thread that then writes it.
static bool readsOwnPoint(ReadOp read, WriteOp write) {
  auto equation = write->getParentOfType<EquationOp>();
  auto recurrence = dyn_cast<RecurrenceOp>(equation->getParentOp());
  if (read->getParentOp() != equation || write->getParentOp() != equation ||
      launchAround(write).getRepeats() ||
      !(isa<LaunchOp>(equation->getParentOp()) || (recurrence && recurrence.getScan())))
    return false;
  auto place = llvm::map_to_vector(write.getSubscripts(), withoutCondition);
  Dependence dependence;
  auto isTold = [&](Value index) {
    return extentOf(index) == 1 || llvm::any_of(place, [&](Value subscript) {
             return dependence.slope(subscript, index).value_or(0) != 0;
           });
  };
  auto isNeededBy = [&](ValueRange values) {
    return llvm::is_contained(coneOf(values, equation), read);
  };
  return llvm::equal(read.getSubscripts(), place) &&
         areViewedAlike(read.getTensor(), write.getTensor()) &&
         llvm::all_of(equation.getIndices(), isTold) && isNeededBy(write.getValue()) &&
         llvm::none_of(equation.getOps<ReduceOp>(),
                       [&](ReduceOp loop) { return isNeededBy(inputsOf(loop)); });
}

/// The reads that might see what has been written.
static SmallVector<ReadOp> findLateReads(Value input, Value output, const Groups &groups) {
  auto writes = accessesTo<WriteOp>(output);
  return llvm::filter_to_vector(accessesTo<ReadOp>(input), [&](ReadOp read) {
    return llvm::any_of(writes, [&](WriteOp write) {
      LaunchOp reader = launchAround(read), writer = launchAround(write);
      bool isEarlier =
          reader->isBeforeInBlock(writer) && groups.lookup(reader) != groups.lookup(writer);
      return !isEarlier && !(writes.size() == 1 && readsOwnPoint(read, write));
    });
  });
}

/// Moves a launch behind the last of these reads, if nothing between needs it or is needed by it.
static void waitFor(LaunchOp writer, ArrayRef<ReadOp> reads) {
  Operation *last = writer;
  for (ReadOp read : reads)
    last = last->isBeforeInBlock(launchAround(read)) ? launchAround(read) : last;
  DenseSet<StringRef> written, used;
  for (WriteOp write : collect<WriteOp>(writer))
    written.insert(declarationOf(write.getTensor()).getName());
  for (Value tensor : inputsOf(writer))
    used.insert(declarationOf(tensor).getName());
  for (Operation *op = writer; op != last;) {
    op = op->getNextNode();
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch && (launch.getRepeats() || writer.getRepeats() ||
                   llvm::any_of(inputsOf(op),
                                [&](Value tensor) {
                                  return written.contains(declarationOf(tensor).getName());
                                }) ||
                   llvm::any_of(collect<WriteOp>(op), [&](WriteOp write) {
                     return used.contains(declarationOf(write.getTensor()).getName());
                   })))
      return;
  }
  if (last != writer)
    writer->moveAfter(last);
}

/// Nothing writes an input before its reads, so a launch need not wait to read it, once the call
/// before has ended. It is worth code of its own only where a reduction streams the input.
static void markPreceded(KernelOp kernel, Facts &facts) {
  auto launches = llvm::to_vector(kernel.getOps<LaunchOp>());
  auto equationOf = [](LaunchOp launch) {
    auto equation = dyn_cast<EquationOp>(launch.getWork());
    return equation && !equation.getCopy() && !launch.getRepeats() ? equation : nullptr;
  };
  const LaunchOp *first = llvm::find_if(launches, equationOf);
  auto runs = [&](Value index) { return facts.holds(less(0, extentOf(index))); };
  auto isStreamed = [](ReadOp read) {
    return isa<ReduceOp>(read->getParentOp()) &&
           declarationOf(read.getTensor()).getRole() == Role::Input;
  };
  for (LaunchOp launch : llvm::make_range(first, std::as_const(launches).end()))
    launch.setPreceded(launch != *first && equationOf(launch) && productsIn(launch).empty() &&
                       llvm::any_of(collect<ReadOp>(launch), isStreamed) &&
                       llvm::all_of(equationOf(*first).getIndices(), runs));
}

void orderUpdates(KernelOp kernel, Context &context) {
  const std::vector<plan::InPlace> &wanted = context.options.inPlace;
  Groups groups = findGroups(kernel, context);
  for (const plan::InPlace &pair : wanted)
    if (TensorOp input = findParameter(kernel, pair.input),
        output = findParameter(kernel, pair.output);
        input)
      if (auto writes = accessesTo<WriteOp>(output); writes.size() == 1)
        waitFor(launchAround(writes[0]), findLateReads(input, output, groups));

  markPreceded(kernel, context.facts);
  groups = findGroups(kernel, context);

  auto having = [&](Role role) {
    return llvm::filter_to_vector(kernel.getOps<TensorOp>(), [&](TensorOp tensor) {
      return tensor.getRole() == role && !tensor.getType().isEncoded();
    });
  };
  auto bitsOf = [](TensorOp tensor) {
    return storageBits(dtypeOf(tensor.getType().getElementType()));
  };
  for (auto inputs = having(Role::Input); TensorOp output : having(Role::Output))
    for (TensorOp input : inputs)
      if (plan::InPlace pair{input.getName().str(), output.getName().str()};
          !llvm::is_contained(wanted, pair) && bitsOf(input) == bitsOf(output) &&
          input.getType().getShape() == output.getType().getShape() &&
          findLateReads(input, output, groups).empty())
        context.variant.inPlace.push_back(pair);
  // An input that nothing reads is no longer declared.
  for (const plan::InPlace &pair : wanted)
    if (TensorOp input = findParameter(kernel, pair.input);
        !input || findLateReads(input, findParameter(kernel, pair.output), groups).empty())
      context.variant.inPlace.push_back(pair);
}

} // namespace heddle::compiler
