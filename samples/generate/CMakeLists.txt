# Builds inside Heddle's tree, or alone against an installed Heddle.
cmake_minimum_required(VERSION 3.25)
project(HeddleGenerate LANGUAGES CXX)

if(NOT TARGET Heddle::heddle)
  find_package(Heddle REQUIRED)
endif()
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS llama.hd)
file(READ llama.hd source)
file(CONFIGURE OUTPUT llama.hd.inc CONTENT "R\"hd(@source@)hd\"\n" @ONLY)

add_executable(heddle-sample-generate Batch.cpp Checkpoint.cpp Kernels.cpp Main.cpp Model.cpp)
target_include_directories(heddle-sample-generate PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(heddle-sample-generate PRIVATE Heddle::heddle CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(Main.cpp PROPERTIES COMPILE_OPTIONS -O0)
