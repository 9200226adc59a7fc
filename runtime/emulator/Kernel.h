#pragma once

#include "runtime/emulator/Syntax.h"

#include <array>
#include <memory>

namespace heddle::emulator {

class Warp;

/// A set of lanes of a warp.
using Mask = uint32_t;
/// A row of a warp's register file: a 64-bit word for each lane. Every operand is one, constants
/// and special registers included. The bits above an operand's width mean nothing.
using Slot = uint32_t;
using Dim3 = std::array<uint32_t, 3>;

inline constexpr int warpSize = 32;
inline constexpr Mask allLanes = ~Mask{0};
/// Takes the results that go to `_`.
inline constexpr Slot sinkSlot = 0;
/// The first kilobyte of shared memory belongs to the system.
inline constexpr uint32_t reservedSharedBytes = 1024;

inline uint64_t volume(const Dim3 &size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// What an instruction does: a closure over its decoded operands and modifiers.
struct Action {
  virtual ~Action() = default;
  virtual void run(Warp &warp, Mask lanes) const = 0;
};

struct Instruction {
  /// How the instruction treats the registers of a `wgmma` in flight.
  enum Role : uint8_t { Touches, Renames, Accumulates };

  std::unique_ptr<Action> action;
  Slot guard = sinkSlot;
  bool isGuardNegated = false;
  Role role = Touches;
  int line = 0;
  std::vector<Slot> reads, writes;
};

/// A slot that holds its value when a warp starts.
struct Preset {
  using Compute = uint64_t (*)(const Warp &warp, int lane, uint64_t argument);
  Slot slot;
  uint64_t argument;
  Compute compute = nullptr; ///< Null for the constant `argument`.
};

/// An entry function, decoded, with every call inlined.
struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };

  std::string name;
  std::shared_ptr<const std::string> text; ///< Of the whole module.
  std::vector<Instruction> code;
  std::vector<uint32_t> labels; ///< For each label, its place in `code`.
  std::vector<std::string> slotNames;
  std::vector<Preset> presets;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t localBytes = 0;
  uint32_t staticSharedBytes = 0;
  uint32_t dynamicSharedAlignment = 16;
  bool usesWgmma = false;

  std::optional<Dim3> requiredBlock, largestBlock, requiredCluster;
  bool needsCluster = false;
  uint32_t leastBlocksPerSm = 1;
  uint32_t registerLimit = 256;

  uint32_t dynamicSharedStart() const {
    return roundUp(reservedSharedBytes + staticSharedBytes, dynamicSharedAlignment);
  }
  /// The line number and the text of an instruction.
  std::string quote(uint32_t pc) const;
};

/// Decodes `entry`. `globals` holds the addresses of the module's global and constant variables.
/// Throws a `Fault` that names the line of anything that it does not know.
Kernel decodeKernel(const syntax::Module &module, const syntax::Function &entry,
                    const std::map<std::string, uint64_t> &globals,
                    std::shared_ptr<const std::string> text);

} // namespace heddle::emulator
