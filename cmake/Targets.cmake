# What every target of the project shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_library(HeddleSettings INTERFACE)
target_compile_options(HeddleSettings INTERFACE
  -Wall -Wextra $<$<BOOL:${HEDDLE_WARNINGS_ARE_ERRORS}>:-Werror> -Wno-missing-field-initializers
  -ffunction-sections -fdata-sections)
target_link_options(HeddleSettings INTERFACE -Wl,--gc-sections)
target_include_directories(HeddleSettings INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)

# heddle_library(NAME source... [USES library...]): an internal static library.
function(heddle_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC HeddleSettings ${arg_USES})
endfunction()

# heddle_test(NAME source... [USES library...]): a GoogleTest program, run by CTest.
function(heddle_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE HeddleSettings GTest::gmock GTest::gtest_main ${arg_USES})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# heddle_pack_test(NAME): `./dev pack` takes this test program along, to run on a GPU.
function(heddle_pack_test name)
  set_property(GLOBAL APPEND PROPERTY HEDDLE_PACKED_TESTS ${name})
endfunction()

# heddle_pytest(NAME): the Python tests of this folder, run by CTest against the build tree.
function(heddle_pytest name)
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${HEDDLE_PYTHON} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}
      ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT HEDDLE_ROOT=${PROJECT_BINARY_DIR})
endfunction()
