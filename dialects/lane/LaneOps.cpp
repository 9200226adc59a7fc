#include "dialects/lane/Lane.h"

#include "dialects/lane/LaneDialect.cpp.inc"
#include "dialects/lane/LaneEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/lane/LaneOps.cpp.inc"

void heddle::lane::LaneDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/lane/LaneOps.cpp.inc"
      >();
}
