heddle_library(HeddleEmulator
  Block.cpp
  Decoder.cpp
  Emulator.cpp
  GlobalMemory.cpp
  Grid.cpp
  Kernel.cpp
  Mbarrier.cpp
  Numbers.cpp
  Overlap.cpp
  SharedMemory.cpp
  Symbols.cpp
  Syntax.cpp
  TensorMap.cpp
  Warp.cpp
  driver/Device.cpp
  driver/Launch.cpp
  driver/Memory.cpp
  driver/Streams.cpp
  instructions/Barrier.cpp
  instructions/Bits.cpp
  instructions/Collective.cpp
  instructions/Comparison.cpp
  instructions/Control.cpp
  instructions/Conversion.cpp
  instructions/Copy.cpp
  instructions/Float.cpp
  instructions/Integer.cpp
  instructions/Memory.cpp
  instructions/Mma.cpp
  instructions/Place.cpp
  instructions/Product.cpp
  instructions/Wgmma.cpp
  USES HeddleCudaHeader)

# An interpreter is too slow for tests at any less, and must round just where the kernel does.
target_compile_options(HeddleEmulator PRIVATE -O2 -ffp-contract=off)
target_precompile_headers(HeddleEmulator PRIVATE
  <algorithm> <array> <cmath> <cuda.h> <deque> <functional> <map> <memory> <optional> <sstream>
  <vector>)
