heddle_library(HeddleDriver CompressibleMemory.cpp Device.cpp L2Reservation.cpp Loader.cpp
  USES HeddleCudaHeader ${CMAKE_DL_LIBS})
