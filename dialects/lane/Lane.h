#pragma once

#include "dialects/expr/Expr.h"

#include "dialects/lane/LaneDialect.h.inc"
#include "dialects/lane/LaneEnums.h.inc"
#define GET_OP_CLASSES
#include "dialects/lane/LaneOps.h.inc"
