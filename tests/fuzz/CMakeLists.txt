# Schedule.cpp is named here, so that fuzzing needs no instrumented build of the passes.
heddle_library(HeddleReaders Readers.cpp ${PROJECT_SOURCE_DIR}/compiler/mapping/Schedule.cpp
  USES HeddleCache HeddleFrontend HeddleGradient HeddleMlir HeddleTarget HeddleTensorFile)
heddle_test(ReadersTest ReadersTest.cpp USES HeddleReaders)

heddle_library(HeddleFuzzer Fuzzer.cpp USES HeddleReaders)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(heddle-fuzz $<TARGET_OBJECTS:HeddleFuzzer>)
  target_link_libraries(heddle-fuzz PRIVATE HeddleReaders)
  target_link_options(heddle-fuzz PRIVATE -fsanitize=fuzzer)
endif()
