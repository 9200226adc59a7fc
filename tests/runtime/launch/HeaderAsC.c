/* The generated header must be clean C99. */
#include <example.h>

/* Lets the tests launch through the C compiler's translation of it. */
CUresult launchFromC(const example_kernel *kernel, const example_arguments *arguments,
                     CUdeviceptr workspace, size_t workspaceBytes, const char **why) {
  return example_launch(kernel, arguments, workspace, workspaceBytes, NULL, why);
}
