heddle_library(HeddleLaunch Call.cpp LoadedKernel.cpp LoadedVariant.cpp
  USES HeddleDriver HeddleTensor)
# Every call passes through here.
target_compile_options(HeddleLaunch PRIVATE $<$<CONFIG:Release>:-O2>)
