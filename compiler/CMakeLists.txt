add_subdirectory(assembler)
heddle_library(HeddleTarget Target.cpp USES HeddlePlan)
add_subdirectory(frontend)
add_subdirectory(reference)

heddle_library(HeddlePasses
  Facts.cpp
  Rewriting.cpp
  Schedule.cpp
  analysis/Alignment.cpp
  analysis/Cycle.cpp
  analysis/Density.cpp
  analysis/Dependence.cpp
  analysis/Fingerprint.cpp
  analysis/Linear.cpp
  analysis/Pages.cpp
  analysis/StoredValues.cpp
  analysis/Windows.cpp
  equations/AllocateWorkspace.cpp
  equations/ChainSums.cpp
  equations/CheapenArithmetic.cpp
  equations/CollapseIndices.cpp
  equations/ExposeProducts.cpp
  equations/ExposeSemirings.cpp
  equations/FindScatters.cpp
  equations/FuseEquations.cpp
  equations/Import.cpp
  equations/Inlining.cpp
  equations/MergeLaunches.cpp
  equations/MergeReductions.cpp
  equations/NarrowIntegers.cpp
  equations/PackOperands.cpp
  equations/PlanRecurrences.cpp
  equations/RepackOperands.cpp
  equations/SplitIndices.cpp
  equations/SplitReductions.cpp
  equations/Terms.cpp
  forms/Form.cpp
  forms/MemoryForm.cpp
  forms/Orientation.cpp
  forms/PairForm.cpp
  forms/ProductCost.cpp
  forms/ProductForm.cpp
  forms/ProductShape.cpp
  forms/WindowForm.cpp
  lanes/GenerateWavefront.cpp
  lanes/LaneBuilder.cpp
  lanes/ScatterForm.cpp
  lanes/StepwiseForm.cpp
  lanes/Strip.cpp
  lanes/Wavefront.cpp
  lanes/WavefrontForm.cpp
  tiles/AllocateShared.cpp
  tiles/AssignLayouts.cpp
  tiles/Bounds.cpp
  tiles/BuildTiles.cpp
  tiles/FormChannels.cpp
  tiles/GenerateAccesses.cpp
  tiles/GenerateExclusions.cpp
  tiles/GenerateReductions.cpp
  tiles/Generator.cpp
  tiles/Grid.cpp
  tiles/LoadAhead.cpp
  tiles/OverlapProducts.cpp
  tiles/PeelEdges.cpp
  USES HeddleDialects HeddleTarget)
heddle_precompile(HeddlePasses Precompiled.h)
# The stable algorithms of libstdc++ 12 call a function that it marks as deprecated.
target_compile_options(HeddlePasses PRIVATE -Wno-deprecated-declarations)

heddle_library(HeddleNvvm
  nvvm/Conversions.cpp
  nvvm/Copies.cpp
  nvvm/Exclusions.cpp
  nvvm/Functions.cpp
  nvvm/GlobalMemory.cpp
  nvvm/HalfArithmetic.cpp
  nvvm/Lanes.cpp
  nvvm/Launch.cpp
  nvvm/LowerToNvvm.cpp
  nvvm/Outlining.cpp
  nvvm/Reductions.cpp
  nvvm/Roles.cpp
  nvvm/ScalarProducts.cpp
  nvvm/SharedMemory.cpp
  nvvm/SharedTile.cpp
  nvvm/TensorCores.cpp
  nvvm/Thread.cpp
  USES HeddlePasses)
heddle_precompile(HeddleNvvm nvvm/Precompiled.h)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h ../dialects/*.cpp ../dialects/*.h ../dialects/*.td)
add_custom_command(OUTPUT BuildId.cpp DEPENDS ${sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=BuildId.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake)

heddle_library(HeddleCompiler Backend.cpp Compiler.cpp Pipeline.cpp BuildId.cpp
  USES HeddleNvvm HeddleFrontend)
set_source_files_properties(Backend.cpp PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_LIBDEVICE="${HEDDLE_LIBDEVICE}" OBJECT_DEPENDS ${HEDDLE_LIBDEVICE})
