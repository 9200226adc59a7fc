#include "compiler/mapping/Tiling.h"

namespace heddle::compiler {

using namespace expr;

tile::Axis AxisNames::make(Value index, int size) {
  std::string name = nameOfIndex(index).str();
  for (int suffix = 1; !taken.insert(StringAttr::get(index.getContext(), name)).second; ++suffix)
    name = (nameOfIndex(index) + llvm::Twine(suffix)).str();
  return {StringAttr::get(index.getContext(), name), size};
}

void Tiling::print(EquationOp equation, llvm::raw_ostream &out) const {
  auto printNames = [&](ArrayRef<Value> list) {
    llvm::interleaveComma(llvm::map_range(list, nameOfIndex), out);
  };
  auto printIndex = [&](Value index) {
    IndexTiling tiled = indices.lookup(index);
    out << "  index " << nameOfIndex(index) << " < " << extentOf(index).str() << ": "
        << (tiled.axis ? tiled.axis.size : unrolled.lookup_or(index, 1)) << " at a time";
    if (tiled.blocks > 1)
      out << " in each of " << tiled.blocks << " blocks";
    out << (llvm::is_contained(grid, index) ? ", over the grid"
            : tiled.isWhole                 ? ", in one step"
            : unrolled.contains(index)      ? ", written out"
                                            : ", in a loop")
        << (index == balanced ? ", longest first" : "") << '\n';
  };
  auto nameOfTensor = [](auto access) { return declarationOf(access.getTensor()).getName(); };
  equation.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<EquationOp, ReduceOp>(op))
      llvm::for_each(op->getRegion(0).getArguments(), printIndex);
    if (auto read = dyn_cast<ReadOp>(op)) {
      out << "  read " << nameOfTensor(read) << ": ";
      if (auto staging = staged.find(op); staging != staged.end()) {
        printNames(staging->second.indices);
        out << " in a ring of " << staging->second.depth << " shared tiles"
            << (staging->second.peers != 1 ? ", multicast\n" : "\n");
      } else {
        out << (transposed.contains(op) ? "turned in shared memory\n" : "into registers\n");
      }
    }
    if (auto product = products.find(op); product != products.end()) {
      out << "  product: rows ";
      printNames(rows);
      out << ", A " << (product->second.direct[product->second.sideA] ? "shared" : "in registers")
          << (product->second.isPromoted ? ", promoted at each step\n" : "\n");
    }
    if (auto write = dyn_cast<WriteOp>(op))
      out << "  write " << nameOfTensor(write) << ": "
          << (buffered.contains(op) ? "by TMA\n" : "from registers\n");
  });
}

} // namespace heddle::compiler
