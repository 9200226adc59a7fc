find_package(Threads REQUIRED)
find_path(HEDDLE_SQLITE_INCLUDE_DIR sqlite3.h REQUIRED)
# Static, so that the packed library runs on machines without it.
find_library(HEDDLE_SQLITE NAMES libsqlite3.a sqlite3 REQUIRED)

heddle_library(HeddleCache
  Fields.cpp
  Measurement.cpp
  cache/Cache.cpp
  cache/Database.cpp
  cache/Exchange.cpp
  cache/Kernels.cpp
  cache/Keys.cpp
  cache/Schema.cpp
  cache/Tables.cpp
  cache/Tuned.cpp
  USES HeddleConfiguration HeddleFrontend HeddleManifest ${HEDDLE_SQLITE} Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(HeddleCache SYSTEM PRIVATE ${HEDDLE_SQLITE_INCLUDE_DIR})

heddle_library(HeddleSearch
  measure/Race.cpp
  report/Page.cpp
  report/Plot.cpp
  report/Report.cpp
  search/CompileQueue.cpp
  search/Joiner.cpp
  search/Recording.cpp
  search/Search.cpp
  search/Strategy.cpp
  search/Surrogate.cpp
  USES HeddleCache)

heddle_library(HeddleWorkerProtocol worker/Protocol.cpp USES HeddleTensor)
heddle_library(HeddleWorker
  worker/Comparer.cpp worker/EnergyMeter.cpp worker/Nvml.cpp worker/Stage.cpp worker/Stopwatch.cpp
  worker/Worker.cpp
  USES HeddleEmulator HeddleLaunch HeddleManifest HeddleWorkerProtocol Threads::Threads)
add_executable(heddle-worker worker/Main.cpp)
target_link_libraries(heddle-worker PRIVATE HeddleWorker)

heddle_library(HeddleMeasure
  measure/Answers.cpp measure/Judge.cpp measure/Snapshot.cpp measure/WorkerMeasurer.cpp
  measure/WorkerProcess.cpp
  USES HeddleDriver HeddleIo HeddleManifest HeddleReference HeddleWorker Threads::Threads)

heddle_library(HeddleTuner Recall.cpp Tuner.cpp
  USES HeddleAssembler HeddleCompiler HeddleMeasure HeddleSearch)

heddle_library(HeddleProbeKernels
  probe/kernels/ArithmeticKernels.cpp probe/kernels/MemoryKernels.cpp USES HeddleCompiler)
target_precompile_headers(HeddleProbeKernels REUSE_FROM HeddleNvvm)
heddle_library(HeddleProbe
  probe/ArithmeticGroups.cpp
  probe/DeviceGroups.cpp
  probe/Findings.cpp
  probe/Lab.cpp
  probe/MemoryGroups.cpp
  probe/Probe.cpp
  USES HeddleAssembler HeddleProbeKernels HeddleSearch HeddleWorker)
