if(COMMAND heddle_pytest)
  heddle_pytest(BenchmarkSuite)
endif()
