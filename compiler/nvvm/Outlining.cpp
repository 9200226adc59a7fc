// Calls in place of very long code. Short functions are enough for LLVM. But ptxas compiles a
// kernel together with all that it calls, so there it is the total that must be short: bodies that
// differ only in the values that they take share one function.

#include "compiler/nvvm/Lowerings.h"
#include "runtime/plan/Message.h"

#include "mlir/Transforms/RegionUtils.h"

namespace heddle::compiler {

/// Makes a parameter of each value that a function takes from its caller, and gives those values.
static Values captureArguments(LLVM::LLVMFuncOp callee) {
  mlir::Region &body = callee.getBody();
  llvm::SetVector<Value> captured;
  body.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (operand.getParentRegion() != &body)
        captured.insert(operand);
  });
  for (Value value : captured)
    mlir::replaceAllUsesInRegionWith(value, body.addArgument(value.getType(), value.getLoc()),
                                     body);
  callee.setFunctionType(LLVM::LLVMFunctionType::get(callee.getFunctionType().getReturnType(),
                                                     llvm::to_vector(body.getArgumentTypes())));
  return Values(captured.getArrayRef());
}

static void forbidUnrolling(LLVM::LLVMFuncOp function) {
  MLIRContext *mlir = function.getContext();
  auto unroll =
      LLVM::LoopUnrollAttr::get(mlir, mlir::BoolAttr::get(mlir, true), {}, {}, {}, {}, {}, {});
  auto annotation = LLVM::LoopAnnotationAttr::get(mlir, {}, {}, {}, unroll, {}, {}, {}, {}, {}, {},
                                                  {}, {}, {}, {}, {});
  function.walk([&](LLVM::CondBrOp branch) { branch.setLoopAnnotationAttr(annotation); });
}

void callOutlined(Launch &launch, function_ref<void()> body) {
  Thread &b = launch.b;
  mlir::OpBuilder::InsertPoint caller = b.saveInsertionPoint();
  b.setInsertionPoint(launch.function);
  auto callee = LLVM::LLVMFuncOp::create(
      b, concat(launch.op.getName().str(), "_part", launch.callees.size()),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), {}),
      LLVM::Linkage::Internal);
  callee.setNoInline(true);
  b.createBlock(&callee.getBody());
  body();
  LLVM::ReturnOp::create(b, ValueRange());
  b.restoreInsertionPoint(caller);
  Values arguments = captureArguments(callee);

  const auto *same = llvm::find_if(launch.callees, [&](LLVM::LLVMFuncOp other) {
    return mlir::OperationEquivalence::isRegionEquivalentTo(
        &other.getBody(), &callee.getBody(), mlir::OperationEquivalence::IgnoreLocations);
  });
  if (same == launch.callees.end())
    launch.callees.push_back(callee);
  else
    std::exchange(callee, *same).erase();
  LLVM::CallOp::create(b, callee, arguments);
}

void finishOutlined(Launch &launch) {
  // ptxas's unrolling would multiply a total that is already long.
  constexpr size_t mostUnrolled = 4;
  if (launch.callees.size() > mostUnrolled)
    llvm::for_each(launch.callees, forbidUnrolling);
}

} // namespace heddle::compiler
