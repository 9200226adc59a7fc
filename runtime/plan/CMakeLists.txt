heddle_library(HeddlePlan
  DType.cpp Expr.cpp ExprFolding.cpp ExprText.cpp Plan.cpp Signature.cpp Tape.cpp)
heddle_library(HeddleManifest Manifest.cpp USES HeddlePlan nlohmann_json::nlohmann_json)
