/* The C interface, from C99, on the emulator. */

#include <heddle/heddle_c.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(int holds, const char *condition, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: not so: %s\nlast error: %s\n", line, condition, heddle_last_error());
    exit(1);
  }
}

static int failsWith(int status, const char *part) {
  return status != 0 && strstr(heddle_last_error(), part) != NULL;
}

static int compilesAProduct(void) {
  const char *source = "kernel f(A: f16[64, 64]) -> (C: f32[64, 64]) {"
                       "  C[m, n] = sum[k](A[m, k] * A[n, k]) }";
  HeddleOptions options = {.size = sizeof options, .cache = ":none:"};
  HeddleKernel *kernel = NULL;
  char *json = NULL;
  int compiles = heddle_kernel_from_source(source, &options, &kernel) == 0 &&
                 heddle_kernel_explain(kernel, NULL, 0, &json) == 0 && strstr(json, "mma");
  heddle_text_free(json);
  heddle_kernel_free(kernel);
  return compiles;
}

/* It runs after any destructor that the library registers, as another thread's compile may. */
static void compileAtExit(void) {
  if (!compilesAProduct())
    _Exit(1);
}

int main(void) {
  atexit(compileAtExit);
  EXPECT(compilesAProduct());

  const char *source = "kernel scale(x: f32[N], a: f32) -> (y: f32[N]) { y[i] = a * x[i] }";
  HeddleOptions options = {.size = sizeof options, .device = HEDDLE_EMULATOR};
  HeddleKernel *kernel = NULL;
  EXPECT(failsWith(heddle_kernel_from_source("kernel", &options, &kernel), "error"));
  EXPECT(failsWith(heddle_kernel_from_source(NULL, NULL, &kernel), "'source'"));
  EXPECT(heddle_kernel_from_source(source, &options, &kernel) == 0);

  float values[3] = {1, 2, 3};
  HeddleBuffer *x = NULL, *y = NULL;
  EXPECT(heddle_buffer_create(HEDDLE_EMULATOR, sizeof values, &x) == 0);
  EXPECT(heddle_buffer_create(HEDDLE_EMULATOR, sizeof values, &y) == 0);
  EXPECT(heddle_buffer_write(x, values, sizeof values) == 0);
  EXPECT(heddle_buffer_write(x, values, sizeof values + 1) != 0);

  HeddleArgument arguments[3] = {
      {.type = HEDDLE_F32, .rank = 1, .data = heddle_buffer_data(x), .shape = {3}},
      {.name = "a", .kind = HEDDLE_REAL, .real = 0.5},
      {.type = HEDDLE_F32, .rank = 1, .data = heddle_buffer_data(y), .shape = {3}}};
  EXPECT(heddle_kernel_call(kernel, arguments, 3, NULL, NULL, 0) == 0);
  EXPECT(heddle_buffer_read(y, values, sizeof values) == 0 && values[2] == 1.5f);
  EXPECT(failsWith(heddle_kernel_call(kernel, arguments, 2, NULL, NULL, 0), "'y'"));

  arguments[1].real = 3;
  EXPECT(heddle_kernel_try_call(kernel, arguments, 3, NULL, NULL, 0) == 0);
  EXPECT(heddle_buffer_read(y, values, sizeof values) == 0 && values[2] == 9);
  EXPECT(heddle_kernel_try_call(kernel, arguments, 2, NULL, NULL, 0) == -1);

  HeddlePlan *plan = NULL;
  HeddleArgument output = {0};
  EXPECT(heddle_kernel_prepare(kernel, arguments, 2, NULL, &plan) == 0);
  EXPECT(heddle_plan_output(plan, 0, &output) == 0 && output.rank == 1 && output.shape[0] == 3);
  EXPECT(failsWith(heddle_plan_output(plan, 1, &output), "no output 1"));
  arguments[1].real = 4;
  EXPECT(heddle_plan_launch(plan, arguments, 3, NULL, NULL, 0) == 0);
  EXPECT(heddle_buffer_read(y, values, sizeof values) == 0 && values[2] == 12);

  const char *wrt[] = {"a", "y"};
  HeddleKernel *forward = NULL, *backward = NULL;
  EXPECT(failsWith(heddle_kernel_gradient(kernel, wrt, 2, 0, &forward, &backward, NULL), "'y'"));
  EXPECT(heddle_kernel_gradient(kernel, wrt, 1, 0, &forward, &backward, NULL) == 0);
  HeddleArgument back[4] = {arguments[0], arguments[1], arguments[0], arguments[2]};
  back[3].rank = 0;
  EXPECT(heddle_kernel_call(backward, back, 4, NULL, NULL, 0) == 0);
  EXPECT(heddle_buffer_read(y, values, sizeof values) == 0 && values[0] == 1 + 4 + 9);
  heddle_kernel_free(forward);
  heddle_kernel_free(backward);

  char *json = NULL;
  EXPECT(heddle_kernel_statistics(kernel, &json) == 0 && strstr(json, "\"variants\": 1") != NULL);
  arguments[0].rank = 9;
  EXPECT(failsWith(heddle_kernel_call(kernel, arguments, 3, NULL, NULL, 0), "rank 9"));

  heddle_text_free(json);
  heddle_plan_free(plan);
  heddle_kernel_free(kernel);
  heddle_buffer_free(x);
  heddle_buffer_free(y);
  return 0;
}
