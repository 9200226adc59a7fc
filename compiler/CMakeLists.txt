add_subdirectory(assembler)
heddle_library(HeddleTarget Target.cpp USES HeddlePlan)
add_subdirectory(frontend)
add_subdirectory(reference)
