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
