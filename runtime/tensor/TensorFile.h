#pragma once

#include "runtime/tensor/HostTensor.h"

/// Tensor files: `x.npy`, and `x.safetensors:NAME`, where the name may be left out if the file has
/// one tensor. Faults are an `Error` that names the file.
namespace heddle::runtime {

/// In the file's own type, or the nearest that holds its values (`uint16` becomes `i32`). The
/// format is told by the content. A tensor written by `writeSparseTensor` comes back dense.
HostTensor readTensor(const std::string &location);

/// Writes `.safetensors` if the path ends so, under `name` unless the location gives one, and else
/// `.npy`. Types that the format lacks are widened: in `.npy`, `bf16` and FP8 become `float32`.
/// A `.safetensors` file that exists keeps its other tensors. A failed write changes nothing.
void writeTensor(const std::string &location, const HostTensor &tensor, std::string_view name);

/// Compresses a tensor that has 2:4 sparsity, and writes it with its type, shape and version.
void writeSparseTensor(const std::string &location, const HostTensor &dense, std::string_view name);

} // namespace heddle::runtime
