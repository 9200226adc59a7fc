# Builds inside Heddle's tree, or alone against an installed Heddle.
cmake_minimum_required(VERSION 3.25)
project(HeddleSamples LANGUAGES CXX)

if(NOT TARGET Heddle::heddle)
  find_package(Heddle REQUIRED)
endif()

add_executable(heddle-sample-linear linear.cpp)
target_link_libraries(heddle-sample-linear PRIVATE Heddle::heddle)

add_executable(heddle-sample-search search.cpp)
target_link_libraries(heddle-sample-search PRIVATE Heddle::heddle)

add_executable(heddle-sample-memory-controls memory_controls.cpp)
target_link_libraries(heddle-sample-memory-controls PRIVATE Heddle::heddle)

# nvJPEG comes with the CUDA toolkit, or as a wheel, whose library has only its versioned name.
find_path(NVJPEG_ROOT include/nvjpeg.h
  HINTS ${HEDDLE_CUDA_INCLUDE_DIR}/.. ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
find_library(NVJPEG_LIBRARY NAMES nvjpeg libnvjpeg.so.13 HINTS ${NVJPEG_ROOT} PATH_SUFFIXES lib lib64)
find_library(CUDART_LIBRARY cudart_static HINTS ${NVJPEG_ROOT} PATH_SUFFIXES lib lib64)
if(NVJPEG_ROOT AND NVJPEG_LIBRARY AND CUDART_LIBRARY)
  add_executable(heddle-sample-jpeg jpeg.cpp)
  target_include_directories(heddle-sample-jpeg SYSTEM PRIVATE ${NVJPEG_ROOT}/include)
  target_link_libraries(heddle-sample-jpeg PRIVATE
    Heddle::heddle ${NVJPEG_LIBRARY} ${CUDART_LIBRARY} ${CMAKE_DL_LIBS} pthread rt)
else()
  message(STATUS "nvJPEG was not found, so heddle-sample-jpeg is left out")
endif()
