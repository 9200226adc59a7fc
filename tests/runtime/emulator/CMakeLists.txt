heddle_test(EmulatorTest
  CooperationTest.cpp
  CopyTest.cpp
  DriverTest.cpp
  FaultTest.cpp
  MatrixTest.cpp
  PipelineTest.cpp
  Rig.cpp
  ScalarTest.cpp
  USES HeddleAssembler HeddleDriver HeddleEmulator)
target_precompile_headers(EmulatorTest PRIVATE <gtest/gtest.h> <cuda.h>)
heddle_pack_test(EmulatorTest)
