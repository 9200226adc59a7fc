#ifndef HEDDLE_ENUM
#define HEDDLE_ENUM

include "mlir/IR/EnumAttr.td"

// An enumeration whose cases are numbered in order, and spelled in lower case.
class Heddle_Enum<string name, string summary, string namespace, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
                                          I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = namespace;
}

#endif
