#include "compiler/planning/Traffic.h"

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Gaps.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

void explainTraffic(KernelOp kernel, const Context &context, std::vector<LaunchReport> &reports) {
  auto launches = llvm::to_vector(kernel.getOps<LaunchOp>());
  MapVector<TensorOp, llvm::SetVector<size_t>> users;
  std::vector<llvm::SetVector<TensorOp>> touched(launches.size());
  for (auto [number, launch] : llvm::enumerate(launches))
    for (Value input : inputsOf(launch)) {
      users[declarationOf(input)].insert(number);
      touched[number].insert(declarationOf(input));
    }
  auto bytesOf = [&](TensorOp tensor) { return estimateBytes(tensor.getType(), context.facts); };
  auto isCopy = [&](size_t number) {
    auto equation = dyn_cast<EquationOp>(launches[number].getWork());
    return equation && equation.getCopy();
  };

  for (auto &[tensor, numbers] : users) {
    if (tensor.getRole() != Role::Temporary)
      continue;
    // Many launches may pass a large value along, in one form after another.
    double whole = 0, small = 0, bytes = bytesOf(tensor);
    for (size_t number : numbers) {
      whole += reports[number].predictedSeconds;
      for (TensorOp other : touched[number])
        if (other.getRole() != Role::Temporary || bytesOf(other) < bytes / 2)
          small = std::max(small, bytesOf(other));
    }
    if (const size_t *copy = llvm::find_if(numbers, isCopy); copy != numbers.end()) {
      LaunchReport &report = reports[*copy];
      if (report.predictedSeconds > 0 &&
          llvm::none_of(report.causes, [](const Cause &cause) { return cause.kind == "copy"; }))
        report.add(causeAt(launches[*copy].getLoc(), "copy",
                           concat("a copy of ", describeBytes(bytes), " ", report.notes.front()),
                           report.predictedSeconds),
                   whole);
    } else if (tensor.getNote() && small > 0 && bytes > 4 * small) {
      reports[numbers.front()].add(
          causeAt(tensor.getLoc(), "temporary",
                  concat("the temporary '", tensor.getName().str(), "' is stored, in ",
                         describeBytes(bytes), ", since ", tensor.getNote()->str()),
                  numbers.size() * bytes / context.target.memoryBytesPerSecond),
          whole);
    }
  }
}

} // namespace heddle::compiler
