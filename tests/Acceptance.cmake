# The acceptance cases of device-cases.txt, through the `heddle` tool: on the reference evaluator,
# the emulator and the GPU.

function(heddle_acceptance device cases)
  set(name acceptance.${device}.${cases})
  set(command ${HEDDLE_PYTHON} acceptance/run.py --heddle $<TARGET_FILE:heddle-cli>
              --device ${device} ${ARGN} ${cases})
  if(device STREQUAL gpu)
    list(PREPEND command ${HEDDLE_PYTHON} with_gpu.py)
  endif()
  add_test(NAME ${name} COMMAND ${command} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(environment HEDDLE_CACHE=:none: PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS ${device} SKIP_RETURN_CODE 77)
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device-cases.txt)
file(STRINGS device-cases.txt listed REGEX "^[a-z]")
foreach(cases IN LISTS listed)
  # These cases look only at the code.
  if(NOT cases MATCHES "^(planning|cards)$")
    heddle_acceptance(reference ${cases} --no-code)
  endif()
  heddle_acceptance(emulator ${cases})
  heddle_acceptance(gpu ${cases})
endforeach()
