add_executable(heddle-host-time HostTime.cpp)
target_link_libraries(heddle-host-time PRIVATE
  HeddleSettings Heddle::heddle HeddleCudaHeader ${CMAKE_DL_LIBS})
