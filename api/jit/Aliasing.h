#pragma once

#include "api/jit/Binding.h"
#include "runtime/plan/Plan.h"

/// What a call does with each pair of an output and another tensor:
///
///     apart         their ranges are disjoint, or interleave as column slices do    runs as it is
///     in place      an input that is the very same view                  gets code made for that
///     one buffer    any other input over the very same range                        is copied
///     otherwise                                                                     is refused
namespace heddle::api {

/// The addresses from a tensor's first byte to just past its last.
struct Extent {
  std::uint64_t first = 0, end = 0;

  bool isEmpty() const { return first == end; }
  bool operator==(const Extent &) const = default;
};

/// The memory of one call's tensors, and the inputs that must be read from a copy.
class Aliasing {
public:
  /// The call is finished. Throws `Error` for an overlap that has no meaning.
  explicit Aliasing(const Binding &binding);

  /// In the order of the inputs.
  std::vector<plan::InPlace> inPlace() const;
  /// Whether `inPlace()` would give these. It does not allocate.
  bool hasInPlace(std::span<const plan::InPlace> pairs) const;
  /// For code that was made for another call: copies the overwritten inputs that it needs whole.
  void copyAllBut(std::span<const plan::InPlace> allowed);

  /// Empty for a scalar, and for a tensor that was not given.
  Extent extentOf(std::size_t parameter) const { return tensors[parameter].extent; }

  /// Where in the copies' memory an input's first byte goes, if it is copied. The copy is as well
  /// aligned as the original, so the same code serves it.
  std::optional<std::uint64_t> copyOffsetOf(std::size_t parameter) const {
    return tensors[parameter].copyOffset;
  }
  std::uint64_t copyBytes() const { return copiesEnd; }
  /// Where the copies start in a workspace whose code needs that many bytes, and its whole size.
  static std::uint64_t copiesOffset(std::uint64_t codeBytes);
  std::uint64_t workspaceBytes(std::uint64_t codeBytes) const {
    return copiesEnd ? copiesOffset(codeBytes) + copiesEnd : codeBytes;
  }

private:
  struct Tensor {
    Extent extent;
    std::optional<std::uint64_t> copyOffset;
    /// Of an input: the output that is the same view.
    const plan::Parameter *overwrittenBy = nullptr;
  };

  bool isAmong(std::size_t input, std::span<const plan::InPlace> pairs) const;
  void reserveCopy(Tensor &input);

  const std::vector<plan::Parameter> &parameters;
  plan::InlineArray<Tensor, 16> tensors;
  std::uint64_t copiesEnd = 0;
};

} // namespace heddle::api
