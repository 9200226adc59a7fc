add_executable(heddle-opt HeddleOpt.cpp)
target_link_libraries(heddle-opt PRIVATE HeddleCompiler HeddleIo)
