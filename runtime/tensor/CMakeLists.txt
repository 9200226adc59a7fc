# Static, so that the packed library runs on machines without them. libarchive's other formats
# need further libraries, but the linker drops them with the unused sections.
find_path(HEDDLE_ARCHIVE_INCLUDE_DIR archive.h REQUIRED)
find_library(HEDDLE_ARCHIVE NAMES libarchive.a archive REQUIRED)
find_library(HEDDLE_LZMA NAMES liblzma.a lzma REQUIRED)
find_library(HEDDLE_NETTLE NAMES libnettle.a nettle REQUIRED)

heddle_library(HeddleTensor HostTensor.cpp Layout.cpp Sparse.cpp USES HeddlePlan)
heddle_library(HeddleTensorFile
  FileFormats.cpp Npy.cpp Npz.cpp Safetensors.cpp TensorFile.cpp Zip.cpp
  USES HeddleIo HeddleTensor nlohmann_json::nlohmann_json
       ${HEDDLE_ARCHIVE} ${HEDDLE_LZMA} ${HEDDLE_NETTLE} z ${HEDDLE_ZSTD})
target_include_directories(HeddleTensorFile SYSTEM PRIVATE ${HEDDLE_ARCHIVE_INCLUDE_DIR})
