#include "compiler/nvvm/Thread.h"

#include "llvm/ADT/StringExtras.h"

namespace heddle::compiler {

Type Thread::registerType(DType type) {
  if (type == DType::tf32)
    return getF32Type();
  if (type != DType::boolean && storageBits(type) <= 8)
    return getI8Type();
  return expr::typeOf(getContext(), type);
}

Value Thread::constant(Type type, int64_t value) {
  llvm::APInt bits(type.getIntOrFloatBitWidth(), value, /*isSigned=*/true, /*implicitTrunc=*/true);
  return LLVM::ConstantOp::create(*this, type, getIntegerAttr(type, bits));
}

Value Thread::real(Type type, double value) {
  return LLVM::ConstantOp::create(*this, type, getFloatAttr(type, value));
}

Value Thread::constant(Number value, DType type) {
  Type held = registerType(type);
  value = convert(value, type);
  if (isa<mlir::FloatType>(held))
    return real(held, std::get<double>(value));
  return constant(held, isFloat(type) ? static_cast<int64_t>(encode(value, type))
                                      : std::get<int64_t>(value));
}

Value Thread::shuffle(NVVM::ShflKind kind, Value value, int distance) {
  auto exchange = [&](Value word) -> Value {
    return NVVM::ShflOp::create(*this, word.getType(), i32(-1), word, i32(distance),
                                i32(kind == NVVM::ShflKind::up ? 0 : 31), kind, nullptr);
  };
  unsigned bits = value.getType().getIntOrFloatBitWidth();
  if (bits == 32)
    return exchange(value);
  Value word = bitcast(value, getIntegerType(bits));
  Value result = resize(exchange(resize(word, 32)), bits);
  if (bits > 32)
    result = bitOr(result, shl(resize(exchange(resize(shr(word, 32), 32)), bits), 32));
  return bitcast(result, value.getType());
}

Value Thread::resize(Value integer, unsigned bits, bool isSigned) {
  Type type = getIntegerType(bits);
  if (integer.getType().getIntOrFloatBitWidth() >= bits)
    return integer.getType() == type ? integer : LLVM::TruncOp::create(*this, type, integer);
  return isSigned ? Value(LLVM::SExtOp::create(*this, type, integer))
                  : LLVM::ZExtOp::create(*this, type, integer);
}

Value Thread::bitcast(Value value, Type type) {
  return value.getType() == type ? value : LLVM::BitcastOp::create(*this, type, value);
}

Values Thread::pack(ValueRange elements) {
  Type element = elements.front().getType();
  unsigned bits = element.getIntOrFloatBitWidth();
  size_t perWord = std::min<size_t>(std::max(32 / bits, 1U), elements.size());
  Values words;
  for (; !elements.empty(); elements = elements.drop_front(perWord)) {
    Value word = elements.front();
    if (perWord > 1 && bits == 8) {
      word = resize(word, perWord * 8);
      for (size_t i = 1; i < perWord; ++i)
        word = bitOr(word, shl(resize(elements[i], perWord * 8), 8 * i));
    } else if (perWord > 1) {
      word = LLVM::PoisonOp::create(*this, mlir::VectorType::get(perWord, element));
      for (size_t i = 0; i < perWord; ++i)
        word = LLVM::InsertElementOp::create(*this, word, elements[i], i32(i));
    }
    words.push_back(bitcast(word, getIntegerType(perWord * bits)));
  }
  return words;
}

Values Thread::unpack(ValueRange words, Type element) {
  unsigned bits = element.getIntOrFloatBitWidth();
  Values elements;
  for (Value word : words) {
    unsigned perWord = word.getType().getIntOrFloatBitWidth() / bits;
    for (unsigned i = 0; i < perWord; ++i)
      elements.push_back(
          perWord == 1 ? bitcast(word, element)
          : bits == 8 ? resize(shr(word, 8 * i), 8)
                      : LLVM::ExtractElementOp::create(
                            *this, bitcast(word, mlir::VectorType::get(perWord, element)), i32(i)));
  }
  return elements;
}

Value Thread::intrinsic(const llvm::Twine &name, Type result, ValueRange inputs) {
  return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr("llvm." + name), inputs)
      .getResult(0);
}

Value Thread::library(const llvm::Twine &name, ValueRange inputs) {
  Type type = inputs.front().getType();
  StringAttr symbol = getStringAttr("__nv_" + name + (type.isF32() ? "f" : ""));
  auto module = getBlock()->getParentOp()->getParentOfType<mlir::ModuleOp>();
  auto function = module.lookupSymbol<LLVM::LLVMFuncOp>(symbol);
  if (!function) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    function = LLVM::LLVMFuncOp::create(
        *this, symbol.getValue(),
        LLVM::LLVMFunctionType::get(type, llvm::to_vector(inputs.getTypes())));
  }
  return LLVM::CallOp::create(*this, function, inputs).getResult();
}

