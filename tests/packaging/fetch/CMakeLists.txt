# A user's project that takes Heddle's source, and builds the C++ sample and a kernel with it.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES C CXX)

include(FetchContent)
FetchContent_Declare(Heddle SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
FetchContent_MakeAvailable(Heddle)

add_executable(consumer ${heddle_SOURCE_DIR}/samples/cpp/linear.cpp)
target_link_libraries(consumer PRIVATE Heddle::heddle)
heddle_add_kernel(layer SOURCE ../layer.hd DEFINES K=64)
