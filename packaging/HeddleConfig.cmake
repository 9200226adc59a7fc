# Gives the library `Heddle::heddle`, the program `Heddle::tool`, and `heddle_add_kernel`.
include(${CMAKE_CURRENT_LIST_DIR}/HeddleTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/HeddleAddKernel.cmake)
