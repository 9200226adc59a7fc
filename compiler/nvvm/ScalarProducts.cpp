// Products that the tensor cores cannot do. Each thread keeps a small tile of sums, and reads both
// operands from shared memory 16 bytes at a time, so that a load feeds many multiply-adds.

#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Scalars.h"
#include "compiler/nvvm/SharedTile.h"

namespace heddle::compiler {

/// The elements of one load.
constexpr int run = 4;

/// A thread's elements of an operand at `run` steps of the sum, by step and then by offset.
static std::array<DenseMap<int, Value>, run> loadSteps(Launch &launch, Value operand,
                                                       tile::Axis kept, int first) {
  Thread &b = launch.b;
  auto type = cast<tile::SharedType>(operand.getType());
  Type element = type.getElementType();
  SharedTile shared(launch, type, launch.scalarOf(operand));
  Value own = launch.positionAlong(kept.name);
  std::array<DenseMap<int, Value>, run> steps;
  SmallVector<int> offsets = launch.op.getLayout(kept.name).getRegisterOffsets();
  if (type.getNames().back() != kept.name) {
    shared.from(own, b.i32(0));
    for (int offset : offsets)
      for (auto [step, value] :
           llvm::zip(steps, launch.loadShared(shared.at(offset, 4 * first), element, run)))
        step[offset] = value;
    return steps;
  }
  // Another product may have laid the axis out with fewer neighbours to a thread.
  int width = std::gcd(run, launch.op.getLayout(kept.name).getRun());
  shared.from(b.i32(0), b.mul(own, 4));
  for (auto [i, step] : llvm::enumerate(steps))
    for (int offset : offsets)
      if (offset % width == 0)
        for (auto [j, value] :
             llvm::enumerate(launch.loadShared(shared.at(first + i, 4 * offset), element, width)))
          step[offset + j] = value;
  return steps;
}

/// ptxas makes one DPX instruction of an integer addition and the minimum or maximum after it.
static Value addTerm(Thread &b, tile::DotOp op, Value total, Value x, Value y) {
  DType type = expr::dtypeOf(op.getType());
  if (op.getCombiner() == expr::Combiner::Sum)
    return isFloat(type) ? applyFunction(b, expr::Function::Fma, {x, y, total}, type)
                         : b.add(total, b.mul(x, y));
  if (!op.getPacked())
    return applyFunction(b, functionOf(op.getCombiner()),
                         {total, applyFunction(b, expr::Function::Add, {x, y}, type)}, type);
  // With these signs, both halves of a 32-bit neutral value are neutral.
  Type halves = mlir::VectorType::get(2, b.getI16Type());
  Value sum = b.add(b.bitcast(x, halves), b.bitcast(y, halves)), old = b.bitcast(total, halves);
  return b.bitcast(op.getCombiner() == expr::Combiner::Min ? b.make<LLVM::UMinOp>(old, sum)
                                                           : b.make<LLVM::SMaxOp>(old, sum),
                   total.getType());
}

void multiplyByFma(Launch &launch, tile::DotOp op) {
  Thread &b = launch.b;
  DType type = expr::dtypeOf(op.getType());
  Fragment results = launch.fragmentOf(op.getType());
  Values sums = op.getAddend()
                    ? launch.valuesOf(op.getAddend())
                    : Values(results.size(), b.constant(neutralOf(op.getCombiner(), type), type));
  tile::Axis rows = op.getRowAxes().front(), columns = op.getColumnAxis();
  for (int first = 0; first < op.getDepthAxis().size; first += run) {
    auto ofA = loadSteps(launch, op.getA(), rows, first),
         ofB = loadSteps(launch, op.getB(), columns, first);
    for (int step : llvm::seq(run))
      for (auto [i, sum] : llvm::enumerate(sums)) {
        Offsets at = results.offsetsOf(i);
        Value x = ofA[step].at(at[rows.name]), y = ofB[step].at(at[columns.name]);
        sum = addTerm(b, op, sum, x, y);
      }
  }
  launch.define(op, sums);
}

} // namespace heddle::compiler
