# LLVM and MLIR 22, linked statically so that the library runs where neither is installed.
# Debian's CMake targets pull in the shared libLLVM.so, so the archives are named here instead.

find_program(HEDDLE_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)

function(heddle_ask_llvm variable)
  execute_process(COMMAND ${HEDDLE_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer)
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

heddle_ask_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "Heddle needs LLVM and MLIR 22, but ${HEDDLE_LLVM_CONFIG} is ${llvm_version}")
endif()
heddle_ask_llvm(HEDDLE_LLVM_PREFIX --prefix)
heddle_ask_llvm(llvm_archives --link-static --libfiles
                nvptx passes irreader linker frontendopenmp bitwriter)
list(FILTER llvm_archives EXCLUDE REGEX Polly)
file(GLOB mlir_archives ${HEDDLE_LLVM_PREFIX}/lib/libMLIR*.a)
list(FILTER mlir_archives EXCLUDE REGEX "Test|CAPI")

find_library(HEDDLE_ZSTD NAMES libzstd.a zstd REQUIRED)

add_library(HeddleMlir INTERFACE)
target_include_directories(HeddleMlir SYSTEM INTERFACE
  ${HEDDLE_LLVM_PREFIX}/include ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(HeddleMlir INTERFACE
  -Wl,--start-group ${mlir_archives} ${llvm_archives} -Wl,--end-group z ${HEDDLE_ZSTD})

# heddle_tablegen(SOURCE OUTPUT option...): runs mlir-tblgen, and appends to `generated`.
function(heddle_tablegen source output)
  set(output ${PROJECT_BINARY_DIR}/generated/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d DEPENDS ${source}
    COMMAND ${HEDDLE_LLVM_PREFIX}/bin/mlir-tblgen ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
            -I ${HEDDLE_LLVM_PREFIX}/include -I ${PROJECT_SOURCE_DIR}
            --write-if-changed -o ${output} -d ${output}.d)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

# heddle_precompile(TARGET header...): parsing MLIR's headers is most of a file's build time.
function(heddle_precompile target)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()
