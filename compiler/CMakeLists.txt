add_subdirectory(assembler)
heddle_library(HeddleTarget Target.cpp USES HeddlePlan)
