find_package(GTest REQUIRED)
find_program(HEDDLE_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin REQUIRED)

# The tests mirror the tree: one folder, with its own list, for each part.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(FILTER lists INCLUDE REGEX "^(api|backend|benchmarks|compiler|dialects|docs|fuzz|packaging|programs|runtime|samples|stored|tools|tuner)/")
list(FILTER lists EXCLUDE REGEX "^packaging/.*/")
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

include(Acceptance.cmake)
