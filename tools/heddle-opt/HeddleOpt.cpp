// Runs chosen passes on IR, or on a `.hd` file, and prints the result. It is for tests and for
// people who work on the compiler:
//
//     heddle-opt samples/softmax.hd -D R=64 -D C=1000 --through=merge-reductions
//     heddle-opt launch.mlir --passes=form-channels,overlap-products

#include "compiler/Pipeline.h"
#include "compiler/equations/Import.h"
#include "compiler/frontend/Frontend.h"
#include "compiler/planning/Estimator.h"
#include "compiler/tiles/Passes.h"
#include "runtime/plan/Message.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"

#include <list>

using namespace heddle;
using namespace heddle::compiler;
namespace cl = llvm::cl;

static cl::OptionCategory category("heddle-opt");
static cl::opt<std::string> input(cl::Positional, cl::desc("FILE.hd | FILE.mlir"), cl::init("-"),
                                  cl::cat(category));
static cl::list<std::string> passNames("passes", cl::desc("Run these passes"), cl::CommaSeparated,
                                       cl::cat(category));
static cl::opt<std::string>
    through("through", cl::desc("Run the pipeline up to and with this pass"), cl::cat(category));
static cl::list<std::string> sizes("D", cl::desc("Compile in a size: NAME=VALUE"),
                                   cl::cat(category));
static cl::list<std::string> inPlace("in-place", cl::desc("Make one buffer of two: IN=OUT"),
                                     cl::cat(category));
static cl::opt<std::string> kernelName("k", cl::desc("The kernel of a .hd file"),
                                       cl::cat(category));
static cl::opt<std::string> arch("arch", cl::desc("The target"), cl::init("sm_90a"),
                                 cl::cat(category));
static cl::opt<std::string> configuration("config", cl::desc("Fields of the schedules"),
                                          cl::cat(category));
static cl::opt<bool> listsPasses("list", cl::desc("List the pipeline"), cl::cat(category));
static cl::opt<bool> expectsErrors("verify-diagnostics", cl::desc("Check expected-error comments"),
                                   cl::cat(category));

static const Pass &findPass(StringRef name) {
  const Pass *found =
      llvm::find_if(pipeline(), [&](const Pass &pass) { return pass.name == name; });
  if (found == pipeline().end())
    fail("there is no pass '", name.str(), "'; --list shows them");
  return *found;
}

static plan::Bindings parseSizes() {
  plan::Bindings fixed;
  for (StringRef definition : sizes) {
    auto [name, value] = definition.split('=');
    if (value.getAsInteger(10, fixed[name.str()]))
      fail("-D takes NAME=NUMBER, not '", definition.str(), "'");
  }
  return fixed;
}

/// Sizes come from `-D`, and tensors are aligned.
static plan::Bindings exampleFor(mlir::ModuleOp module) {
  plan::Bindings example = parseSizes();
  module.walk([&](expr::TensorOp tensor) { example[plan::addressOf(tensor.getName()).str()] = 0; });
  return example;
}

static void chooseSchedules(expr::KernelOp kernel, Context &context) {
  std::list<MappedLaunch> launches;
  for (auto launch : kernel.getOps<expr::LaunchOp>())
    if (!launch.getForm())
      launches.emplace_back(launch, context);
  auto pointers = llvm::to_vector_of<const MappedLaunch *>(llvm::make_pointer_range(launches));
  for (auto [number, launch, fields] :
       llvm::enumerate(launches, dealFields(Configuration(configuration), pointers)))
    launch.annotate(launch.op, entryName(kernel, launches.size() > 1 ? number + 1 : 0),
                    launch.rank(fields).front().schedule);
}

static LogicalResult runPasses(mlir::ModuleOp module, Context &context, llvm::raw_ostream &out) {
  SmallVector<const Pass *> passes;
  if (!through.empty())
    llvm::append_range(
        passes, llvm::make_pointer_range(ArrayRef(pipeline().begin(), &findPass(through) + 1)));
  for (const std::string &name : passNames)
    passes.push_back(&findPass(name));
  Mapper mapper;
  Estimator estimator(trialPasses(), mapper, context);
  context.estimator = &estimator;
  for (const Pass *pass : passes) {
    for (auto kernel : llvm::make_early_inc_range(module.getOps<expr::KernelOp>())) {
      if (pass->run == buildTiles)
        chooseSchedules(kernel, context);
      pass->run(kernel, context);
    }
    if (failed(mlir::verify(module)))
      return mlir::failure();
  }
  out << module << '\n';
  return mlir::success();
}

static LogicalResult process(std::unique_ptr<llvm::MemoryBuffer> text, llvm::raw_ostream &out) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  MLIRContext mlir(registry, MLIRContext::Threading::DISABLED);
  mlir.loadAllAvailableDialects();
  mlir.printOpOnDiagnostic(!expectsErrors);
  auto makeContext = [](plan::Bindings example) {
    Options options;
    for (StringRef pair : inPlace)
      options.inPlace.push_back({pair.split('=').first.str(), pair.split('=').second.str()});
    return Context{Target::forArch(arch), options, Facts(std::move(example), true)};
  };
  if (StringRef(input).ends_with(".hd")) {
    frontend::Program program = frontend::parseProgram(text->getBuffer(), input, kernelName);
    mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&mlir));
    Context context = makeContext(completeExample(program.signature, parseSizes()));
    importProgram(program, parseSizes(), *module, context);
    return runPasses(*module, context, out);
  }

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(text), {});
  auto parse = [&] { return mlir::parseSourceFile<mlir::ModuleOp>(sources, &mlir); };
  if (expectsErrors) {
    mlir::SourceMgrDiagnosticVerifierHandler expectations(sources, &mlir);
    parse();
    return expectations.verify();
  }
  mlir::SourceMgrDiagnosticHandler printer(sources, &mlir);
  mlir::OwningOpRef module = parse();
  if (!module)
    return mlir::failure();
  Context context = makeContext(exampleFor(*module));
  return runPasses(*module, context, out);
}

int main(int argc, char **argv) {
  llvm::InitLLVM guard(argc, argv);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, "Runs passes of the Heddle compiler\n");
  if (listsPasses) {
    for (const Pass &pass : pipeline())
      llvm::outs() << llvm::left_justify(pass.name, 20) << pass.summary << '\n';
    return 0;
  }
  try {
    auto text = llvm::MemoryBuffer::getFileOrSTDIN(input);
    if (!text)
      fail("cannot read ", input.getValue(), ": ", text.getError().message());
    return failed(mlir::splitAndProcessBuffer(std::move(*text), process, llvm::outs()));
  } catch (const Error &error) {
    llvm::errs() << error.what() << '\n';
    return 1;
  }
}
