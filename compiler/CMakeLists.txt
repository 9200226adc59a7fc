add_subdirectory(assembler)
heddle_library(HeddleTarget targets/Cards.cpp targets/Target.cpp USES HeddlePlan)
heddle_library(HeddleConfiguration mapping/Configuration.cpp USES HeddlePlan)
add_subdirectory(frontend)
add_subdirectory(reference)
add_subdirectory(gradient)

heddle_library(HeddlePasses
  analysis/Alignment.cpp
  analysis/Bounds.cpp
  analysis/Concurrency.cpp
  analysis/Cycle.cpp
  analysis/Density.cpp
  analysis/Dependence.cpp
  analysis/Facts.cpp
  analysis/Linear.cpp
  analysis/Shifts.cpp
  equations/CheapenArithmetic.cpp
  equations/CollapseIndices.cpp
  equations/EquationBuilder.cpp
  equations/ExposeProducts.cpp
  equations/Import.cpp
  equations/Inlining.cpp
  equations/Isolation.cpp
  equations/MergeReductions.cpp
  equations/NarrowIntegers.cpp
  equations/Ranks.cpp
  equations/Rewriting.cpp
  equations/SplitIndices.cpp
  equations/SplitResidues.cpp
  equations/Terms.cpp
  lanes/GenerateScatter.cpp
  lanes/GenerateSort.cpp
  lanes/GenerateSteps.cpp
  lanes/GenerateWavefront.cpp
  lanes/LaneBuilder.cpp
  lanes/Strip.cpp
  mapping/Accesses.cpp
  mapping/Fingerprint.cpp
  mapping/Gaps.cpp
  mapping/LoopNest.cpp
  mapping/Mapper.cpp
  mapping/Mapping.cpp
  mapping/Orientation.cpp
  mapping/Report.cpp
  mapping/Schedule.cpp
  mapping/Tiling.cpp
  mapping/Wavefront.cpp
  mapping/forms/MemoryForm.cpp
  mapping/forms/PairForm.cpp
  mapping/forms/ProductCost.cpp
  mapping/forms/ProductForm.cpp
  mapping/forms/ProductShape.cpp
  mapping/forms/ScanForm.cpp
  mapping/forms/ScatterForm.cpp
  mapping/forms/SortForm.cpp
  mapping/forms/StepwiseForm.cpp
  mapping/forms/TotalsForm.cpp
  mapping/forms/WavefrontForm.cpp
  mapping/forms/WindowForm.cpp
  planning/AllocateWorkspace.cpp
  planning/BoundMasks.cpp
  planning/BoundRows.cpp
  planning/ContinueSums.cpp
  planning/Copies.cpp
  planning/CountingSort.cpp
  planning/Estimator.cpp
  planning/ExpandSquares.cpp
  planning/ExposeSemirings.cpp
  planning/FindScans.cpp
  planning/FindScatters.cpp
  planning/FindUpdates.cpp
  planning/FlattenWindows.cpp
  planning/FoldMerges.cpp
  planning/FormLaunches.cpp
  planning/FuseEquations.cpp
  planning/Fuser.cpp
  planning/JoinAxes.cpp
  planning/Moves.cpp
  planning/ShareScores.cpp
  planning/JoinIndices.cpp
  planning/JoinReducedIndices.cpp
  planning/JoinSmallLaunches.cpp
  planning/LayOutTemporaries.cpp
  planning/MergeLaunches.cpp
  planning/OrderUpdates.cpp
  planning/PackOperands.cpp
  planning/PlanRanks.cpp
  planning/PlanRecurrences.cpp
  planning/RepackOperands.cpp
  planning/ShareEquations.cpp
  planning/SortRows.cpp
  planning/Sorter.cpp
  planning/SplitReductions.cpp
  planning/SplitScans.cpp
  planning/StoredValues.cpp
  planning/Traffic.cpp
  planning/Trials.cpp
  planning/TypeOperands.cpp
  planning/UnfoldSteps.cpp
  planning/UnrollPhases.cpp
  planning/WidenBlocks.cpp
  planning/WorkList.cpp
  tiles/AllocateShared.cpp
  tiles/AssignLayouts.cpp
  tiles/BuildTiles.cpp
  tiles/FormChannels.cpp
  tiles/GenerateAccesses.cpp
  tiles/GenerateDeposits.cpp
  tiles/GenerateExclusions.cpp
  tiles/GenerateReductions.cpp
  tiles/GenerateRescaling.cpp
  tiles/GenerateScans.cpp
  tiles/Generator.cpp
  tiles/Grid.cpp
  tiles/LoadAhead.cpp
  tiles/OverlapProducts.cpp
  tiles/PeelEdges.cpp
  USES HeddleConfiguration HeddleDialects HeddleTarget)
heddle_precompile(HeddlePasses Precompiled.h)
# The stable algorithms of libstdc++ 12 call a function that it marks as deprecated.
target_compile_options(HeddlePasses PRIVATE -Wno-deprecated-declarations)

heddle_library(HeddleNvvm
  nvvm/Bands.cpp
  nvvm/Conversions.cpp
  nvvm/Copies.cpp
  nvvm/Exclusions.cpp
  nvvm/Functions.cpp
  nvvm/GlobalMemory.cpp
  nvvm/HalfArithmetic.cpp
  nvvm/Lanes.cpp
  nvvm/Handover.cpp
  nvvm/Launch.cpp
  nvvm/LowerToNvvm.cpp
  nvvm/Outlining.cpp
  nvvm/Random.cpp
  nvvm/Reductions.cpp
  nvvm/Roles.cpp
  nvvm/ScalarProducts.cpp
  nvvm/Scans.cpp
  nvvm/SharedMemory.cpp
  nvvm/SharedTile.cpp
  nvvm/TensorCores.cpp
  nvvm/Thread.cpp
  nvvm/Turns.cpp
  USES HeddlePasses)
heddle_precompile(HeddleNvvm nvvm/Precompiled.h)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h ../dialects/*.cpp ../dialects/*.h ../dialects/*.td)
add_custom_command(OUTPUT BuildId.cpp DEPENDS ${sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=BuildId.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake)

heddle_library(HeddleCompiler Compiler.cpp Pipeline.cpp Variant.cpp nvvm/Backend.cpp nvvm/PtxVersion.cpp BuildId.cpp
  USES HeddleNvvm HeddleFrontend)
target_precompile_headers(HeddleCompiler REUSE_FROM HeddleNvvm)
set_source_files_properties(nvvm/Backend.cpp PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_LIBDEVICE="${HEDDLE_LIBDEVICE}" OBJECT_DEPENDS ${HEDDLE_LIBDEVICE})
set_source_files_properties(nvvm/Backend.cpp BuildId.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
