heddle_pytest(Manual)
set_property(TEST Manual APPEND PROPERTY ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
