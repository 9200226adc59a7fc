heddle_library(HeddleDriver Device.cpp Loader.cpp USES HeddleCudaHeader ${CMAKE_DL_LIBS})
