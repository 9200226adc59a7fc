heddle_test(FrontendTest DiagnosticsTest.cpp ProgramTest.cpp USES HeddleFrontend)
