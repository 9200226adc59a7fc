#pragma once

#include "compiler/mapping/LoopNest.h"
#include "compiler/mapping/Mapping.h"
#include "compiler/mapping/Report.h"
#include "compiler/mapping/Resources.h"
#include "compiler/mapping/Schedule.h"

/// A form is a way to lay a launch out on the GPU. It proposes schedules, knows which are legal and
/// how fast each may be, and turns one into the mapping that a generator follows.
namespace heddle::compiler {

class Form {
public:
  virtual ~Form() = default;

  /// Schedules worth trying; not all need be legal.
  virtual std::vector<Schedule> propose() const = 0;
  /// Why a schedule cannot be built, if it cannot.
  virtual std::optional<std::string> reject(const Schedule &schedule) const = 0;
  virtual double predictSeconds(const Schedule &schedule) const = 0;
  /// What takes the time that the useful operations and bytes do not account for.
  virtual std::string bottleneck(const Schedule &schedule) const = 0;
  /// What steps that wait for each other take, however many threads share them.
  virtual double serialSeconds() const { return 0; }
  virtual Mapping map(const Schedule &schedule) const = 0;

  /// The fields that mean something in this form.
  SmallVector<std::string_view> keys;
  /// A form gives its name, its operations and their ceiling, and perhaps notes.
  LaunchReport report;
};

// Each gives null if the launch does not have its shape. A form keeps a reference to its argument.

/// Tensor cores, or a register-tiled product.
std::unique_ptr<Form> findProductForm(LoopNest &nest);
/// Reductions over windows that overlap.
std::unique_ptr<Form> findWindowForm(LoopNest &nest);
/// Reductions that are no products, but use each input for many results.
std::unique_ptr<Form> findPairForm(LoopNest &nest);
/// Work along rows, inside a sum down their columns.
std::unique_ptr<Form> findTotalsForm(LoopNest &nest);
/// Elementwise work, transposes and reductions: it takes any equation.
std::unique_ptr<Form> findMemoryForm(LoopNest &nest);
/// Two sweeps with constant steps, in registers.
std::unique_ptr<Form> findWavefrontForm(expr::RecurrenceOp recurrence, Context &context);
/// Scans, with the work around them.
std::unique_ptr<Form> findScanForm(expr::RecurrenceOp recurrence, Context &context);
/// It takes any recurrence of one rank.
std::unique_ptr<Form> findStepwiseForm(expr::RecurrenceOp recurrence, Context &context);
std::unique_ptr<Form> findScatterForm(expr::ScatterOp scatter, Context &context);
std::unique_ptr<Form> findSortForm(expr::SortOp sort, Context &context);

/// Of one SM, on this type.
inline double operationsPerClock(DType type, const Target &target) {
  constexpr double integers = 128;
  return type == DType::f32   ? target.f32OperationsPerClock
         : type == DType::f64 ? target.f64OperationsPerClock
         : type == DType::i32 ? integers
                              : target.tensorOperationsPerClock * 16 / storageBits(type);
}
inline double clockFor(DType type, const Target &target) {
  return usesTensorCores(type) && type != DType::f64 ? target.clockHertz : target.scalarClockHertz;
}

} // namespace heddle::compiler
