# The three pieces of the CUDA toolkit that the build needs. `./dev` installs NVIDIA's wheels of them
# into .venv, and pip puts those on CMAKE_PREFIX_PATH when it builds ours.

file(GLOB roots ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nvidia/cu13)
list(APPEND roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)

find_path(HEDDLE_CUDA_INCLUDE_DIR cuda.h HINTS ${roots}
  PATH_SUFFIXES include nvidia/cu13/include REQUIRED)
find_file(HEDDLE_LIBDEVICE libdevice.10.bc HINTS ${roots}
  PATH_SUFFIXES nvvm/libdevice nvidia/cu13/nvvm/libdevice REQUIRED)
find_program(HEDDLE_PTXAS ptxas HINTS ${roots} PATH_SUFFIXES bin)

add_library(HeddleCudaHeader INTERFACE)
target_include_directories(HeddleCudaHeader SYSTEM INTERFACE ${HEDDLE_CUDA_INCLUDE_DIR})
