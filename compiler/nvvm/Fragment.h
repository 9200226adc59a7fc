#pragma once

#include "dialects/tile/Tile.h"

namespace heddle::compiler {

/// For each axis, what a register adds to its thread's position. An axis left out adds nothing.
using Offsets = llvm::SmallDenseMap<StringAttr, int, 4>;

/// The part of a register tile that one thread holds: which element is at which offsets.
class Fragment {
public:
  Fragment(Type type, tile::LaunchOp launch) : axes(tile::axesOf(type)) {
    // Neighbours in memory are converted and packed together, so they are neighbours here too.
    auto runOf = [&](tile::Axis axis) {
      return axis.size == tile::Axis::partial ? 0 : launch.getLayout(axis.name).getRun();
    };
    if (!axes.empty())
      std::iter_swap(axes.begin(), std::ranges::max_element(axes, {}, runOf));
    for (tile::Axis axis : axes) {
      offsets.push_back(axis.size == tile::Axis::partial
                            ? SmallVector<int>{0}
                            : launch.getLayout(axis.name).getRegisterOffsets());
      count *= offsets.back().size();
      threadMask |= launch.getLayout(axis.name).getThreadMask();
    }
  }

  int size() const { return count; }
  tile::Axis fastestAxis() const { return axes.front(); }
  /// The bits of a thread's number that tell it from the threads that hold other elements.
  int ownerBits() const { return threadMask; }

  Offsets offsetsOf(int element) const {
    Offsets at;
    for (auto [axis, choices] : llvm::zip(axes, offsets)) {
      at[axis.name] = choices[element % choices.size()];
      element /= choices.size();
    }
    return at;
  }

  /// Offsets along other axes, and along a partial one, are ignored; that is broadcasting.
  int elementAt(const Offsets &at) const {
    int element = 0;
    for (auto [axis, choices] : llvm::reverse(llvm::zip(axes, offsets))) {
      int position = choices.size() == 1
                         ? 0
                         : llvm::lower_bound(choices, at.lookup(axis.name)) - choices.begin();
      element = element * choices.size() + position;
    }
    return element;
  }

  /// Calls `visit` on each run of `width` neighbours along `axis`, with its first offsets and its
  /// elements.
  void forEachRun(StringAttr axis, int width,
                  function_ref<void(const Offsets &, ArrayRef<int>)> visit) const {
    for (int element = 0; element < count; ++element) {
      Offsets first = offsetsOf(element), at = first;
      if (width > 1 && first.lookup(axis) % width)
        continue;
      SmallVector<int> run{element};
      for (int i = 1; i < width; ++i) {
        ++at[axis];
        run.push_back(elementAt(at));
      }
      visit(first, run);
    }
  }

private:
  SmallVector<tile::Axis> axes;
  SmallVector<SmallVector<int>> offsets;
  int count = 1, threadMask = 0;
};

/// The offsets of row number `row`, when the rows are made of these axes, outermost first.
inline Offsets offsetsOfRow(ArrayRef<tile::Axis> rows, int row) {
  Offsets at;
  for (tile::Axis axis : llvm::reverse(rows)) {
    at[axis.name] = row % axis.size;
    row /= axis.size;
  }
  return at;
}

} // namespace heddle::compiler
