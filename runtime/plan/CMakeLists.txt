heddle_library(HeddlePlan
  DType.cpp Expr.cpp ExprFolding.cpp ExprText.cpp Plan.cpp Signature.cpp Tape.cpp)
heddle_library(HeddleManifest CHeader.cpp CSupport.cpp CText.cpp Manifest.cpp
  USES HeddlePlan nlohmann_json::nlohmann_json)
# Every call runs tapes.
set_source_files_properties(Tape.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
