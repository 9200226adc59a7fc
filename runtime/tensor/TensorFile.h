#pragma once

#include "runtime/io/OutputFiles.h"
#include "runtime/tensor/HostTensor.h"

#include <map>

/// Tensor files: `x.npy`, `x.npz:NAME` and `x.safetensors:NAME`, where the name may be left out if
/// the file has one tensor. Faults are an `Error` that names the file.
namespace heddle::runtime {

/// A file, and perhaps a tensor in it.
struct TensorLocation {
  explicit TensorLocation(const std::string &text);

  std::string path;
  std::optional<std::string> name;
  /// What the path's ending asks to be written: `Npy`, `Zip` or `Safetensors`.
  FileKind kind = FileKind::Npy;
};

/// In the file's own type, or the nearest that holds its values (`uint16` becomes `i32`). The
/// format is told by the content. A tensor that was written as sparse comes back dense.
/// NumPy saves the types of ml_dtypes as raw bytes, which only `declared` can give a meaning.
HostTensor readTensor(const std::string &location, std::optional<DType> declared = {});

/// The tensors that a command writes, under the rule of `OutputFiles`. An archive keeps its other
/// tensors. Types that a format lacks are widened: for NumPy, `bf16` and FP8 become `float32`.
class TensorOutputs {
public:
  explicit TensorOutputs(OutputFiles files = {}) : files(std::move(files)) {}

  /// In an archive the tensor is called `name`, unless the location gives another.
  void claim(const std::string &name, const std::string &location);

  void put(const std::string &name, HostTensor tensor);
  /// Compresses a tensor that has 2:4 sparsity, to be written with its type, shape and version.
  void putSparse(const std::string &name, const HostTensor &dense);

  void commit();

private:
  struct Output {
    TensorLocation location;
    /// The first output that was claimed in the same archive, or this one.
    std::string leader;
    HostTensor tensor;
    std::string sparseTag;
  };

  OutputFiles files;
  std::map<std::string, Output> outputs;
};

} // namespace heddle::runtime
