# The emulator passes over a header's cubins, and loads its PTX.
set(append_flags --arch sm_90a --in-place old=cache)
set(layer_flags --arch sm_80,sm_86,sm_90a)
set(steps_flags --arch sm_90a)
foreach(name append layer steps)
  add_custom_command(OUTPUT ${name}.h DEPENDS ${name}.hd heddle-cli Heddle VERBATIM
    COMMAND heddle-cli compile ${CMAKE_CURRENT_SOURCE_DIR}/${name}.hd --cache :none:
            ${${name}_flags} --emit header -o ${name}.h)
endforeach()
heddle_test(AheadOfTimeTest AheadOfTimeTest.cpp append.h layer.h steps.h
  USES Heddle HeddleDriver HeddleDriverShim HeddleEmulator HeddleTensor)
target_include_directories(AheadOfTimeTest SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
heddle_pack_test(AheadOfTimeTest)

add_library(EmulatedDriver SHARED EmulatedDriver.cpp)
target_link_libraries(EmulatedDriver
  PUBLIC HeddleCudaHeader PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,HeddleDriverShim> HeddleEmulator)
set_target_properties(EmulatedDriver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
add_library(CUDA::cuda_driver ALIAS EmulatedDriver)

# Only the linker sees that library here: in the packed archive the sample finds the real driver.
add_subdirectory(${PROJECT_SOURCE_DIR}/samples/c c)
set_target_properties(heddle-sample-ahead-of-time PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/c)
heddle_pack_test(heddle-sample-ahead-of-time)

heddle_pytest(Packages)
set_property(TEST Packages APPEND PROPERTY ENVIRONMENT
  HEDDLE_CACHE=:none: CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
  HEDDLE_CUDA_INCLUDE_DIR=${HEDDLE_CUDA_INCLUDE_DIR} HEDDLE_LIBDEVICE=${HEDDLE_LIBDEVICE})
