heddle_library(HeddlePlan Signature.cpp)
