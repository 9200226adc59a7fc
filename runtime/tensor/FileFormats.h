#pragma once

#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/HostTensor.h"

/// What `TensorFile.cpp` and the two formats share.
namespace heddle::runtime {

/// A tensor as a file holds it.
struct StoredTensor {
  HostTensor tensor;
  /// For the bytes of a compressed tensor, what they hold, as in "heddle-sparse-1 f16 4096": the
  /// layout's version, the type, and the dense length of a row.
  std::string sparseTag;
};

/// An element type of a file.
struct FileType {
  std::string_view npy, safetensors;
  /// For an unsigned type that the language lacks, the signed type of its width.
  DType type;
  bool isWideUnsigned = false;
};

std::span<const FileType> fileTypes();

/// A fault in a file's content. `readTensor` adds the file's name.
class BadFile : public Error {
public:
  template <typename... Parts>
  explicit BadFile(std::string_view first, const Parts &...parts)
      : Error(concat(first, parts...)) {}
};

/// Reads the elements that come next, allocating only once they are known to be there.
HostTensor readElements(InputFile &file, const FileType &type, const Shape &shape,
                        bool isBigEndian = false);

/// Text from a file, made short and safe for a terminal.
std::string excerpt(std::string_view text);

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

inline constexpr std::string_view npyMagic = "\x93NUMPY";

/// The readers are given the file's first eight bytes, which told its format. The writers are given
/// only types that their format has.
StoredTensor readNpy(InputFile &file, std::string_view start);
void writeNpy(const std::string &path, const HostTensor &tensor, std::string_view sparseTag);

StoredTensor readSafetensors(InputFile &file, std::string_view start,
                             const std::optional<std::string> &name);
void writeSafetensors(const std::string &path, const std::string &name, const HostTensor &tensor,
                      std::string_view sparseTag);

} // namespace heddle::runtime
