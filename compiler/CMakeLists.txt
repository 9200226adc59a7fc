heddle_library(HeddleTarget Target.cpp USES HeddlePlan)
