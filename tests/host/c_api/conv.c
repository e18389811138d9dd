/* Convolves on the stand-in driver. Its argument is a spec with a kernel for each pass. */
#include <assert.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

#define OK(call) assert((call) == FALCHION_OK)
#define REFUSED(change, text) (c = good, change, assert(falchion_conv_run(handle, &c) == FALCHION_INVALID_ARGUMENT), \
  assert(strstr(falchion_last_error(), text)))

int main(int count, char **arguments) {
  falchion_handle *handle;
  falchion_conv good, c;
  size_t sizes[3] = {0};
  assert(count == 2);
  OK(falchion_handle_create(0, NULL, &handle));
  OK(falchion_handle_add_spec(handle, arguments[1]));
  OK(falchion_conv_init(&good, sizeof good));
  good.n = 2, good.c = 3, good.k = 8, good.dtype = FALCHION_BF16;
  for (int axis = 0; axis < 2; ++axis) good.input[axis] = 64 + axis, good.filter[axis] = 3, good.stride[axis] = 2;
  good.x = (void *)0x100000, good.w = (void *)0x200000, good.y = (void *)0x300000;

  OK(falchion_conv_output_size(&good, sizes));
  assert(sizes[0] == 31 && sizes[1] == 32 && sizes[2] == 0);
  c = good, c.rank = 3, c.input[2] = 5, c.filter[2] = 1, c.output[1] = 40;
  OK(falchion_conv_output_size(&c, sizes));
  assert(sizes[0] == 31 && sizes[1] == 40 && sizes[2] == 5);

  REFUSED(c.rank = 1, "`rank`");
  REFUSED(c.kind = 3, "falchion_conv_kind");
  REFUSED(c.groups = 2, "`groups`");
  REFUSED(c.stride[1] = 0, "`stride`");
  REFUSED(c.dtype = 0, "`dtype`");
  REFUSED(c.w = NULL, "`w`: it is NULL");
  REFUSED(c.beta = 1, "`source`: it is NULL");
  REFUSED(c.bias = c.w, "`bias_dtype`");
  REFUSED(c.flags = FALCHION_SPARSE_A, "`flags`");
  REFUSED(c.size = 8, "sizeof");
  c = good, c.n = 0, c.x = c.y = NULL;
  OK(falchion_conv_run(handle, &c));
  assert(mock.launches == 0);

  good.stride[0] = good.stride[1] = 1; /* The windows overlap too much to be unfolded for a GEMM's kernel. */
  const char *passes[] = {"fprop", "dgrad", "wgrad"};
  for (c = good, c.choice.split = FALCHION_SPLIT_NONE; c.kind <= FALCHION_WGRAD; ++c.kind) {
    c.flags = FALCHION_MIRROR_FILTERS | FALCHION_RESIDUAL, c.activation = FALCHION_RELU;
    c.beta = 1, c.source = (void *)0x400000;
    c.bias_dtype = c.kind == FALCHION_WGRAD ? 0 : FALCHION_F32, c.bias = c.bias_dtype ? (void *)0x500000 : NULL;
    OK(falchion_conv_run(handle, &c));
    assert(mock.launches == (int)c.kind + 1 && strstr(mock.last_kernel, passes[c.kind]));
  }

  falchion_plan plan = {.size = sizeof plan};
  c = good, c.kind = FALCHION_WGRAD, c.choice.split = FALCHION_SPLIT_PARALLEL, c.choice.slices = 20;
  OK(falchion_conv_plan(handle, &c, &plan));
  assert(falchion_conv_run_with(handle, &c, (void *)0x600000, plan.workspace_bytes - 1) == FALCHION_INVALID_ARGUMENT);
  OK(falchion_conv_run_with(handle, &c, (void *)0x600000, plan.workspace_bytes));
  assert(mock.launches == 5 && strstr(mock.last_kernel, "split_k_reduction"));
  falchion_handle_destroy(handle);
  return 0;
}
