#pragma once

#include "compiler/reference/StoredValue.h"
#include "runtime/tensor/HostTensor.h"

#include <functional>

/// The plain evaluator: what a program means, with no thought of a GPU.
namespace heddle::reference {

/// A scalar, or a tensor in host memory with any strides, which is read in place. A packed tensor
/// is a view of its own type or a `u8` view of its bytes; a `sparse` one is dense, or a `u8` view
/// of its compressed bytes (which a `sparse` tensor of `u8` always is, if its shape says so).
using Input = std::variant<TensorView, Number>;

struct Options {
  /// Widens the error bounds of FP8 products as `fast-accum` allows.
  bool fastAccum = false;
  /// Asked every millisecond or so of work; `Stopped` is thrown when it says yes.
  std::function<bool()> shouldStop;
  /// What a kernel's launches pass to each other. These go by name as outputs do.
  std::vector<compiler::StoredValue> stored;
};

class Stopped : public Error {
public:
  Stopped() : Error("the reference evaluator was stopped") {}
};

/// A value, and how far from it a correct result may lie. The bound is 0 for exact integers, and
/// infinite where rounding errors alone could give anything.
struct Estimate {
  Number value;
  double bound = 0;
};

/// Whether any is computed from another, so that there is more to check than outputs.
inline bool hasSources(std::span<const compiler::StoredValue> stored) {
  return std::ranges::any_of(stored, [](const auto &value) { return !value.sources.empty(); });
}

/// A shape or strides, at the sizes of one call.
runtime::Shape evaluateAll(std::span<const plan::Expr> extents, const plan::Bindings &sizes);

class Machine;

/// Evaluates one call of a program. It computes only what the points asked for need, and remembers
/// the temporaries on the way. It stays usable after `Stopped`, and is for one thread at a time.
class Evaluator {
public:
  /// `inputs` are in the signature's order, and `sizes` has every size. The program and the inputs'
  /// memory must outlive the evaluator. A call that breaks a requirement is an `Error`.
  Evaluator(const frontend::Program &program, const plan::Bindings &sizes,
            const std::vector<Input> &inputs, Options options = {});
  Evaluator(Evaluator &&) noexcept;
  Evaluator &operator=(Evaluator &&) noexcept;
  ~Evaluator();

  /// Outputs go by name.
  DType typeOf(std::string_view output) const;
  runtime::Shape shapeOf(std::string_view output) const;

  runtime::HostTensor whole(std::string_view output);

  /// The point at a row-major position.
  Estimate at(std::string_view output, std::int64_t position);

  /// Takes what a kernel really stored, for the values that `name` was computed from, as exact.
  /// Bounds then cover the work of one launch, and do not compound along the program. `views` has
  /// an entry for each of `Options::stored`, and their memory must outlive the evaluator's use.
  void assumeSourcesOf(std::string_view name, std::span<const TensorView> views);

  /// A count of the scalar operations done so far, which does not depend on the machine.
  std::int64_t work() const;

private:
  /// A value that can be asked for.
  struct Subject {
    std::int32_t table;
    DType type;
  };
  Subject find(std::string_view name) const;

  const frontend::Program *program;
  std::vector<compiler::StoredValue> stored;
  std::map<std::string, Subject, std::less<>> subjects;
  std::unique_ptr<Machine> machine;
};

} // namespace heddle::reference
