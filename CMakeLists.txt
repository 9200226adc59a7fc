cmake_minimum_required(VERSION 3.25)
project(Heddle VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A kernel compiler and autotuner for NVIDIA GPUs")

option(HEDDLE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(HEDDLE_WARNINGS_ARE_ERRORS "Stop at a compiler's warning" ${HEDDLE_BUILD_TESTS})

include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)
include(cmake/Mlir.cmake)
include(cmake/HeddleAddKernel.cmake)
find_package(nlohmann_json 3.11 REQUIRED)

add_subdirectory(runtime)
add_subdirectory(dialects)
add_subdirectory(compiler)
add_subdirectory(tuner)
add_subdirectory(api)
add_subdirectory(tools/heddle)
add_subdirectory(samples/cpp)
add_subdirectory(samples/generate)
add_subdirectory(benchmarks)

include(cmake/Install.cmake)

if(HEDDLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tools/heddle-opt)
  add_subdirectory(tests)
  include(cmake/Pack.cmake)
endif()
