#include "compiler/Pipeline.h"

#include "compiler/Passes.h"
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
    {"find-scatters",      findScatters,      Expr, "Turn reductions that data keys into one pass over the data"},
    {"plan-recurrences",   planRecurrences,   Expr, "Fuse a recurrence's readers, or keep only the steps still read"},
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"fuse-equations",     fuseEquations,     Expr, "Inline or store each equation, leaving one for each launch"},
    {"narrow-integers",    narrowIntegers,    Expr, "Move index arithmetic to 32 bits where it fits"},
    {"split-indices",      splitIndices,      Expr, "Show the dimensions that subscripts spell out"},
    {"merge-reductions",   mergeReductions,   Expr, "Put reductions, also dependent ones, into one pass"},
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"collapse-indices",   collapseIndices,   Expr, "Join indices that walk memory together"},
    {"expose-semirings",   exposeSemirings,   Expr, "Find the minima and maxima that are matrix products"},
    {"pack-operands",      packOperands,      Expr, "Multiply values narrower than a byte by the byte"},
    {"repack-operands",    repackOperands,    Expr, "Copy operands that a product cannot read as they are"},
    {"split-reductions",   splitReductions,   Expr, "Cut long reductions with few results into parts"},
    {"chain-sums",         chainSums,         Expr, "Start a product's sum from the product that is added to it"},
    {"cheapen-arithmetic", cheapenArithmetic, Expr, "Share reciprocals, fuse multiply-adds, allow coarse functions"},
    {"allocate-workspace", allocateWorkspace, Expr, "Place stored temporaries in the workspace"},

    {"build-tiles",        buildTiles,        Tile, "Choose a schedule for each launch, and write it on tiles"},
    {"assign-layouts",     assignLayouts,     Tile, "Spread each axis over threads and registers"},
    {"form-channels",      formChannels,      Tile, "Split staged loads into a producer, consumers and rings"},
    {"load-ahead",         loadAhead,         Tile, "Load the scales of a product before the step that needs them"},
    {"overlap-products",   overlapProducts,   Tile, "Make products asynchronous, and place their waits"},
    {"peel-edges",         peelEdges,         Tile, "Give the steps that need no mask a loop of their own"},
    {"allocate-shared",    allocateShared,    Tile, "Place rings and scratch space in shared memory"},

    {"lower-to-nvvm",      lowerToNvvm,       Llvm, "Write each launch as the program of one thread"},
  };
  // clang-format on
  return passes;
}

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<expr::ExprDialect, lane::LaneDialect, tile::TileDialect, mlir::LLVM::LLVMDialect,
                  mlir::NVVM::NVVMDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
}

} // namespace heddle::compiler