static StringRef constraintFor(Type type) {
  if (isa<LLVM::LLVMPointerType>(type) || type.isInteger(64))
    return "l";
  if (type.isF32() || type.isF64())
    return type.isF32() ? "f" : "d";
  return type.isInteger(1) ? "b" : type.isInteger(32) ? "r" : "h";
}

Values Thread::ptx(const llvm::Twine &text, Effect effect, mlir::TypeRange results,
                   ValueRange updated, ValueRange inputs) {
  SmallVector<Type> outputs(results);
  llvm::append_range(outputs, updated.getTypes());
  SmallVector<std::string> constraints;
  for (Type type : outputs)
    constraints.push_back("=" + constraintFor(type).str());
  for (Value input : inputs)
    constraints.push_back(constraintFor(input.getType()).str());
  for (size_t i = results.size(); i < outputs.size(); ++i)
    constraints.push_back(std::to_string(i));
  if (effect == Effect::Ordered)
    constraints.emplace_back("~{memory}");

  Values operands(inputs);
  llvm::append_range(operands, updated);
  Type type = outputs.size() > 1 ? LLVM::LLVMStructType::getLiteral(getContext(), outputs)
              : outputs.empty()  ? Type()
                                 : outputs.front();
  auto op = LLVM::InlineAsmOp::create(
      *this, type, operands, text.str(), llvm::join(constraints, ","), effect == Effect::Ordered,
      /*is_align_stack=*/false, LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr);
  if (outputs.size() <= 1)
    return op->getResults();
  return llvm::map_to_vector(llvm::seq<int64_t>(outputs.size()), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(*this, op.getRes(), i);
  });
}

void Thread::ptxIf(Value condition, const llvm::Twine &text, ValueRange inputs) {
  Values operands(inputs);
  if (condition)
    operands.push_back(condition);
  ptx((condition ? "@$" + std::to_string(inputs.size()) + " " : "") + text, Effect::Ordered, {}, {},
      operands);
}

std::string Thread::operandList(int first, int count) {
  auto names = llvm::map_range(llvm::seq(first, first + count),
                               [](int i) { return "$" + std::to_string(i); });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

Block *Thread::newBlock(mlir::TypeRange arguments) {
  InsertionGuard guard(*this);
  return createBlock(getBlock()->getParent(), std::next(getBlock()->getIterator()), arguments,
                     SmallVector<Location>(arguments.size(), getLoc()));
}

Values Thread::choose(Value condition, function_ref<Values()> ifTrue,
                      function_ref<Values()> ifFalse) {
  Block *join = newBlock(), *falseBlock = newBlock(), *trueBlock = newBlock();
  LLVM::CondBrOp::create(*this, condition, trueBlock, falseBlock);
  for (auto [block, body] : {std::pair(trueBlock, ifTrue), std::pair(falseBlock, ifFalse)}) {
    setInsertionPointToEnd(block);
    Values results = body();
    for (Value result : ArrayRef(results).drop_front(join->getNumArguments()))
      join->addArgument(result.getType(), getLoc());
    LLVM::BrOp::create(*this, results, join);
  }
  setInsertionPointToEnd(join);
  return Values(join->getArguments());
}

void Thread::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  choose(condition, [&] { return body(), Values(); }, [] { return Values(); });
}

// The test stands at the bottom, so that a step is one block and one branch.
Values Thread::loop(ValueRange initial, function_ref<Value(ValueRange)> goesOn,
                    function_ref<Values(ValueRange)> body) {
  Block *after = newBlock(initial.getTypes()), *step = newBlock(initial.getTypes());
  LLVM::CondBrOp::create(*this, goesOn(initial), step, initial, after, initial);
  setInsertionPointToEnd(step);
  Values next = body(step->getArguments());
  LLVM::CondBrOp::create(*this, goesOn(next), step, next, after, next);
  setInsertionPointToEnd(after);
  return Values(after->getArguments());
}

Value Thread::variable(Value initial) {
  InsertionGuard guard(*this);
  Block *here = getBlock();
  setInsertionPointToStart(&here->getParent()->front());
  Value slot =
      LLVM::AllocaOp::create(*this, LLVM::LLVMPointerType::get(getContext()), getI32Type(), i32(1));
  setInsertionPointToEnd(here);
  set(slot, initial);
  return slot;
}

} // namespace heddle::compiler
