heddle_test(AssemblerTest AssemblerTest.cpp USES HeddleAssembler)
