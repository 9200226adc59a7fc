find_program(HEDDLE_LIT lit HINTS ${PROJECT_SOURCE_DIR}/.venv/bin ${HEDDLE_LLVM_PREFIX}/bin REQUIRED)
add_test(NAME Lit WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests
  COMMAND ${HEDDLE_LIT} -v -j1 -Dscratch=${CMAKE_CURRENT_BINARY_DIR}
          -Dtools=${PROJECT_BINARY_DIR}/bin:${HEDDLE_LLVM_PREFIX}/bin
          dialects compiler/equations compiler/tiles compiler/nvvm)
