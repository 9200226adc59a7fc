#include "compiler/analysis/Concurrency.h"

#include "compiler/analysis/Alignment.h"

#include "llvm/ADT/SetOperations.h"

namespace heddle::compiler {

using namespace expr;

static TensorOp bufferOf(TensorOp tensor, const Context &context) {
  for (const plan::InPlace &pair : context.options.inPlace)
    if (tensor.getRole() == Role::Input && tensor.getName() == pair.input)
      for (auto other : tensor->getBlock()->getOps<TensorOp>())
        if (other.getRole() == Role::Output && other.getName() == pair.output)
          return other;
  return tensor;
}

Uses::Uses(Operation *work, const Context &context) {
  work->walk([&](Operation *op) {
    for (Value operand : op->getOperands()) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      TensorOp tensor = declarationOf(operand);
      used.insert(bufferOf(tensor, context));
      if (!isa<ReadOp>(op))
        written.insert(tensor);
      // A schedule may read the original in place of its copy.
      if (TensorOp original = tensor.findOriginal())
        used.insert(bufferOf(original, context));
    }
  });
}

void Uses::add(const Uses &other) {
  used.insert_range(other.used);
  written.insert_range(other.written);
}

bool Uses::conflictsWith(const Uses &other) const {
  return llvm::set_intersects(used, other.written) || llvm::set_intersects(written, other.used);
}

bool Uses::fillsLargeTemporary(const Facts &facts) const {
  constexpr double manyBytes = 1 << 26;
  return llvm::any_of(written, [&](Operation *op) {
    TensorType type = cast<TensorOp>(op).getType();
    return cast<TensorOp>(op).getRole() == Role::Temporary &&
           estimateElements(type, facts) * storageBits(dtypeOf(type.getElementType())) / 8 >
               manyBytes;
  });
}

Groups findGroups(KernelOp kernel, const Context &context) {
  // A recurrence's generator may add scratch space, which all recurrences share.
  auto isAlone = [&](LaunchOp launch) {
    return !context.target.hasDependentLaunch || launch.getRepeats() ||
           isa<RecurrenceOp>(launch.getWork());
  };
  Groups groups;
  Uses ofGroup;
  for (auto launch : kernel.getOps<LaunchOp>()) {
    Uses own(launch, context);
    bool joins = launch.getInterleaved() ||
                 (!groups.empty() && !isAlone(groups.back().first) && !isAlone(launch) &&
                  !own.conflictsWith(ofGroup) && !own.fillsLargeTemporary(context.facts));
    groups.insert({launch, joins ? groups.back().second : groups.size()});
    if (!joins)
      ofGroup = {};
    ofGroup.add(own);
  }
  return groups;
}

} // namespace heddle::compiler
