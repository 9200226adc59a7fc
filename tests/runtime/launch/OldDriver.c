/* A driver from before tensor maps. */
#include <cuda.h>

__attribute__((visibility("default"))) CUresult cuDriverGetVersion(int *version) {
  *version = 11080;
  return CUDA_SUCCESS;
}
