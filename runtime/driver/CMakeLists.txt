heddle_library(HeddleDriver
  Capture.cpp CompressibleMemory.cpp Device.cpp L2Reservation.cpp Loader.cpp MemoryPool.cpp
  StreamOrder.cpp
  USES HeddleCudaHeader ${CMAKE_DL_LIBS})
