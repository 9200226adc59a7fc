heddle_pytest(CommandLine)

add_library(PretendGpu SHARED PretendGpu.cpp)
target_link_libraries(PretendGpu PRIVATE HeddleEmulator)
set_target_properties(PretendGpu PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

add_library(FaultyGpu SHARED FaultyGpu.cpp)
target_link_libraries(FaultyGpu PRIVATE HeddleEmulator)
set_target_properties(FaultyGpu PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/faulty-driver)
