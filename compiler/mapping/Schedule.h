#pragma once

#include "compiler/mapping/Configuration.h"
#include "compiler/targets/Target.h"

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace heddle::compiler {

/// How one launch is carried out. It changes speed and never meaning. All else, such as layouts,
/// buffers and register budgets, is derived from it.
struct Schedule {
  using Mma = MatrixUnit::Kind;
  enum class Copy : int { Tma, Async };
  enum class Evict : int { Normal, First, Last };
  enum class Bins : int { Shared, Global };

  /// Rows, columns and, in a product, the step along the sum. For windows, one thread's outputs.
  std::array<int, 3> tile{1, 1, 0};
  /// The warps that share a tile.
  int warps = 4;
  /// Blocks along the rows and along the columns.
  std::array<int, 2> cluster{1, 1};
  /// The slots of a ring in shared memory.
  int stages = 0;
  /// Tiles are visited column by column within bands of this many rows of tiles.
  int group = 1;
  Mma mma = Mma::Wgmma;
  Copy copy = Copy::Tma;
  /// The output's contiguous index runs along the rows of the tensor cores.
  bool swap = false;
  /// Warpgroups take turns at the tensor cores; in a plain product, each with its own tile.
  bool pingPong = false;
  /// A back-to-back product runs while the next step's scalar work does.
  bool overlap = false;
  /// Blocks loop over tiles, instead of the hardware handing each tile to a new block.
  bool persistent = false;
  /// Operands that are too poorly aligned for TMA are read from a copy, and not where they are.
  bool repack = true;
  /// The field `chain`: the launch may start while the one before it ends.
  bool dependent = false;
  /// How soon the L2 should drop the launch's largest input.
  Evict evict = Evict::Normal;
  /// Where a scatter combines its values. The blocks of a cluster share their bins.
  Bins bins = Bins::Shared;
  /// Two 16-bit integers share a register.
  bool pack = false;

  int rows() const { return tile[0]; }
  int columns() const { return tile[1]; }
  int depth() const { return tile[2]; }
  int blocks() const { return cluster[0] * cluster[1]; }

  bool operator==(const Schedule &) const = default;

  std::string get(std::string_view key) const;
  /// Throws `Error` on a value that the field cannot have.
  void set(std::string_view key, std::string_view value);
  /// These fields as text, each after `launch.` unless that is 0.
  std::string print(std::span<const std::string_view> keys, int launch = 0) const;
};

} // namespace heddle::compiler
