#pragma once

#include "compiler/Pipeline.h"
#include "compiler/nvvm/Backend.h"
#include "compiler/nvvm/Thread.h"
#include "runtime/plan/Message.h"
#include "tuner/probe/kernels/Kernels.h"

namespace heddle::probe {

using compiler::Values;
namespace LLVM = mlir::LLVM;
namespace NVVM = mlir::NVVM;

/// Builds one thread of a probe's kernel. The instruction under test is always written out as
/// ordered inline PTX, so that LLVM can neither merge nor replace it.
class Entry : public compiler::Thread {
public:
  /// The code serves blocks of up to `mostThreads`.
  static Kernel define(const plan::Launch &launch, std::function<void(Entry &)> body,
                       int mostThreads = 1024) {
    return {launch, [=](const compiler::Target &target, bool readsClocks) {
              mlir::DialectRegistry registry;
              compiler::registerDialects(registry);
              MLIRContext context(registry, MLIRContext::Threading::DISABLED);
              context.loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
              mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
              auto top =
                  mlir::ImplicitLocOpBuilder::atBlockEnd(module->getLoc(), module->getBody());
              auto shared = LLVM::GlobalOp::create(
                  top, LLVM::LLVMArrayType::get(top.getI8Type(), 0), /*isConstant=*/false,
                  LLVM::Linkage::External, "heddle_shared", Attribute(), /*alignment=*/1024,
                  /*addrSpace=*/3);
              Entry entry(shared, target, launch, mostThreads, readsClocks);
              body(entry);
              LLVM::ReturnOp::create(entry, ValueRange());
              return compiler::runBackend(*module, target, compiler::Output::Ptx);
            }};
  }

  /// The addresses of global memory have 64 bits, and all others 32.
  Value input, output, shared, tensorMap;
  Value steps, knob, thread, lane, block, blocks;
  /// The thread's number in the grid.
  Value position;

  Value at(Value base, Value index, int64_t bytes) {
    return add(base, mul(resize(index, base.getType().getIntOrFloatBitWidth()), bytes));
  }

  /// An instruction whose result has the type of its first operand.
  Value issue(const llvm::Twine &text, ValueRange inputs) {
    return ptx(text, Effect::Ordered, inputs.front().getType(), {}, inputs).front();
  }
  /// `space` is such as "global.cg". One word, or four.
  Values load(StringRef space, Value address, int words = 4) {
    return ptx(concat("ld.", space.str(), words == 1 ? ".u32 $0" : ".v4.u32 " + operandList(0, 4),
                      ", [$", words, "];"),
               Effect::Ordered, SmallVector<Type>(words, getI32Type()), {}, address);
  }
  void store(StringRef space, Value address, Values words) {
    std::string data = words.size() == 1 ? ".u32 [$0], $1;" : ".v4.u32 [$0], {$1, $2, $3, $4};";
    words.insert(words.begin(), address);
    ptxIf(nullptr, "st." + space + data, words);
  }
  Value sum(Value start, ValueRange words) {
    for (Value word : words)
      start = add(start, word);
    return start;
  }

  /// Of the whole cluster, if there is one.
  void synchronise() {
    if (blocksPerCluster == 1)
      return (void)NVVM::Barrier0Op::create(*this);
    NVVM::ClusterArriveOp::create(*this, mlir::UnitAttr());
    NVVM::ClusterWaitOp::create(*this, mlir::UnitAttr());
  }
  /// The shared memory of the block `distance` further round the cluster.
  Value sharedOf(int distance) {
    if (blocksPerCluster == 1)
      return shared;
    return issue("mapa.shared::cluster.u32 $0, $1, $2;",
                 {shared, rem(add(block, distance), blocksPerCluster)});
  }
  StringRef sharedSpace() const { return blocksPerCluster == 1 ? "shared" : "shared::cluster"; }

  /// Runs `body` for each index from `first`, `stride` apart, below `end`.
  Values count(Value first, Value end, int stride, Values carried,
               function_ref<Values(Value index, Values carried)> body) {
    carried.push_back(first);
    Values results = loop(
        carried, [&](ValueRange now) { return below(now.back(), end); },
        [&](ValueRange now) {
          Values next = body(now.back(), Values(now.drop_back()));
          next.push_back(add(now.back(), stride));
          return next;
        });
    results.pop_back();
    return results;
  }

  /// The loop that is measured.
  Values repeat(const Values &carried, function_ref<Values(Value step, Values carried)> body) {
    Values before = readClocks();
    Values results = count(i32(0), steps, 1, carried, body);
    Values after = readClocks();
    for (size_t i = 0; i < before.size(); ++i)
      ptxIf(equal(position, 0), "st.global.u64 [$0], $1;",
            {add(clocks, 8 * i), sub(after[i], before[i])});
    return results;
  }

  void finish(Value result) { store("global", at(output, position, 4), {result}); }

private:
  Entry(LLVM::GlobalOp memory, const compiler::Target &target, const plan::Launch &launch,
        int mostThreads, bool readsClocks)
      : Thread(memory, target), blocksPerCluster(launch.blocksPerCluster),
        readsClocks(readsClocks) {
    SmallVector<Type> types(std::size(argumentNames), getI64Type());
    unsigned mapPosition = types.size();
    types.append(launch.arguments.size(), LLVM::LLVMPointerType::get(getContext()));
    auto function = LLVM::LLVMFuncOp::create(
        *this, launch.entry,
        LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()), types));
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), getUnitAttr());
    function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(), getDenseI32ArrayAttr(mostThreads));
    setInsertionPointToStart(function.addEntryBlock(*this));
    if (!launch.arguments.empty()) {
      markAsTensorMap(function, mapPosition);
      tensorMap = function.getArgument(mapPosition);
    }

    input = function.getArgument(0), output = function.getArgument(1);
    clocks = function.getArgument(2);
    steps = resize(function.getArgument(3), 32), knob = resize(function.getArgument(4), 32);
    Type word = getI32Type();
    thread = NVVM::ThreadIdXOp::create(*this, word), lane = rem(thread, 32);
    block = NVVM::BlockIdXOp::create(*this, word), blocks = NVVM::GridDimXOp::create(*this, word);
    position = add(mul(block, Value(NVVM::BlockDimXOp::create(*this, word))), thread);
    shared = LLVM::PtrToIntOp::create(*this, word, LLVM::AddressOfOp::create(*this, memory));
  }

  void markAsTensorMap(LLVM::LLVMFuncOp function, unsigned argument) {
    function.setArgAttrs(
        argument, {getNamedAttr(LLVM::LLVMDialect::getByValAttrName(),
                                mlir::TypeAttr::get(LLVM::LLVMArrayType::get(getI8Type(), 128))),
                   getNamedAttr(LLVM::LLVMDialect::getAlignAttrName(), getI64IntegerAttr(64)),
                   getNamedAttr(NVVM::NVVMDialect::getGridConstantAttrName(), getUnitAttr())});
  }

  /// The SM's clocks, and nanoseconds.
  Values readClocks() {
    if (!readsClocks)
      return {};
    return {NVVM::Clock64Op::create(*this, getI64Type()),
            NVVM::GlobalTimerOp::create(*this, getI64Type())};
  }

  Value clocks;
  int blocksPerCluster;
  bool readsClocks;
};

} // namespace heddle::probe
