/* Runs Y = gelu(X W' + bias), compiled ahead of time, with the CUDA driver and nothing else.
 *
 *     heddle compile samples/linear.hd --emit header -o linear.h
 *     cc -std=c99 -I. -I/usr/local/cuda/include samples/c/linear.c -lcuda
 */

#include "linear.h"

#include <stdio.h>
#include <stdlib.h>

enum { M = 200, N = 136, K = 72 };

static uint16_t x[M][K], w[N][K], y[M][N];
static float bias[N];

static void check(CUresult result, const char *why) {
  if (result == CUDA_SUCCESS)
    return;
  if (!why)
    cuGetErrorString(result, &why);
  fprintf(stderr, "%s\n", why ? why : "the driver failed");
  exit(1);
}

/* A bf16 is the upper half of a float. */
static uint16_t toBf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static float toFloat(uint16_t value) {
  uint32_t bits = (uint32_t)value << 16;
  float result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

static CUdeviceptr upload(const void *data, size_t bytes) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, bytes), NULL);
  check(cuMemcpyHtoD(address, data, bytes), NULL);
  return address;
}

/* Small whole numbers, so that sums are exact, and at least 8, where gelu changes nothing. */
static void fillInputs(void) {
  for (int k = 0; k < K; ++k) {
    for (int m = 0; m < M; ++m)
      x[m][k] = toBf16((float)((m * k + m / 3) % 3));
    for (int n = 0; n < N; ++n)
      w[n][k] = toBf16((float)((n + 1) * k % 7 < 3));
  }
  for (int n = 0; n < N; ++n)
    bias[n] = (float)(8 + n % 16);
}

static int countWrong(void) {
  int wrong = 0;
  for (int m = 0; m < M; ++m)
    for (int n = 0; n < N; ++n) {
      float sum = bias[n];
      for (int k = 0; k < K; ++k)
        sum += toFloat(x[m][k]) * toFloat(w[n][k]);
      wrong += toFloat(y[m][n]) != sum;
    }
  return wrong;
}

int main(void) {
  CUdevice device;
  CUcontext context;
  check(cuInit(0), NULL);
  check(cuDeviceGet(&device, 0), NULL);
  check(cuDevicePrimaryCtxRetain(&context, device), NULL);
  check(cuCtxSetCurrent(context), NULL);

  linear_kernel kernel;
  check(linear_load(&kernel), NULL);

  fillInputs();
  linear_arguments call = linear_defaults();
  call.size_M = M;
  call.size_N = N;
  call.size_K = K;
  call.in_X = upload(x, sizeof x);
  call.in_W = upload(w, sizeof w);
  call.in_bias = upload(bias, sizeof bias);
  call.out_Y = upload(y, sizeof y);

  const char *why = NULL;
  size_t bytes = 0;
  CUdeviceptr workspace = 0;
  CUresult result = linear_workspace_bytes(&call, &bytes, &why);
  check(result, why);
  if (bytes > 0)
    check(cuMemAlloc(&workspace, bytes), NULL);
  result = linear_launch(&kernel, &call, workspace, bytes, NULL, &why);
  check(result, why);
  check(cuMemcpyDtoH(y, call.out_Y, sizeof y), NULL);

  linear_unload(&kernel);
  cuDevicePrimaryCtxRelease(device);
  int wrong = countWrong();
  printf("%d x %d x %d: %d of %d values are wrong\n", M, N, K, wrong, M * N);
  return wrong > 0;
}
