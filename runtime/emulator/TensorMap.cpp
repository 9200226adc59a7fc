#include "runtime/emulator/TensorMap.h"

#include "runtime/emulator/Fault.h"

#include <cstring>

namespace heddle::emulator {
namespace {

/// In the order of `CUtensorMapDataType`.
constexpr std::string_view typeNames[] = {"u8",  "u16", "u32",  "s32", "u64",  "s64", "f16",
                                          "f32", "f64", "bf16", "f32", "tf32", "tf32"};

template <typename... Parts>
void require(bool condition, Parts... parts) {
  if (!condition)
    refuse(CUDA_ERROR_INVALID_VALUE, "bad tensor map: ", parts...);
}

} // namespace

Type TensorMap::type() const { return *Type::named(typeNames[dataType % std::size(typeNames)]); }

void TensorMap::encode(CUtensorMap *result, CUtensorMapDataType dataType, cuuint32_t rank,
                       void *base, const cuuint64_t *sizes, const cuuint64_t *strides,
                       const cuuint32_t *box, const cuuint32_t *steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  require(result && sizes && box && steps && (strides || rank == 1), "an argument is null");
  require(reinterpret_cast<uint64_t>(result) % 64 == 0, "it must lie at a multiple of 64 bytes");
  require(dataType < std::size(typeNames), "unknown data type");
  require(rank >= 1 && rank <= largestRank, "the rank is ", rank, ", not 1 to 5");
  require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE, "the emulator does not interleave");
  require(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "unknown swizzle");
  require(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "unknown L2 promotion");

  TensorMap map{validMark,
                static_cast<uint8_t>(dataType),
                static_cast<uint8_t>(rank),
                static_cast<uint8_t>(chunkBytes << swizzle),
                fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                reinterpret_cast<uint64_t>(base)};
  require(!map.fillsWithNan || map.type().isFloat(), "only floats can be filled with NaN");
  require(map.base % chunkBytes == 0, "the base ", Hex{map.base}, " is not a multiple of 16");
  for (uint32_t i = 0; i < rank; ++i) {
    require(sizes[i] >= 1 && sizes[i] <= uint64_t{1} << 32, "size ", i, " is ", sizes[i],
            ", not 1 to 2^32");
    require(box[i] >= 1 && box[i] <= 256, "box size ", i, " is ", box[i], ", not 1 to 256");
    require(steps[i] >= 1 && steps[i] <= 8, "element stride ", i, " is ", steps[i], ", not 1 to 8");
    map.sizes[i] = sizes[i];
    map.strides[i] = i ? strides[i - 1] : map.type().bytes();
    map.steps[i] = i ? steps[i] : 1;
    map.counts[i] = roundUp(box[i], map.steps[i]) / map.steps[i];
    require(i == 0 || (map.strides[i] % chunkBytes == 0 && map.strides[i] < uint64_t{1} << 40),
            "the stride of dimension ", i, " is ", map.strides[i],
            ", not a multiple of 16 below 2^40");
  }
  uint32_t rowBytes = box[0] * map.type().bytes();
  require(rowBytes % chunkBytes == 0, "a row of the box has ", rowBytes,
          " bytes, not a multiple of 16");
  require(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || rowBytes <= map.swizzleSpan,
          "a row of the box has ", rowBytes, " bytes, more than the swizzle spans");
  *result = {};
  std::memcpy(result, &map, sizeof map);
}

} // namespace heddle::emulator
