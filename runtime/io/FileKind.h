#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// What a file holds, as far as that decides what may replace it.
enum class FileKind : std::uint8_t {
  Empty,
  Npy,
  Zip,
  Safetensors,
  Cubin,
  Manifest,
  Header,
  Ptx,
  LlvmIr,
  Mlir,
  Mapping,
  Depfile,
  Database,
  CacheExport,
  Recording,
  TuningReport,
  ProbeResults,
  ProbeReport,
  Other,
};

/// Told by the content, never by the name. A file that is not there is `Empty`.
FileKind kindOfFile(const std::string &path);

/// Such as "a .npy array".
std::string_view describe(FileKind kind);

inline constexpr std::string_view npyMagic = "\x93NUMPY", zipMagic = "PK\3\4",
                                  emptyZipMagic = "PK\5\6";

} // namespace heddle::runtime
