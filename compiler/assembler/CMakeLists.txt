heddle_library(HeddleAssembler Assembler.cpp Process.cpp USES HeddleIo)
target_compile_definitions(HeddleAssembler PRIVATE
  HEDDLE_BUILD_PTXAS="$<$<BOOL:${HEDDLE_PTXAS}>:${HEDDLE_PTXAS}>")
