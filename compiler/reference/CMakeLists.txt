heddle_library(HeddleReference
  Accumulator.cpp
  Evaluator.cpp
  Machine.cpp
  Operations.cpp
  Steps.cpp
  Table.cpp
  TensorReader.cpp
  Verify.cpp
  USES HeddleTensor)
