foreach(dialect Expr Lane Tile)
  string(TOLOWER ${dialect} name)
  set(source ${name}/${dialect}Ops.td)
  set(stem dialects/${name}/${dialect})
  foreach(part decls:h defs:cpp)
    string(REPLACE ":" ";" part ${part})
    list(POP_FRONT part kind suffix)
    heddle_tablegen(${source} ${stem}Dialect.${suffix}.inc -gen-dialect-${kind} -dialect=${name})
    heddle_tablegen(${source} ${stem}Attrs.${suffix}.inc -gen-attrdef-${kind} -attrdefs-dialect=${name})
    heddle_tablegen(${source} ${stem}Types.${suffix}.inc -gen-typedef-${kind} -typedefs-dialect=${name})
    heddle_tablegen(${source} ${stem}Ops.${suffix}.inc -gen-op-${kind})
    heddle_tablegen(${name}/${dialect}Enums.td ${stem}Enums.${suffix}.inc -gen-enum-${kind})
  endforeach()
  heddle_tablegen(${source} docs/${name}.md -gen-dialect-doc -dialect=${name})
endforeach()

heddle_library(HeddleDialects
  Builder.cpp
  expr/ExprOps.cpp
  expr/ExprTypes.cpp
  expr/Folding.cpp
  lane/LaneOps.cpp
  tile/TileOps.cpp
  tile/TileTypes.cpp
  ${generated}
  USES HeddleMlir HeddlePlan)
