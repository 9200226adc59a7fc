heddle_test(CacheTest CacheTest.cpp USES HeddleCache HeddleIo HeddleTarget)
heddle_test(SearchTest SearchTest.cpp USES HeddleIo HeddleSearch)

heddle_test(WorkerTest WorkerTest.cpp USES HeddleEmulator HeddleMeasure HeddleSearch HeddleWorker)
add_dependencies(WorkerTest heddle-worker)
heddle_pack_test(WorkerTest)

heddle_test(LayerCheckTest LayerCheckTest.cpp USES HeddleEmulator HeddleTuner)
add_dependencies(LayerCheckTest heddle-worker)

heddle_test(LaunchesTest LaunchesTest.cpp USES Heddle HeddleEmulator HeddleTuner)
