heddle_library(HeddleGradient
  Activity.cpp
  Affine.cpp
  Algebra.cpp
  ChainRule.cpp
  EquationText.cpp
  FileText.cpp
  Forward.cpp
  Gradient.cpp
  Naming.cpp
  Residuals.cpp
  Reverse.cpp
  Saving.cpp
  Slopes.cpp
  Transpose.cpp
  USES HeddleFrontend)
