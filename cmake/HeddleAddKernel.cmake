# heddle_add_kernel(NAME SOURCE file.hd [KERNEL name] [ARCH sm_90a...] [DEFINES N=4096...]
#                   [CONFIG text] [CACHE file] [OPTIONS flag...])
#
# Compiles a kernel ahead of time into the C99 header NAME.h, and makes NAME a library whose users
# can include it and call NAME_launch. They need cuda.h and the driver, as from CUDA::cuda_driver.
# The header depends on these arguments alone: neither this machine's GPU nor, unless CACHE names
# one, a tuning cache has a say. It is made again when the source or one of its imports changes.
function(heddle_add_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;KERNEL;CONFIG;CACHE" "ARCH;DEFINES;OPTIONS")
  if(NOT DEFINED arg_SOURCE OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "heddle_add_kernel(${name}) needs SOURCE, and takes only KERNEL, ARCH, "
                        "DEFINES, CONFIG, CACHE and OPTIONS besides")
  endif()
  get_filename_component(source "${arg_SOURCE}" ABSOLUTE)
  set(inputs "${source}")
  set(cache :none:)
  if(DEFINED arg_CACHE)
    get_filename_component(cache "${arg_CACHE}" ABSOLUTE)
    list(APPEND inputs "${cache}")
  endif()
  if(NOT DEFINED arg_ARCH)
    set(arg_ARCH sm_90a)
  endif()
  list(JOIN arg_ARCH , arg_ARCH)

  string(MAKE_C_IDENTIFIER "${name}" prefix)
  set(flags --prefix ${prefix} --arch "${arg_ARCH}" --cache "${cache}" ${arg_OPTIONS})
  if(DEFINED arg_KERNEL)
    list(APPEND flags -k "${arg_KERNEL}")
  endif()
  if(DEFINED arg_CONFIG)
    list(APPEND flags --config "${arg_CONFIG}")
  endif()
  foreach(define IN LISTS arg_DEFINES)
    list(APPEND flags -D "${define}")
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/heddle-kernels/${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${folder}/${name}.h"
    COMMAND "${CMAKE_COMMAND}" -E env CUDA_VISIBLE_DEVICES= "$<TARGET_FILE:Heddle::tool>"
            compile "${source}" ${flags} --emit header -o "${folder}/${name}.h"
            --depfile "${folder}/${name}.d"
    DEPFILE "${folder}/${name}.d"
    DEPENDS ${inputs} Heddle::tool "$<TARGET_FILE:Heddle::heddle>"
    COMMENT "Compiling the kernel ${name}" VERBATIM)
  add_custom_target(${name}-header DEPENDS "${folder}/${name}.h")
  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}-header)
  target_include_directories(${name} SYSTEM INTERFACE "${folder}")
endfunction()
