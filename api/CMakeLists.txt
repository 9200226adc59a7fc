find_path(HEDDLE_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

add_library(Heddle SHARED
  CInterface.cpp Exit.cpp Explanation.cpp Json.cpp Kernel.cpp Occupancy.cpp OlderSystems.cpp Queue.cpp Tensors.cpp
  commands/Case.cpp commands/Compile.cpp commands/Housekeeping.cpp commands/InputUses.cpp
  commands/Measure.cpp commands/Probe.cpp commands/RandomInput.cpp commands/Run.cpp commands/Verification.cpp
  jit/Aliasing.cpp jit/Binding.cpp jit/KernelBuilder.cpp jit/Dispatcher.cpp jit/Enqueue.cpp
  jit/Platform.cpp jit/Search.cpp)
add_library(Heddle::heddle ALIAS Heddle)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(Heddle PROPERTIES
  OUTPUT_NAME heddle EXPORT_NAME heddle LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(Heddle INTERFACE cxx_std_20)
target_compile_definitions(Heddle PRIVATE HEDDLE_VERSION="${PROJECT_VERSION}")
target_include_directories(Heddle PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
target_include_directories(Heddle SYSTEM PRIVATE ${HEDDLE_DLPACK_INCLUDE_DIR})
target_link_libraries(Heddle PRIVATE
  HeddleAssembler HeddleCache HeddleCompiler HeddleEmulator HeddleFrontend HeddleGradient
  HeddleLaunch HeddleManifest HeddleProbe HeddleReference HeddleTensorFile HeddleTuner
  nlohmann_json::nlohmann_json)
add_dependencies(Heddle heddle-worker)
target_link_options(Heddle PRIVATE -Wl,--version-script=${exports}
  -Wl,--wrap=__cxa_atexit -Wl,-z,nodelete)
foreach(function hypot arc4random arc4random_buf _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
  target_link_options(Heddle PRIVATE -Wl,--wrap=${function})
endforeach()
# A sanitizer's own functions are in the program that loads the library.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(Heddle PRIVATE -Wl,--no-undefined)
endif()

# The Python package, importable from the build tree with PYTHONPATH=build/python.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  python/*.py python/py.typed)
foreach(module IN LISTS modules)
  configure_file(${module} ${PROJECT_BINARY_DIR}/${module} COPYONLY)
endforeach()

# What a wheel's installer would write, by which PyTorch finds the back end.
set(metadata ${PROJECT_BINARY_DIR}/python/heddle-${PROJECT_VERSION}.dist-info)
file(CONFIGURE OUTPUT ${metadata}/METADATA
  CONTENT "Metadata-Version: 2.1\nName: heddle\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt
  CONTENT "[torch_dynamo_backends]\nheddle = heddle.backend:compile\n")
install(DIRECTORY ${metadata} DESTINATION lib/python3/dist-packages)
