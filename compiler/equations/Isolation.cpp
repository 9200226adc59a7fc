#include "compiler/equations/Isolation.h"

#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;

static SmallVector<TensorOp> tensorsOf(Operation *work) {
  llvm::SetVector<TensorOp> tensors;
  for (Value input : inputsOf(work)) {
    tensors.insert(declarationOf(input));
    if (TensorOp original = declarationOf(input).findOriginal())
      tensors.insert(original);
  }
  return SmallVector<TensorOp>(tensors.getArrayRef());
}

/// Where an isolated temporary lies, in units of the workspace's alignment.
static plan::Expr slotOf(size_t number) { return plan::Expr::variable(concat("$slot", number)); }

namespace {

/// Writes the numbers of values, and the addresses of what the context keeps one of.
class KeyWriter {
public:
  KeyWriter(Footprint &footprint, const Facts &facts) : footprint(footprint), facts(facts) {}
  void run(Operation *work);

private:
  template <typename... Words>
  void write(Words... words) {
    (footprint.key.append(reinterpret_cast<const char *>(&words), sizeof(Words)), ...);
  }
  void writeSize(const plan::Expr &size, MLIRContext *context) {
    write(SizeAttr::get(context, size.constant() ? size : size.substitute(anonymous)));
  }
  void writeType(TensorType type);
  void writeUse(Value value);
  void writeOp(Operation *op);

  Footprint &footprint;
  const Facts &facts;
  std::map<std::string, plan::Expr> anonymous;
  DenseMap<Value, size_t> numbers;
};

} // namespace

void KeyWriter::writeType(TensorType type) {
  write(type.getRank(), type.getElementType(), type.getSparse());
  for (int d : llvm::seq(type.getRank())) {
    write(type.getShape()[d], facts.estimate(type.getStride(d)));
    writeSize(type.getStride(d), type.getContext());
  }
}

void KeyWriter::writeUse(Value value) {
  auto [entry, isNew] = numbers.try_emplace(value, numbers.size());
  write(entry->second);
  if (auto view = value.getDefiningOp<ViewOp>(); view && isNew) {
    writeUse(view.getSource());
    writeType(view.getType());
    writeSize(view.getOffset(), view.getContext());
  }
}

void KeyWriter::writeOp(Operation *op) {
  write(op->getName().getAsOpaquePointer(), op->getNumOperands(), op->getNumResults());
  if (auto scalar = dyn_cast<ScalarOp>(op)) {
    if (!llvm::is_contained(footprint.scalars, scalar.getName()))
      footprint.scalars.push_back(scalar.getName());
    write(llvm::find(footprint.scalars, scalar.getName()) - footprint.scalars.begin());
  } else if (auto equation = dyn_cast<EquationOp>(op)) {
    write(equation.getExtents());
  } else {
    write(op->getAttrDictionary());
  }
  for (Value operand : op->getOperands())
    writeUse(operand);
  for (Value result : op->getResults()) {
    writeUse(result);
    write(result.getType());
  }
  for (mlir::Region &region : op->getRegions()) {
    write(region.front().getOperations().size());
    for (Value index : region.getArguments())
      writeUse(index);
  }
}

void KeyWriter::run(Operation *work) {
  for (auto [number, tensor] : llvm::enumerate(footprint.tensors)) {
    writeUse(tensor);
    if (tensor.getRole() == Role::Temporary) {
      write(llvm::find(footprint.tensors, tensor.findOriginal()) - footprint.tensors.begin());
    } else {
      for (int d : llvm::seq(tensor.getType().getRank()))
        anonymous[plan::strideOf(tensor.getName(), d).str()] = plan::strideOf(concat(number), d);
      // The example need not have an address, and then the estimate is infinite.
      double rest = facts.estimate(mod(addressOf(tensor), plan::workspaceAlignment));
      auto misalignment = static_cast<int64_t>(std::min<double>(rest, plan::workspaceAlignment));
      write(misalignment & -misalignment);
    }
    write(tensor.getRole());
    writeType(tensor.getType());
  }
  work->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) { writeOp(op); });
}

Footprint::Footprint(Operation *work, const Facts &facts) : tensors(tensorsOf(work)) {
  KeyWriter(*this, facts).run(work);
}

std::map<std::string, plan::Expr> Footprint::variablesOf(const Footprint &model) const {
  std::map<std::string, plan::Expr> variables;
  for (size_t number = 0; number < tensors.size(); ++number) {
    TensorOp own = tensors[number], other = model.tensors[number];
    if (own.getRole() == Role::Temporary) {
      variables[slotOf(number).str()] = floorDiv(*own.getOffset(), plan::workspaceAlignment);
      continue;
    }
    variables[addressOf(other).str()] = addressOf(own);
    for (int d : llvm::seq(own.getType().getRank()))
      variables[plan::strideOf(other.getName(), d).str()] = plan::strideOf(own.getName(), d);
  }
  return variables;
}

Operation *copyWork(Builder &b, Operation *work, function_ref<Value(TensorOp)> declare) {
  IRMapping mapping;
  auto obtain = [&](auto &self, Value tensor) -> void {
    if (mapping.contains(tensor))
      return;
    if (auto view = tensor.getDefiningOp<ViewOp>()) {
      self(self, view.getSource());
      b.clone(*view, mapping);
    } else {
      mapping.map(tensor, declare(tensor.getDefiningOp<TensorOp>()));
    }
  };
  for (Value input : inputsOf(work))
    obtain(obtain, input);
  return b.clone(*work, mapping);
}

mlir::OwningOpRef<KernelOp> isolate(Operation *work) {
  Builder b(work->getLoc(), work->getContext());
  auto kernel = KernelOp::create(b, work->getParentOfType<KernelOp>().getName());
  b.createBlock(&kernel.getRegion());
  IRMapping declared;
  for (auto [number, tensor] : llvm::enumerate(tensorsOf(work))) {
    auto copy = cast<TensorOp>(b.clone(*tensor, declared));
    if (copy.getRole() == Role::Temporary)
      copy.setOffsetAttr(SizeAttr::get(b.getContext(), slotOf(number) * plan::workspaceAlignment));
  }
  copyWork(b, work, [&](TensorOp tensor) { return declared.lookup(tensor.getResult()); });
  return kernel;
}

} // namespace heddle::compiler
