heddle_library(HeddleReference
  Accumulator.cpp
  Evaluator.cpp
  Machine.cpp
  Operations.cpp
  Ranks.cpp
  Steps.cpp
  Table.cpp
  TensorReader.cpp
  Verify.cpp
  USES HeddleTensor)
# The stable algorithms of libstdc++ 12 call a function that it marks as deprecated.
set_source_files_properties(Ranks.cpp PROPERTIES COMPILE_OPTIONS -Wno-deprecated-declarations)
