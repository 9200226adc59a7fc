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
    // These two write scatters and scans of their own.
    {"plan-ranks",         planRanks,         Expr, "Count, select or sort for each rank"},
    {"sort-rows",          sortRows,          Expr, "Sort the rows of a product by the weights that they choose"},
    // These four settle their launches, which fusion then leaves alone.
    {"find-scatters",      findScatters,      Expr, "Turn reductions that data keys into one pass over the data"},
    {"find-updates",       findUpdates,       Expr, "Write only the points of an output that differ from the input it overwrites"},
    {"find-scans",         findScans,         Expr, "Turn linear recurrences and prefix sums into scans, with their readers"},
    {"plan-recurrences",   planRecurrences,   Expr, "Fuse a recurrence's readers, or keep only the steps still read"},
    // What may be fused depends on which sums are products, and on their operands' widths.
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"type-operands",      typeOperands,      Expr, "Give each product the narrowest types that the target multiplies"},
    {"fuse-equations",     fuseEquations,     Expr, "Inline or store each equation, leaving one for each launch"},
    // After the fusion around them, which must not mix what runs once with what runs at each step.
    {"unfold-steps",       unfoldSteps,       Expr, "Make ordinary launches of a recurrence's step"},
    // Inlining composes subscripts, so their ranges are known only now. Splitting needs them exact.
    {"narrow-integers",    narrowIntegers,    Expr, "Move index arithmetic to 32 bits where it fits"},
    // Before any view of a temporary relies on its strides.
    {"lay-out-temporaries", layOutTemporaries, Expr, "Make dense the dimensions that readers walk together"},
    // It needs the divisions that splitting would replace.
    {"split-residues",     splitResidues,     Expr, "Sum only the terms that a test for divisibility lets through"},
    {"split-indices",      splitIndices,      Expr, "Show the dimensions that subscripts spell out"},
    {"merge-reductions",   mergeReductions,   Expr, "Put reductions, also dependent ones, into one pass"},
    // Again, since inlined factors, split indices and moved normalisers show new products.
    {"expose-products",    exposeProducts,    Expr, "Find the sums that are matrix products"},
    {"type-operands",      typeOperands,      Expr, "Give each product the narrowest types that the target multiplies"},
    // While launches still have the same indices and conditions.
    {"share-scores",       shareScores,       Expr, "Join the sums, along either axis, that start from the same products"},
    // After merging, which compares extents, and before whatever counts dimensions.
    {"collapse-indices",   collapseIndices,   Expr, "Join indices that walk memory together"},
    // While the tiny operands are still read where they lie.
    {"widen-blocks",       widenBlocks,       Expr, "Take a batch of tiny products from the diagonal of a wider one"},
    // These two make new operands, which may need repacking in their turn.
    {"expose-semirings",   exposeSemirings,   Expr, "Find the minima and maxima that are matrix products"},
    {"pack-operands",      packOperands,      Expr, "Multiply values narrower than a byte by the byte"},
    // It makes the copies of its own operands.
    {"flatten-windows",    flattenWindows,    Expr, "Join the indices that a product's window slides along"},
    // What flattening has left; the operands that it makes unreadable are copied next.
    {"join-indices",       joinIndices,       Expr, "Make one index of a product's short ones"},
    // Before splitting, or a copy would be made for each part.
    {"repack-operands",    repackOperands,    Expr, "Copy operands that a product cannot read as they are"},
    // After the copies, which all phases then share.
    {"unroll-phases",      unrollPhases,      Expr, "Give one tile the phases that interleave in the output"},
    // These two, once the rows are known.
    {"bound-masks",        boundMasks,        Expr, "Find the steps that a mask in memory leaves to a block of rows"},
    {"bound-rows",         boundRows,         Expr, "Find the range of the bounds that data gives a block of rows"},
    // Before the passes that need a long index to cut.
    {"join-reduced-indices", joinReducedIndices, Expr, "Make one index of those that leave a reduction too few threads"},
    // These two leave single reductions, which can be split.
    {"expand-squares",     expandSquares,     Expr, "Find a long row's variance in the same pass as its mean"},
    {"join-axes",          joinAxes,          Expr, "Do the work along rows inside a sum down their columns"},
    // It leaves a reduction for each part's total.
    {"split-scans",        splitScans,        Expr, "Cut long scans with few rows into parts"},
    {"split-reductions",   splitReductions,   Expr, "Cut long reductions with few results into parts"},
    {"fold-merges",        foldMerges,        Expr, "Merge the parts of a small sum in the launch that reads it"},
    // After splitting, or each part would start from the other sum.
    {"continue-sums",      continueSums,      Expr, "Start a product's sum from the product that is added to it"},
    // Last of the algebra: a multiply-add or a reciprocal would hide the patterns above.
    {"cheapen-arithmetic", cheapenArithmetic, Expr, "Share reciprocals, fuse multiply-adds, allow coarse functions"},
    // After all that makes copies and tables.
    {"share-equations",    shareEquations,    Expr, "Keep one of each copy or table that several launches need"},
    // Last, since the subscripts that it leaves show no pattern.
    {"join-small-launches", joinSmallLaunches, Expr, "Make one launch of small neighbours that are independent"},
    {"form-launches",      formLaunches,      Expr, "Make a launch of each equation that is left"},
    // Only now is it known which launch reads what.
    {"order-updates",      orderUpdates,      Expr, "Read each input before it is overwritten"},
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
  auto passes = pipeline().take_until([](const Pass &pass) { return pass.run == orderUpdates; });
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
