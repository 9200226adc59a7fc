#pragma once

#include "runtime/plan/Tape.h"
#include "runtime/tensor/Layout.h"

namespace heddle::runtime {

/// A signature, arranged once so that binding a call needs no names and no allocation.
///
/// A call is a row of 64-bit slots: one for each of `plan::variablesOf` the signature.
class CallLayout {
public:
  /// Every call starts with the `fixed` sizes and integer scalars, and must agree with them.
  explicit CallLayout(plan::Signature signature, const plan::Bindings &fixed = {});

  const plan::Signature &signature() const { return declared; }
  /// The variable that each slot holds.
  const std::vector<std::string> &slotNames() const { return shapes.inputs(); }
  /// A scalar's slot, or that of a tensor's address, which its strides follow.
  std::size_t slotOf(std::size_t parameter) const { return parameters[parameter].slot; }
  /// A tape whose inputs are the slots, and then the workspace's address.
  plan::Tape makeTape() const;

private:
  friend class Call;

  struct Dimension {
    plan::Tape::Slot extent;
    /// If the dimension is a size plus a constant, and so can settle that size.
    std::optional<std::size_t> size;
    std::int64_t offset = 0;
  };
  struct Parameter {
    std::size_t slot, firstDimension;
  };

  plan::Signature declared;
  std::vector<std::pair<std::size_t, std::int64_t>> fixedSlots;
  std::vector<Parameter> parameters;
  std::vector<Dimension> dimensions;
  std::vector<plan::Tape::Slot> requirements;
  plan::Tape shapes, checks;
};

/// The arguments of one call. Set them in any order, then `finish`. Whatever is wrong is an `Error`
/// that names the argument. Parameters are counted as in the signature: inputs, then outputs.
///
///     Call call(layout);
///     call.setTensor(0, x);
///     call.setValue("BINS", 256);
///     call.finish();
///     DeviceBuffer y(device, call.bytesOf(1));
///     call.setAddress(1, y.address());
class Call {
public:
  /// The layout must outlive the call.
  explicit Call(const CallLayout &layout);

  /// Checks the type and the rank. `f32` serves for `tf32`; a `u8` view of the stored bytes serves
  /// for a packed or `sparse` tensor, but does not settle its last size.
  void setTensor(std::size_t parameter, const TensorView &tensor);
  /// For a dense tensor whose address comes later, such as one in a file.
  void setShape(std::size_t parameter, ShapeRef shape);
  /// May also follow `finish`.
  void setAddress(std::size_t parameter, std::uint64_t address);

  void setScalar(std::size_t parameter, Number value);
  /// A size or a scalar, as `-D` gives it.
  void setValue(std::string_view name, Number value);

  /// Settles the sizes, gives scalars their defaults, and checks shapes, limits and requirements.
  /// A size or scalar that is still unknown is an error. Tensors that were not given are dense, at
  /// address 0. Strides that cannot matter (a dimension of 1, an empty tensor) become dense ones.
  void finish();

  /// Instead of `finish`, for compiling: checks what can be checked, and returns the sizes, integer
  /// scalars, strides and addresses that were given or follow. Defaults are left out.
  plan::Bindings finishPartly();

  // The rest need `finish`.

  Dims shapeOf(std::size_t parameter) const;
  Dims stridesOf(std::size_t parameter) const;
  std::uint64_t addressOf(std::size_t parameter) const;
  /// What a dense tensor of that shape takes; compressed, if it is `sparse`.
  std::int64_t bytesOf(std::size_t parameter) const;
  /// In its declared type.
  Number scalarOf(std::size_t parameter) const;

  /// Sizes, integer scalars, strides, and the addresses that were given.
  plan::Bindings bindings() const;
  /// The floating-point scalars.
  std::map<std::string, double> reals() const;

  const CallLayout &layout() const { return *arranged; }
  /// Floating-point scalars are held as the bits of a `double`.
  std::span<const std::int64_t> slots() const { return values; }

private:
  /// Where a slot's value came from: a parameter's position, or one of these.
  enum Origin : std::int32_t { Unknown = -1, Caller = -2, Fixed = -3 };

  const plan::Parameter &parameterAt(std::size_t parameter) const;
  void setInteger(std::size_t slot, std::int64_t value);
  void inferSizes();
  void settleExtent(std::size_t parameter, std::size_t dimension, plan::Wide extent);
  void settleStrides(std::size_t parameter);
  ShapeRef extentsOf(std::size_t parameter) const;
  [[noreturn]] void failRequirement(const plan::Requirement &requirement) const;
  std::string explainSizes(const plan::Expr &expr) const;

  enum class Given : std::uint8_t { Nothing, Shape, Strides, Bytes, StridedBytes };
  bool hasBytesOnly(std::size_t parameter) const { return given[parameter] >= Given::Bytes; }

  const CallLayout *arranged;
  plan::InlineArray<std::int64_t, 192> values;
  plan::InlineArray<std::int32_t, 192> origins;
  plan::InlineArray<std::int64_t, 128> extents;
  plan::InlineArray<Given, 64> given;
};

} // namespace heddle::runtime
