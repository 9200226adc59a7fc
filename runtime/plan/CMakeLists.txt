heddle_library(HeddlePlan DType.cpp Expr.cpp ExprFolding.cpp ExprText.cpp Signature.cpp)
