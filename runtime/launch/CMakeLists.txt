heddle_library(HeddleLaunch Call.cpp LoadedKernel.cpp LoadedVariant.cpp
  USES HeddleDriver HeddleTensor)
