#pragma once

#include "compiler/mapping/LoopNest.h"

/// The mapper's quick answers, for a launch that is still being put together: what no schedule
/// could hold, whatever is fused later. Each gives the reason, or nothing if the way is open.
namespace heddle::compiler {

/// For products that take an operand from another product's registers. Each tile of `columns`
/// computes that product again, which for two tiles still costs less than storing it.
inline StringRef whyNotBackToBack(const LoopNest &nest, ArrayRef<expr::AccumulateOp> products,
                                  const ValueSet &columns) {
  auto hasNarrowTerm = [](expr::AccumulateOp product) {
    return llvm::any_of(product.getTerms(),
                        [](Value term) { return storageBits(expr::dtypeOf(term)) == 16; });
  };
  if (columns.size() != 1 || nest.pointsOf(columns.front()) > 2 * widestTile)
    return "the product that reads it has more columns than the 512 that two tiles can hold";
  if (!llvm::all_of(products, hasNarrowTerm))
    return "only a 16-bit operand can go from one product's registers into the next";
  return {};
}

/// For a launch whose blocks would each hold whole rows over `indices`, and reduce `terms` values
/// for each. Rows that are too long for a cluster's registers pay only if they fill the GPU.
inline StringRef whyRowIsNotHeld(const LoopNest &nest, const ValueSet &indices, double terms) {
  constexpr double rowOfOneCluster = 1 << 17, blocksPerRow = 8, rowsOfLine = 32;
  double row = nest.pointsOf(indices.getArrayRef());
  double rows = nest.pointsOf(expr::EquationOp(nest.equation).getIndices()) / row;
  row = std::max(row, terms);
  // Rows that lie side by side in memory must be taken together.
  if (Value densest = nest.densestFirst().front(); !indices.contains(densest)) {
    double together = std::clamp(nest.pointsOf(densest), 1.0, rowsOfLine);
    row *= together, rows /= together * blocksPerRow;
  }
  if (row > rowOfOneCluster && rows * blocksPerRow < nest.target.smCount)
    return "its rows are too long for one cluster to hold, and too few to fill the GPU";
  return {};
}

} // namespace heddle::compiler
