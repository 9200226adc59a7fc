#pragma once

#include "compiler/Context.h"
#include "compiler/analysis/Dependence.h"

/// A form is a way to lay an equation out on tiles. It knows which schedules are legal and how fast
/// each may be, and it turns one into a `Tiling`. One generator serves all those forms. Only
/// recurrences and scatters, whose threads are not alike, have generators of their own.
namespace heddle::compiler {

struct IndexTiling {
  tile::Axis axis;
  /// The blocks of a cluster that take neighbouring tiles, and how far apart their ranks are.
  int blocks = 1, rankStride = 1;
  /// One step covers the extent, so there is no loop.
  bool isWhole = false;
  /// Its axis is exactly its extent, and its reduction steps along another tiled index.
  bool isInner = false;
  /// The axis's layout, if the form decides it.
  SmallVector<tile::Digit> digits;

  /// How far the cluster moves in one step.
  int span() const { return (axis ? axis.size : 1) * blocks; }
};

/// A read that goes through shared memory.
struct Staging {
  /// The tiled indices in the order of the shared tile, the contiguous one last.
  SmallVector<Value> indices;
  int depth = 1, peers = 1;
};

/// The columns of a sparse operand whose metadata, a bit for each, fills the narrowest box.
constexpr int metadataColumns = 128;

struct ProductTiling {
  /// Which term gives the rows.
  int sideA = 0;
  /// That term is cut into this many of the other's type.
  int pieces = 1;
  /// For each term, the read whose shared tile is the operand itself, if there is one.
  std::array<expr::ReadOp, 2> direct;
  /// The tensor cores' sum is added to the real one after each step, as FP8 needs.
  bool isPromoted = false;
};

struct Tiling {
  /// An index that is not here takes one value at a time.
  DenseMap<Value, IndexTiling> indices;
  /// The equation's indices that blocks divide among them, the fastest first.
  SmallVector<Value> grid;
  /// The others, which each block walks once its reductions are done.
  SmallVector<Value> swept;
  /// The work of a tile grows along this index, so the last tiles start first. A persistent block
  /// takes them in pairs, one from each end.
  Value balanced;
  int teams = 1;

  /// The indices of reductions that are written out, and their extents; or, if the reductions loop
  /// over pieces, how many values a piece has.
  DenseMap<Value, int> unrolled;
  bool loopsOverPieces = false;

  DenseMap<Operation *, Staging> staged;
  /// Reads that are contiguous along another axis than the writes are.
  DenseSet<Operation *> transposed;

  DenseMap<Operation *, ProductTiling> products;
  SmallVector<Value> rows;
  /// What follows a product is done a slice of these columns at a time, to save registers.
  Value sliced;
  int sliceWidth = 0;
  /// The writes that go through shared memory and TMA, and each warp's buffers for them.
  DenseSet<Operation *> buffered;
  int buffers = 0;
};

class Form {
public:
  virtual ~Form() = default;

  /// The fields that mean something in this form.
  virtual std::span<const std::string_view> keys() const = 0;
  /// Schedules worth trying; not all need be legal.
  virtual std::vector<Schedule> propose() const = 0;
  /// Why a schedule cannot be built, if it cannot.
  virtual std::optional<std::string> reject(const Schedule &schedule) const = 0;
  virtual double predictSeconds(const Schedule &schedule) const = 0;
  virtual Tiling tile(const Schedule &) const { return Tiling(); }
  /// Writes a launch of this name, if the form has a generator of its own.
  virtual bool build(const Schedule &, StringRef) const { return false; }

  /// All of the report but its entry and configuration.
  LaunchReport report;
};

/// Tensor cores, or a register-tiled product. Null if the equation does not have that shape.
std::unique_ptr<Form> findProductForm(expr::EquationOp equation, Context &context);
/// Reductions over windows that overlap. Null if the equation has none.
std::unique_ptr<Form> findWindowForm(expr::EquationOp equation, Context &context);
/// Reductions that are no products, but use each input for many results. Null for all others.
std::unique_ptr<Form> findPairForm(expr::EquationOp equation, Context &context);
/// Elementwise work, transposes and reductions: it takes any equation.
std::unique_ptr<Form> findMemoryForm(expr::EquationOp equation, Context &context);
/// Two sweeps with constant steps, in registers. Null if the recurrence does not have that shape.
std::unique_ptr<Form> findWavefrontForm(expr::RecurrenceOp recurrence, Context &context);
/// It takes any recurrence.
std::unique_ptr<Form> findStepwiseForm(expr::RecurrenceOp recurrence, Context &context);
std::unique_ptr<Form> findScatterForm(expr::ScatterOp scatter, Context &context);

/// The equations, recurrences and scatters of a kernel, each of which makes one launch.
SmallVector<Operation *> launchesOf(expr::KernelOp kernel);

/// Gives each tiled index of an equation an axis with a name of its own.
class AxisNames {
public:
  tile::Axis make(Value index, int size);

private:
  DenseSet<StringAttr> taken;
};

struct Ranked {
  Schedule schedule;
  double seconds = 0;
};

/// A launch, its form, and the legal schedules that agree with the configuration, best first.
struct Choices {
  Operation *work;
  std::unique_ptr<Form> form;
  std::vector<Ranked> ranked;
  /// Its number in configurations: 0 if it is the only launch.
  int number = 0;
};

/// Throws `Error` if the configuration cannot be met, or if a fast form is required and lacking.
std::vector<Choices> findChoices(expr::KernelOp kernel, Context &context);

} // namespace heddle::compiler
