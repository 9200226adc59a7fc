heddle_library(HeddleIo Files.cpp USES ${CMAKE_DL_LIBS})
