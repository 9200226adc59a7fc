heddle_library(HeddleIo FileKind.cpp Files.cpp NewFile.cpp OutputFiles.cpp USES ${CMAKE_DL_LIBS})
