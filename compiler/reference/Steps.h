#pragma once

#include "compiler/reference/Accumulator.h"
#include "runtime/tensor/Layout.h"

/// A program as the evaluator sees it: a set of tables, none of which nests in another.
///
/// Each equation is a table over its left side, and each reduction is a table over the indices that
/// it leaves free. A table's body is straight-line code that reads inputs and other tables:
///
///     e[r, c] = exp(x[r, c] - max[j](x[r, j]))       T0[r]   = max[j](x[r, j])
///                                                    e[r, c] = exp(x[r, c] - T0[r])
///
/// Remembering what a table gave then serves temporaries, recurrences and loop invariants alike.
namespace heddle::reference {

using StepId = std::int32_t;
constexpr StepId noStep = -1;

enum class Opcode : std::uint8_t {
  Constant,
  Index,
  /// Of the input tensor `subject`, and of the table `subject`. Out of range both give 0.
  Load,
  Lookup,
  /// Whether subscripts are within the tensor `subject`.
  InRange,
  Convert,
  Apply,
  /// `1 / (1 + exp(x))` as one step. Its divisor's bound may reach 0 or infinity; its own does not.
  Logistic,
  /// Its operand, as exact: a softmax's shift, whose error cancels.
  Trust,
  /// The rank of a point of the table `subject` along its last key. The next table says which
  /// points take part.
  Rank,
};

struct Step {
  Opcode opcode;
  DType type;
  std::vector<StepId> operands;
  std::int32_t subject = 0;
  frontend::Function function{};
  /// A cast that only widens has no step, so an operand's own type may be narrower than this.
  DType operandType{};
  Cell constant{};
  Liberties liberties;
  /// What its value varies with, in order.
  std::vector<frontend::IndexId> indices;
};

struct TableBody {
  std::vector<frontend::IndexId> keys, reduced;
  std::optional<Reduction> reduction;
  StepId value = noStep, where = noStep;
  /// Not empty if it is part of a recurrence.
  std::vector<frontend::Sweep> sweeps;
  /// It is only ever needed in whole rows along its last key.
  bool isReadByRows = false;
};

struct Steps {
  /// Operands come first.
  std::vector<Step> steps;
  /// One for each tensor, without a value for an input; then one for each of `flatten`'s `parts`,
  /// and one for each reduction.
  std::vector<TableBody> tables;
  /// Of each index.
  std::vector<std::int64_t> extents;
};

/// `values` has the sizes and integer scalars, and `scalars` an entry for each parameter. The
/// nodes in `parts` get tables of their own, so that they can be asked for or assumed as tensors
/// are.
Steps flatten(const frontend::Program &program, const plan::Bindings &values,
              std::span<const Number> scalars, bool fastAccum,
              std::span<const frontend::NodeId> parts);

} // namespace heddle::reference
