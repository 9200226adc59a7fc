heddle_library(HeddleTensor HostTensor.cpp Layout.cpp Sparse.cpp USES HeddlePlan)
heddle_library(HeddleTensorFile Npy.cpp Safetensors.cpp TensorFile.cpp
  USES HeddleIo HeddleTensor nlohmann_json::nlohmann_json)
