#include "compiler/Pipeline.h"

#include "compiler/nvvm/Passes.h"
#include "compiler/planning/Passes.h"
#include "compiler/tiles/Passes.h"
#include "dialects/lane/Lane.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

namespace heddle::compiler {

ArrayRef<Pass> pipeline() {
  using enum Level;
  // clang-format off
  static constexpr Pass passes[] = {
    // These two settle their launches, which fusion then leaves alone.
    {"find-scatters",      findScatters,      Expr, "Turn reductions that data keys into one pass over the data"},
    {"plan-recurrences",   planRecurrences,   Expr, "Fuse a recurrence's readers, or keep only the steps still read"},
    // What may be fused depends on which sums are products, and on their operands' widths.
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"type-operands",      typeOperands,      Expr, "Give each product the narrowest types that the target multiplies"},
    {"fuse-equations",     fuseEquations,     Expr, "Inline or store each equation, leaving one for each launch"},
    // Inlining composes subscripts, so their ranges are known only now. Splitting needs them exact.
    {"narrow-integers",    narrowIntegers,    Expr, "Move index arithmetic to 32 bits where it fits"},
    {"split-indices",      splitIndices,      Expr, "Show the dimensions that subscripts spell out"},
    {"merge-reductions",   mergeReductions,   Expr, "Put reductions, also dependent ones, into one pass"},
    // Again, since inlined factors, split indices and moved normalisers show new products.
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"type-operands",      typeOperands,      Expr, "Give each product the narrowest types that the target multiplies"},
    // After merging, which compares extents, and before whatever counts dimensions.
    {"collapse-indices",   collapseIndices,   Expr, "Join indices that walk memory together"},
    // These two make new operands, which may need repacking in their turn.
    {"expose-semirings",   exposeSemirings,   Expr, "Find the minima and maxima that are matrix products"},
    {"pack-operands",      packOperands,      Expr, "Multiply values narrower than a byte by the byte"},
    // Before splitting, or a copy would be made for each part.
    {"repack-operands",    repackOperands,    Expr, "Copy operands that a product cannot read as they are"},
    {"split-reductions",   splitReductions,   Expr, "Cut long reductions with few results into parts"},
    // After splitting, or each part would start from the other sum.
    {"continue-sums",      continueSums,      Expr, "Start a product's sum from the product that is added to it"},
    // Last of the algebra: a multiply-add or a reciprocal would hide the patterns above.
    {"cheapen-arithmetic", cheapenArithmetic, Expr, "Share reciprocals, fuse multiply-adds, allow coarse functions"},
    {"form-launches",      formLaunches,      Expr, "Make a launch of each equation that is left"},
    // Before schedules are chosen, so that launches compiled apart agree on every address.
    {"allocate-workspace", allocateWorkspace, Expr, "Place stored temporaries in the workspace"},

    {"build-tiles",        buildTiles,        Tile, "Write each launch on tiles, as its schedule says"},
    // While the program is still sequential, so that producer and consumers get the same layouts.
    {"assign-layouts",     assignLayouts,     Tile, "Spread each axis over threads and registers"},
    {"form-channels",      formChannels,      Tile, "Specialise warps: a producer fills rings, and consumers drain them"},
    // It counts registers by the layouts, and must see a loop before that is rotated.
    {"load-ahead",         loadAhead,         Tile, "Load the scales of a product before the step that needs them"},
    // It moves the releases that form-channels made behind the waits.
    {"overlap-products",   overlapProducts,   Tile, "Make products asynchronous, and place their waits"},
    // Last to touch loops, since each pass above would have three to keep in step.
    {"peel-edges",         peelEdges,         Tile, "Give the steps that need no mask a loop of their own"},
    {"allocate-shared",    allocateShared,    Tile, "Place rings and scratch space in shared memory"},

    {"lower-to-nvvm",      lowerToNvvm,       Llvm, "Write each launch as the program of one thread"},
  };
  // clang-format on
  return passes;
}

SmallVector<PassFunction> trialPasses() {
  auto passes =
      pipeline().take_until([](const Pass &pass) { return pass.run == allocateWorkspace; });
  return llvm::map_to_vector(passes, [](const Pass &pass) { return pass.run; });
}

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<expr::ExprDialect, lane::LaneDialect, tile::TileDialect, mlir::LLVM::LLVMDialect,
                  mlir::NVVM::NVVMDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
}

} // namespace heddle::compiler
