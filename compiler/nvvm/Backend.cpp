#include "compiler/nvvm/Backend.h"

#include "compiler/nvvm/PtxVersion.h"
#include "runtime/plan/Message.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <set>

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "heddleLibdeviceBegin: .incbin \"" HEDDLE_LIBDEVICE "\"\n"
    "heddleLibdeviceEnd:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char heddleLibdeviceBegin[],
    heddleLibdeviceEnd[];

namespace heddle::compiler {

/// The lowering has already unrolled, vectorised and placed everything, and ptxas does the rest.
/// LLVM's loop passes and reassociation would only take time and lengthen the lives of registers.
constexpr llvm::StringLiteral passes = "always-inline,globaldce,nvvm-reflect,"
                                       "function(sroa,nvvm-intr-range,early-cse,instcombine<no-"
                                       "verify-fixpoint>,simplifycfg,early-cse,adce)";

static std::unique_ptr<llvm::TargetMachine> makeMachine(const Target &target) {
  static const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *nvptx = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string unused;
    return llvm::TargetRegistry::lookupTarget(triple, unused);
  }();
  // The lowering says which products and sums are fused.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      nvptx->createTargetMachine(triple, target.standIn.empty() ? target.arch : target.standIn,
                                 concat("+ptx", target.ptxVersion), options, std::nullopt,
                                 std::nullopt, llvm::CodeGenOptLevel::Less));
}

static void linkLibdevice(llvm::Module &module) {
  auto isInLibrary = [](llvm::Function &function) {
    return function.getName().starts_with("__nv_");
  };
  if (llvm::none_of(module, isInLibrary))
    return;
  llvm::MemoryBufferRef bitcode(
      {heddleLibdeviceBegin, size_t(heddleLibdeviceEnd - heddleLibdeviceBegin)}, "libdevice");
  auto library = llvm::getLazyBitcodeModule(bitcode, module.getContext());
  if (!library)
    fail("cannot read libdevice: ", llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded))
    fail("cannot link libdevice");
  for (llvm::Function &function : module)
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  // Modules are compiled apart and then joined, so each needs names of its own for what it took.
  auto entry = llvm::find_if(module, [](llvm::Function &function) {
    return function.getCallingConv() == llvm::CallingConv::PTX_Kernel;
  });
  for (llvm::GlobalValue &value : module.global_values())
    if (value.hasLocalLinkage())
      value.setName(value.getName() + "_" + entry->getName());
}

/// Inline PTX that is not ordered depends on its operands alone: a kernel never reads what it
/// writes.
static void markPureAssembly(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::BasicBlock &block : function)
      for (llvm::Instruction &instruction : block) {
        auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        auto *assembly = call ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
        if (!assembly)
          continue;
        call->setDoesNotThrow();
        if (assembly->hasSideEffects()) {
          call->setConvergent();
          continue;
        }
        // A load must still stay behind the wait for the launch before.
        assembly->getAsmString().contains("ld.global") ? call->setOnlyReadsMemory()
                                                       : call->setDoesNotAccessMemory();
        call->addFnAttr(llvm::Attribute::WillReturn);
      }
}

static void optimise(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager manager;
  if (llvm::Error error = builder.parsePassPipeline(manager, passes))
    fail("cannot set up LLVM's passes: ", llvm::toString(std::move(error)));
  manager.run(module, modules);
}

std::string runBackend(mlir::ModuleOp module, const Target &target, Output output) {
  std::unique_ptr<llvm::TargetMachine> machine = makeMachine(target);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated =
      mlir::translateModuleToLLVMIR(module, context, "heddle");
  if (!translated)
    fail("internal error: the kernel did not translate to LLVM IR");
  translated->setTargetTriple(machine->getTargetTriple());
  translated->setDataLayout(machine->createDataLayout());
  markPureAssembly(*translated);
  linkLibdevice(*translated);
  optimise(*translated, *machine);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (output == Output::Llvm) {
    translated->print(stream, nullptr);
    return std::string(text);
  }
  llvm::legacy::PassManager codeGeneration;
  if (machine->addPassesToEmitFile(codeGeneration, stream, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    fail("this build of LLVM cannot write PTX");
  codeGeneration.run(*translated);
  return withVersion(std::string(text), versionFor(text.str(), target));
}

std::string joinPtx(std::span<const std::string> modules) {
  int version = 0;
  for (const std::string &module : modules)
    version = std::max(version, versionOf(module));
  std::string joined;
  std::set<std::string> said;
  for (const std::string &module : modules) {
    std::string text = withVersion(module, version);
    for (llvm::StringRef line : llvm::split(llvm::StringRef(text).drop_back(), '\n')) {
      bool isShared = llvm::any_of(std::array{".version", ".target", ".address_size", ".extern"},
                                   [&](const char *word) { return line.starts_with(word); });
      if (!isShared || said.emplace(line).second)
        joined.append(line).push_back('\n');
    }
  }
  return joined;
}

} // namespace heddle::compiler
