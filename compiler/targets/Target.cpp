// One description for each architecture, with the sizes and rates of a typical card.

#include "compiler/targets/Target.h"

#include "runtime/plan/Message.h"

namespace heddle::compiler {
namespace {

using enum DType;
using enum MatrixUnit::Kind;

MatrixUnit scalarUnit() {
  return {.kind = Fma, .types = {f32, i32}, .rowsPerWarp = 8, .columns = 64, .integerColumns = 64};
}

MatrixUnit mmaSync(std::vector<DType> types, double slowdown = 1) {
  return {.kind = Sync,
          .types = std::move(types),
          .rowsPerWarp = 16,
          .columns = 16,
          .integerColumns = 16,
          .slowdown = slowdown};
}

/// An A100.
Target sm80() {
  return {.arch = "sm_80",
          .matrixUnits = {mmaSync({f16, bf16, tf32, f64, i8, u8, i4, u4, b1}), scalarUnit()},
          .smCount = 108,
          .sharedBytesPerBlock = 166912,
          .l2Bytes = 40e6,
          .clockHertz = 1.41e9,
          .memoryBytesPerSecond = 1.7e12,
          .tensorOperationsPerClock = 2048,
          .f32OperationsPerClock = 128,
          .f64OperationsPerClock = 128,
          .scalarClockHertz = 1.41e9,
          .l2BytesPerClock = 4000};
}

/// An A10.
Target sm86() {
  return {.arch = "sm_86",
          .matrixUnits = sm80().matrixUnits,
          .threadsPerSm = 1536,
          .smCount = 72,
          .sharedBytesPerBlock = 101376,
          .l2Bytes = 6e6,
          .clockHertz = 1.69e9,
          .memoryBytesPerSecond = 0.52e12,
          .tensorOperationsPerClock = 1024,
          .f32OperationsPerClock = 256,
          .f64OperationsPerClock = 4,
          .scalarClockHertz = 1.69e9,
          .l2BytesPerClock = 1500};
}

/// An L40S.
Target sm89() {
  return {.arch = "sm_89",
          .matrixUnits = {mmaSync({f16, bf16, tf32, f64, e4m3, e5m2, i8, u8, i4, u4, b1}),
                          scalarUnit()},
          .convertsFp8 = true,
          .threadsPerSm = 1536,
          .smCount = 142,
          .sharedBytesPerBlock = 101376,
          .l2Bytes = 96e6,
          .clockHertz = 2.5e9,
          .memoryBytesPerSecond = 0.75e12,
          .tensorOperationsPerClock = 1024,
          .f32OperationsPerClock = 256,
          .f64OperationsPerClock = 4,
          .scalarClockHertz = 2.5e9,
          .l2BytesPerClock = 2000};
}

/// An H100 SXM, at the clock that it holds at its power limit.
Target sm90a() {
  MatrixUnit wgmma{.kind = Wgmma,
                   .types = {f16, bf16, tf32, e4m3, e5m2, i8, u8, b1},
                   .rowsPerWarp = 16,
                   .columns = 8,
                   .integerColumns = 16,
                   .mostWarps = 12};
  return {.arch = "sm_90a",
          .isForwardCompatible = false,
          .matrixUnits = {wgmma, mmaSync({f16, bf16, tf32, f64, i8, u8, b1}, 1.6), scalarUnit()},
          .f64Rows = 16,
          .hasTma = true,
          .multicasts = true,
          .movesRegisters = true,
          .hasDependentLaunch = true,
          .hasDpx = true,
          .convertsFp8 = true,
          .largestCluster = 16,
          .smCount = 132,
          .sharedBytesPerBlock = 232448,
          .l2Bytes = 50e6,
          .clockHertz = 1.55e9,
          .memoryBytesPerSecond = 3.025e12,
          .tensorOperationsPerClock = 4096,
          .f32OperationsPerClock = 256,
          .f64OperationsPerClock = 256,
          .scalarClockHertz = 1.98e9,
          .l2BytesPerClock = 5200};
}

/// A B200. The rate is that of `mma.sync`, since `tcgen05` is not used.
Target sm100a() {
  return {.arch = "sm_100a",
          .ptxVersion = 86,
          .oldestAssembler = {12, 8},
          .isForwardCompatible = false,
          .matrixUnits = {mmaSync({f16, bf16, tf32, f64, e4m3, e5m2, i8, u8, b1}), scalarUnit()},
          .f64Rows = 16,
          .hasTma = true,
          .multicasts = true,
          .movesRegisters = true,
          .hasDependentLaunch = true,
          .hasDpx = true,
          .convertsFp8 = true,
          .largestCluster = 8,
          .smCount = 148,
          .sharedBytesPerBlock = 232448,
          .l2Bytes = 126e6,
          .clockHertz = 1.8e9,
          .memoryBytesPerSecond = 6.9e12,
          .tensorOperationsPerClock = 2048,
          .f32OperationsPerClock = 256,
          .f64OperationsPerClock = 128,
          .scalarClockHertz = 1.96e9,
          .l2BytesPerClock = 6000};
}

/// An RTX 5090.
Target sm120a() {
  return {.arch = "sm_120a",
          .ptxVersion = 87,
          .oldestAssembler = {12, 8},
          .isForwardCompatible = false,
          .matrixUnits = sm100a().matrixUnits,
          .hasTma = true,
          .movesRegisters = true,
          .hasDependentLaunch = true,
          .convertsFp8 = true,
          .largestCluster = 8,
          .threadsPerSm = 1536,
          .smCount = 170,
          .sharedBytesPerBlock = 101376,
          .l2Bytes = 96e6,
          .clockHertz = 2.4e9,
          .memoryBytesPerSecond = 1.6e12,
          .tensorOperationsPerClock = 512,
          .f32OperationsPerClock = 256,
          .f64OperationsPerClock = 4,
          .scalarClockHertz = 2.4e9,
          .l2BytesPerClock = 2500};
}

} // namespace

Target Target::forArch(std::string_view arch) {
  for (Target target : {sm90a(), sm80(), sm86(), sm89(), sm100a(), sm120a()})
    if (arch == target.arch || concat(arch, "a") == target.arch)
      return target;
  fail("unknown architecture '", arch, "': choose sm_90a, sm_80, sm_86, sm_89, sm_100 or sm_120");
}

} // namespace heddle::compiler
