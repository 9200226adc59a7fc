set(layers ${PROJECT_SOURCE_DIR}/library/nn.hd)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layers})
file(READ ${layers} text)
file(CONFIGURE OUTPUT nn.hd.inc CONTENT "R\"hd(@text@)hd\"\n" @ONLY)

heddle_library(HeddleFrontend
  Builtins.cpp
  Calls.cpp
  Declarations.cpp
  Defs.cpp
  Draft.cpp
  ExcludeWeights.cpp
  Frontend.cpp
  InferExtents.cpp
  InferTypes.cpp
  Interval.cpp
  Lexer.cpp
  Library.cpp
  Literal.cpp
  Lower.cpp
  Module.cpp
  NormalForm.cpp
  OrderStages.cpp
  ParseExpression.cpp
  ParseFile.cpp
  RelaxDivisions.cpp
  RequireReadsInRange.cpp
  ResolveNames.cpp
  Source.cpp
  TokenStream.cpp
  Transplant.cpp
  USES HeddleIo HeddlePlan)
target_include_directories(HeddleFrontend PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
