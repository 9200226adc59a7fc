if(NOT TARGET Heddle)
  return()
endif()

heddle_test(KernelTest
  ControlsTest.cpp Fixture.cpp KernelTest.cpp LaunchingTest.cpp LifetimeTest.cpp TunedTest.cpp
  USES Heddle HeddleAllocations HeddleCache HeddleDriver HeddleIo HeddleTarget)
heddle_pack_test(KernelTest)

add_executable(CInterfaceTest CInterfaceTest.c)
target_link_libraries(CInterfaceTest PRIVATE Heddle)
target_compile_options(CInterfaceTest PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror)
set_target_properties(CInterfaceTest PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME CInterfaceTest COMMAND CInterfaceTest)
set_tests_properties(CInterfaceTest PROPERTIES
  ENVIRONMENT HEDDLE_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache.sqlite)

heddle_pytest(PythonPackage)
