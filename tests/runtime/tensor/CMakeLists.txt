heddle_test(TensorTest TensorTest.cpp USES HeddleTensorFile)
