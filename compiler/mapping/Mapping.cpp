#include "compiler/mapping/Mapping.h"

namespace heddle::compiler {

using namespace expr;

static std::string namesOf(ArrayRef<Value> indices) {
  return indices.empty() ? "none" : llvm::join(llvm::map_range(indices, nameOfIndex), ", ");
}

static std::string namesOf(const Cycle &cycle, ArrayRef<int> dimensions) {
  EquationOp first = cycle.members.front();
  return namesOf(
      llvm::map_to_vector(dimensions, [&](int d) -> Value { return first.getIndices()[d]; }));
}

static void describe(const Tiling &tiling, llvm::raw_ostream &out) {
  auto printIndex = [&](Value index) {
    IndexTiling tiled = tiling.indices.lookup(index);
    out << "  index " << nameOfIndex(index) << " < " << extentOf(index).str() << ": "
        << (tiled.axis ? tiled.axis.size : tiling.unrolled.lookup_or(index, 1)) << " at a time";
    if (tiled.blocks > 1)
      out << " in each of " << tiled.blocks << " blocks";
    out << (llvm::is_contained(tiling.grid, index) ? ", over the grid"
            : tiled.isWhole                        ? ", in one step"
            : tiling.unrolled.contains(index)      ? ", written out"
                                                   : ", in a loop")
        << (index == tiling.balanced ? ", longest first" : "") << '\n';
  };
  auto nameOfTensor = [](auto access) { return declarationOf(access.getTensor()).getName(); };
  tiling.equation->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<EquationOp, ReduceOp>(op))
      llvm::for_each(op->getRegion(0).getArguments(), printIndex);
    if (auto read = dyn_cast<ReadOp>(op)) {
      out << "  read " << nameOfTensor(read) << ": ";
      if (auto staging = tiling.staged.find(op); staging != tiling.staged.end()) {
        out << namesOf(staging->second.indices);
        if (staging->second.owner)
          out << " in the tile of another read\n";
        else
          out << " in a ring of " << staging->second.depth << " shared tiles"
              << (staging->second.gathered ? ", gathered" : "")
              << (staging->second.peers != 1 ? ", multicast\n" : "\n");
      } else {
        out << (tiling.transposed.contains(op) ? "turned in shared memory\n" : "into registers\n");
      }
    }
    if (auto product = tiling.products.find(op); product != tiling.products.end()) {
      out << "  product: rows ";
      out << namesOf(tiling.rows);
      out << ", A " << (product->second.direct[product->second.sideA] ? "shared" : "in registers")
          << (product->second.isPromoted ? ", promoted at each step\n" : "\n");
    }
    if (auto write = dyn_cast<WriteOp>(op))
      out << "  write " << nameOfTensor(write) << ": "
          << (tiling.buffered.contains(op) ? "by TMA\n"
              : tiling.turned.contains(op) ? "turned in shared memory\n"
                                           : "from registers\n");
  });
}

static void describe(const ScatterMapping &mapping, llvm::raw_ostream &out) {
  const auto &[scatter, partition] = mapping;
  out << "  walked: " << namesOf(scatter.walked) << ", " << partition.pointsPerTurn
      << " points at a time\n";
  out << "  over the grid: " << namesOf(scatter.batch) << '\n';
  if (scatter.column)
    out << "  over neighbouring threads: " << nameOfIndex(scatter.column) << '\n';
  if (partition.capacity)
    out << "  bins: " << partition.capacity << " in each block's shared memory, " << partition.width
        << " wide; slices: " << partition.slices.str() << '\n';
  else
    out << "  bins: in the result\n";
}

static void describe(const SortMapping &mapping, llvm::raw_ostream &out) {
  SmallVector<Value> indices(mapping.equation().getIndices());
  out << "  sorted: " << nameOfIndex(indices.pop_back_val()) << ", " << mapping.items
      << " keys in each thread, " << mapping.passes() << " digits\n";
  out << "  over the grid: " << namesOf(indices) << '\n';
}

static void describe(const StepwiseMapping &mapping, llvm::raw_ostream &out) {
  out << "  in order: " << namesOf(mapping.cycle, mapping.cycle.sweeps) << '\n';
  out << "  private: " << namesOf(mapping.cycle, mapping.privates) << '\n';
  out << "  shared: " << namesOf(mapping.cycle, mapping.shared) << '\n';
}

static void describe(const WavefrontMapping &mapping, llvm::raw_ostream &out) {
  const auto &[wavefront, shape] = mapping;
  out << "  rows: " << namesOf(wavefront.cycle, wavefront.rowDimension) << ", in order\n";
  out << "  columns: " << namesOf(wavefront.cycle, wavefront.columnDimension) << ", " << shape.strip
      << " in each of " << shape.lanes << " lanes\n";
  out << "  problems: " << shape.perGroup << " in each group, " << shape.perBlock
      << " in each block\n";
  if (wavefront.profile)
    out << "  profile: " << shape.profileBytes(wavefront) << " bytes of shared memory\n";
}

void print(const Mapping &mapping, llvm::raw_ostream &out) {
  std::visit([&](const auto &each) { describe(each, out); }, mapping);
}

} // namespace heddle::compiler
