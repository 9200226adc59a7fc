// The peer of the group scatter, which `scatter.py` compiles with nvcc.

#include <cub/device/device_histogram.cuh>

/// With no `scratch`, it only sets `scratchBytes`. Returns a `cudaError_t`.
extern "C" int histogram(void *scratch, size_t *scratchBytes, const int *keys, int count,
                         int *totals, int bins, cudaStream_t stream) {
  return cub::DeviceHistogram::HistogramEven(scratch, *scratchBytes, keys, totals, bins + 1, 0,
                                             bins, count, stream);
}
