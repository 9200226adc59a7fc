#pragma once

#include "compiler/nvvm/Fragment.h"

namespace heddle::compiler {

/// The fragments of the tensor cores. In a block of 16 rows by 32 bytes, a lane holds four words:
///
///                  bytes 0-15         bytes 16-31
///     rows 0-7     word 0             word 2          a lane's row is lane / 4,
///     rows 8-15    word 1             word 3          and its word in the row is lane % 4
struct MatrixBlocks {
  /// Outermost first.
  SmallVector<tile::Axis> rows;
  tile::Axis across;
  /// The elements of a word.
  int run = 1;

  /// The first row of each block that a thread has a part of.
  SmallVector<int> firstRows(tile::LaunchOp launch) const {
    SmallVector<int> firsts{0};
    for (tile::Axis axis : rows) {
      SmallVector<int> finer;
      for (int outer : firsts)
        for (int offset : launch.getLayout(axis.name).getRegisterOffsets())
          finer.push_back(outer * axis.size + offset);
      firsts = finer;
    }
    llvm::erase_if(firsts, [](int row) { return row % 16; });
    return firsts;
  }

  Offsets offsetsAt(int row, int column) const {
    Offsets at = offsetsOfRow(rows, row);
    at[across.name] = column;
    return at;
  }

  /// The elements of the block that starts at a row and a column, word after word.
  SmallVector<int> elementsOf(const Fragment &fragment, int row, int column, int words = 4) const {
    SmallVector<int> elements;
    for (int word = 0; word < words; ++word)
      for (int i = 0; i < run; ++i)
        elements.push_back(
            fragment.elementAt(offsetsAt(row + word % 2 * 8, column + word / 2 * 4 * run + i)));
    return elements;
  }
};

} // namespace heddle::compiler
