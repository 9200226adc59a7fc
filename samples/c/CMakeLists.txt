# Heddle is needed to build this program, but not to run it.
cmake_minimum_required(VERSION 3.25)
project(HeddleAheadOfTime LANGUAGES C)

if(NOT TARGET Heddle::heddle)
  find_package(Heddle REQUIRED)
endif()
if(NOT TARGET CUDA::cuda_driver)
  find_package(CUDAToolkit REQUIRED)
endif()

set(SAMPLE_ARCH sm_90a CACHE STRING "The GPU to compile the kernel for")
heddle_add_kernel(linear SOURCE ../linear.hd ARCH ${SAMPLE_ARCH})

add_executable(heddle-sample-ahead-of-time linear.c)
set_target_properties(heddle-sample-ahead-of-time PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(heddle-sample-ahead-of-time PRIVATE linear CUDA::cuda_driver)
