# The target `pack`: an installed copy, with what is needed to test and measure it on a GPU machine.

set(pack COMPONENT Pack EXCLUDE_FROM_ALL)
get_property(tests GLOBAL PROPERTY HEDDLE_PACKED_TESTS)
foreach(test IN LISTS tests)
  install(TARGETS ${test} DESTINATION tests/bin ${pack})
  set_target_properties(${test} PROPERTIES INSTALL_RPATH $ORIGIN/../../lib)
endforeach()

# Whatever else the samples and benchmarks build.
function(heddle_programs_in folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE place)
    if(type STREQUAL EXECUTABLE AND place MATCHES "^(benchmarks|samples)"
       AND NOT target IN_LIST tests)
      list(APPEND ${result} ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    heddle_programs_in(${child} ${result})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()
heddle_programs_in(${PROJECT_SOURCE_DIR} programs)
foreach(program IN LISTS programs)
  install(TARGETS ${program} DESTINATION bin ${pack})
  set_target_properties(${program} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
endforeach()

install(DIRECTORY benchmarks library samples tests DESTINATION . OPTIONAL USE_SOURCE_PERMISSIONS ${pack}
  PATTERN __pycache__ EXCLUDE)
install(PROGRAMS packaging/run-gpu-tests packaging/env.sh DESTINATION . ${pack})

set(stage ${PROJECT_BINARY_DIR}/pack/heddle)
set(install ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${stage} --strip)
add_custom_target(pack
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${stage}
  COMMAND ${install} > /dev/null
  COMMAND ${install} --component Pack > /dev/null
  COMMAND tar -C pack "--use-compress-program=xz -1 -T0" -cf heddle.tar.xz heddle
  COMMAND sh -c "test `stat -c %s heddle.tar.xz` -lt 52428800 || ! echo the archive is past 50 MiB"
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMENT "Packing heddle.tar.xz" VERBATIM)
add_dependencies(pack heddle-cli heddle-worker ${tests} ${programs})
