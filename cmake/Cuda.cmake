# The three pieces of the CUDA toolkit that the build needs. `./dev` installs them into .venv.

file(GLOB roots ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nvidia/cu13)
list(APPEND roots $ENV{CUDA_HOME} /usr/local/cuda)

find_path(HEDDLE_CUDA_INCLUDE_DIR cuda.h HINTS ${roots} PATH_SUFFIXES include REQUIRED)
find_file(HEDDLE_LIBDEVICE libdevice.10.bc HINTS ${roots} PATH_SUFFIXES nvvm/libdevice REQUIRED)
find_program(HEDDLE_PTXAS ptxas HINTS ${roots} PATH_SUFFIXES bin)

add_library(HeddleCudaHeader INTERFACE)
target_include_directories(HeddleCudaHeader SYSTEM INTERFACE ${HEDDLE_CUDA_INCLUDE_DIR})
