heddle_library(HeddleDriverShim DriverShim.cpp USES HeddleCudaHeader)

add_library(OldDriver MODULE OldDriver.c)
target_link_libraries(OldDriver PRIVATE HeddleCudaHeader)
set_target_properties(OldDriver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(write-header WriteHeader.cpp)
target_link_libraries(write-header PRIVATE HeddleIo HeddleManifest)
set_target_properties(write-header PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(manifest ${PROJECT_SOURCE_DIR}/tests/stored/version1/manifest.json)
add_custom_command(OUTPUT example.h DEPENDS write-header ${manifest}
  COMMAND write-header ${manifest} example.h)

heddle_test(LaunchTest CallTest.cpp HeaderAsC.c LaunchTest.cpp RecordingDriver.cpp example.h
  USES HeddleAllocations HeddleDriverShim HeddleIo HeddleLaunch HeddleManifest)
# Not a system folder, so that the header's own warnings count.
target_include_directories(LaunchTest PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(HeaderAsC.c PROPERTIES
  COMPILE_OPTIONS "-std=c99;-pedantic;-Wconversion;-Wshadow")
set_source_files_properties(LaunchTest.cpp PROPERTIES
  COMPILE_DEFINITIONS OLD_DRIVER="$<PATH:RELATIVE_PATH,$<TARGET_FILE:OldDriver>,${PROJECT_SOURCE_DIR}>")
add_dependencies(LaunchTest OldDriver)
