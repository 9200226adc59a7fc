#pragma once

#include "runtime/io/FileKind.h"
#include "runtime/io/Files.h"
#include "runtime/io/NewFile.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/HostTensor.h"

#include <map>
#include <ranges>

/// What `TensorFile.cpp` and the formats share.
namespace heddle::runtime {

/// A tensor as a file holds it.
struct StoredTensor {
  HostTensor tensor;
  /// For the bytes of a compressed tensor, what they hold, as in "heddle-sparse-1 f16 4096": the
  /// layout's version, the type, and the dense length of a row.
  std::string sparseTag;
};

using StoredTensors = std::map<std::string, StoredTensor>;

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
HostTensor readElements(ByteSource &file, const FileType &type, const Shape &shape,
                        bool isBigEndian = false);

/// Text from a file, made short and safe for a terminal.
std::string excerpt(std::string_view text);

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// The tensor of an archive that a location means.
std::string chooseTensor(const std::vector<std::string> &names,
                         const std::optional<std::string> &wanted);

template <typename Value>
std::vector<std::string> namesOf(const std::map<std::string, Value> &tensors) {
  auto names = std::views::keys(tensors);
  return {names.begin(), names.end()};
}

// A reader is given the file's first eight bytes, which told its format. A check throws unless
// tensors can be added to the archive. A writer is given only types that its format has, and keeps
// the other tensors of `old`, which may be null.

StoredTensor readNpy(ByteSource &file, std::string_view start, std::optional<DType> declared);
/// All that comes before the elements.
std::string npyHeader(const StoredTensor &stored);

StoredTensor readNpz(InputFile &file, std::string_view start, std::optional<std::string> name,
                     std::optional<DType> declared);
void checkNpz(InputFile &file);
void writeNpz(NewFile &file, InputFile *old, const StoredTensors &tensors);

inline constexpr std::string_view safetensorsMetadataKey = "__metadata__";

StoredTensor readSafetensors(InputFile &file, std::string_view start,
                             const std::optional<std::string> &name);
void checkSafetensors(InputFile &file);
void writeSafetensors(NewFile &file, InputFile *old, const StoredTensors &tensors);

} // namespace heddle::runtime
