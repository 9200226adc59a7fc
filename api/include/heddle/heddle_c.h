/* Heddle for C99, and for the foreign function interfaces of other languages. It mirrors
 * heddle/heddle.h, which says more about each call.
 *
 * A function that returns `int` gives 0 for success. Otherwise `heddle_last_error` says what went
 * wrong. Reports are JSON text, which the caller releases with `heddle_text_free`. */
#ifndef HEDDLE_C_H
#define HEDDLE_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct HeddleKernel HeddleKernel;
typedef struct HeddlePlan HeddlePlan;
typedef struct HeddleBuffer HeddleBuffer;

/* A `CUstream` or a `cudaStream_t`. */
typedef struct CUstream_st *HeddleStream;

enum HeddleType {
  HEDDLE_F64,
  HEDDLE_F32,
  HEDDLE_TF32,
  HEDDLE_F16,
  HEDDLE_BF16,
  HEDDLE_E4M3,
  HEDDLE_E5M2,
  HEDDLE_I64,
  HEDDLE_I32,
  HEDDLE_I16,
  HEDDLE_I8,
  HEDDLE_U8,
  HEDDLE_BOOL,
  HEDDLE_I4,
  HEDDLE_U4,
  HEDDLE_B1
};

enum HeddleDevice { HEDDLE_AUTOMATIC, HEDDLE_GPU, HEDDLE_EMULATOR };
enum HeddleKind { HEDDLE_TENSOR, HEDDLE_INTEGER, HEDDLE_REAL };
enum HeddleTensorFlag { HEDDLE_STRIDED = 1, HEDDLE_HOST = 2 };
enum { HEDDLE_MAX_RANK = 8 };

/* Fields left at zero give an unnamed, row-major tensor in device memory. Arguments without a name
 * take the kernel's parameters in order: inputs, then outputs. */
typedef struct HeddleArgument {
  const char *name;
  int32_t kind; /* HeddleKind */
  int32_t type; /* HeddleType */
  int32_t rank;
  int32_t flags; /* HeddleTensorFlag; `strides` are read only with HEDDLE_STRIDED */
  const void *data;
  int64_t shape[HEDDLE_MAX_RANK];
  int64_t strides[HEDDLE_MAX_RANK];
  int64_t integer;
  double real;
} HeddleArgument;

/* Zero is the default of each field but `size`, which lets later releases add fields. */
typedef struct HeddleOptions {
  size_t size; /* sizeof(HeddleOptions) */
  const char *kernel;
  const char *configuration;
  const char *arch;
  const char *cache;
  const HeddleArgument *fixed; /* named integers */
  size_t fixedCount;
  int32_t device; /* HeddleDevice */
  int32_t fastAccum;
  int32_t deterministic;
  int32_t requireFast;
  const char *persist;
  int32_t maxSms;
} HeddleOptions;

typedef struct HeddleTuneOptions {
  size_t size;          /* sizeof(HeddleTuneOptions) */
  double budgetSeconds; /* 0 for the default */
  HeddleStream stream;
  int32_t exhaustive;
  int32_t fresh;
  int32_t forEnergy;
  /* Called now and then if set. The search stops with its best so far if this returns 0. */
  int (*progress)(void *user, double fraction, double bestSeconds);
  void *user;
} HeddleTuneOptions;

const char *heddle_version(void);
/* The message of this thread's latest failure. */
const char *heddle_last_error(void);
void heddle_text_free(char *text);
int heddle_has_gpu(void);

/* Fills all of `argument` but its name from the address of a `DLTensor`. */
int heddle_argument_from_dlpack(const void *tensor, HeddleArgument *argument);

/* `options` may be null. */
int heddle_kernel_from_file(const char *path, const HeddleOptions *options, HeddleKernel **kernel);
int heddle_kernel_from_source(const char *source, const HeddleOptions *options,
                              HeddleKernel **kernel);
void heddle_kernel_free(HeddleKernel *kernel);

int heddle_kernel_signature(const HeddleKernel *kernel, char **json);
int heddle_kernel_statistics(const HeddleKernel *kernel, char **json);

/* Derives the gradients of `count` inputs, or with 0 of all input tensors that have one. The report
 * is that of `heddle grad --json`, and `reuse` is its `--reuse`. `json` may be null. */
int heddle_kernel_gradient(const HeddleKernel *kernel, const char *const *wrt, size_t count,
                           int reuse, HeddleKernel **forward, HeddleKernel **backward, char **json);

/* `workspace` may be null, and then one is allocated in stream order if the call needs it. */
int heddle_kernel_call(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                       HeddleStream stream, void *workspace, size_t workspaceBytes);

/* Returns 0 if it enqueued the kernel, and -1 if it failed. If the workspace is too small, it
 * enqueues nothing and returns the bytes that are needed. */
int64_t heddle_kernel_try_call(const HeddleKernel *kernel, const HeddleArgument *arguments,
                               size_t count, HeddleStream stream, void *workspace,
                               size_t workspaceBytes);

/* These need no outputs among their arguments. `options` may be null. */
int heddle_kernel_tune(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                       const HeddleTuneOptions *options, char **json);
int heddle_kernel_prepare(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                          HeddleStream stream, HeddlePlan **plan);

/* These need no device, and sizes may stand in for tensors. */
int heddle_kernel_output_shapes(const HeddleKernel *kernel, const HeddleArgument *arguments,
                                size_t count, char **json);
int heddle_kernel_explain(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                          char **json);
int heddle_kernel_configurations(const HeddleKernel *kernel, const HeddleArgument *arguments,
                                 size_t count, char **json);

size_t heddle_plan_workspace_bytes(const HeddlePlan *plan);
/* Gives the type, rank and shape of an output, counted from 0. */
int heddle_plan_output(const HeddlePlan *plan, size_t output, HeddleArgument *argument);
int heddle_plan_launch(const HeddlePlan *plan, const HeddleArgument *arguments, size_t count,
                       HeddleStream stream, void *workspace, size_t workspaceBytes);
void heddle_plan_free(HeddlePlan *plan);

/* For bindings that must order a call with other libraries' work, and have no CUDA of their own.
 * The first makes a stream wait for the work so far on another, and the second makes this thread
 * wait. Neither waits across the edge of a graph's capture. */
int heddle_stream_wait(HeddleStream waiter, HeddleStream awaited);
int heddle_stream_synchronize(HeddleStream stream);
int heddle_stream_is_capturing(HeddleStream stream, int *isCapturing);

/* Device memory, for programs without the CUDA toolkit. Copies wait for the device. */
int heddle_buffer_create(int device, size_t bytes, HeddleBuffer **buffer);
/* In memory that the GPU compresses, if it grants that. */
int heddle_buffer_create_compressible(int device, size_t bytes, HeddleBuffer **buffer);
int heddle_buffer_is_compressible(const HeddleBuffer *buffer);
void *heddle_buffer_data(const HeddleBuffer *buffer);
int heddle_buffer_write(HeddleBuffer *buffer, const void *from, size_t bytes);
int heddle_buffer_read(const HeddleBuffer *buffer, void *to, size_t bytes);
void heddle_buffer_free(HeddleBuffer *buffer);

/* Compresses a tensor in host memory to the 2:4 layout. `*bytes` is the room at `to`, and
 * becomes the size of the result. With a null `to`, that size is all that is computed. */
int heddle_sparsify(const HeddleArgument *dense, int prune, void *to, size_t *bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
