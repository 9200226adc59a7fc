#pragma once

#include "api/jit/Binding.h"
#include "compiler/frontend/Program.h"

/// Generated code assumes that an output shares no byte with any other tensor. A call gets there in
/// one of four ways, for each pair of an output and another tensor:
///
///     apart         their ranges are disjoint, or interleave as column slices do    runs as it is
///     in place      one view, each element read only to compute itself              runs as it is
///     one buffer    an input over the very same range                               is copied
///     otherwise                                                                     is refused
namespace heddle::api {

/// The addresses from a tensor's first byte to just past its last.
struct Extent {
  std::uint64_t first = 0, end = 0;

  bool isEmpty() const { return first == end; }
  bool operator==(const Extent &) const = default;
};

/// For each parameter, whether it is an input that the output may overwrite as it goes.
std::vector<bool> findInPlaceInputs(const frontend::Program &program);

/// The memory of one call's tensors, and the inputs that must be read from a copy.
class Aliasing {
public:
  /// The call is finished. Throws `Error` for an overlap that has no meaning.
  Aliasing(const Binding &binding, const std::vector<bool> &inPlaceInputs);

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
  };

  void reserveCopy(Tensor &input);

  plan::InlineArray<Tensor, 16> tensors;
  std::uint64_t copiesEnd = 0;
};

} // namespace heddle::api
