/* Gates, and a spec's matrices and outputs, on the stand-in driver. Its argument is fusion.yaml. */
#include <assert.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

enum { M = 40, N = 256, K = 128 };
static falchion_handle *handle;

static falchion_matrix at(uintptr_t index, falchion_type dtype) { return (falchion_matrix){.data = (void *)(index << 32), .dtype = dtype}; }
static int says(falchion_status status, const char *text) { return status == FALCHION_INVALID_ARGUMENT && strstr(falchion_last_error(), text); }
static falchion_status run(falchion_gemm gemm) { return falchion_gemm_run(handle, &gemm); }

static falchion_gemm linear(void) {
  falchion_gemm it;
  assert(falchion_gemm_init(&it, sizeof it) == FALCHION_OK);
  it.m = M, it.n = N, it.k = K, it.a = at(1, FALCHION_BF16), it.b = at(2, FALCHION_BF16), it.d = at(3, FALCHION_BF16);
  it.b.layout = FALCHION_COLUMN_MAJOR;
  return it;
}

static void gates(void) {
  falchion_gemm it = linear();
  it.flags = FALCHION_GATED, assert(says(run(it), "`activation`"));
  it.activation = FALCHION_GELU_ERF, it.d.leading_dimension = N / 2, assert(run(it) == FALCHION_OK);
  it.flags |= FALCHION_INTERLEAVED, assert(run(it) == FALCHION_OK);
  it.up = it.b, it.up.data = at(4, 0).data, assert(says(run(it), "`up`"));
  it.flags = FALCHION_GATED, assert(run(it) == FALCHION_OK);
  it.n = N + 1, assert(says(run(it), "`n`"));
}

static void outputs(void) {
  falchion_named_matrix matrix = {"other", at(4, FALCHION_F32), M, N}, output = {"total", at(5, FALCHION_F32), M, 1};
  falchion_gemm it = linear();
  it.custom = "summed", it.d.data = NULL, it.named = (falchion_named_matrices){&matrix, &output, 1, 1};
  const int launches = mock.launches;
  assert(run(it) == FALCHION_OK && mock.launches == launches + 2);
  output.columns = N, assert(says(run(it), "must be 40 x 1"));
  output.columns = 1, matrix.matrix.dtype = FALCHION_BF16, assert(says(run(it), "makes it f32"));
  it.named.matrix_count = 0, assert(says(run(it), "needs `other`"));
}

static void convolution(void) {
  falchion_conv it;
  falchion_named_matrix output = {"before", at(5, FALCHION_F32), 2 * 6 * 6, 64};
  assert(falchion_conv_init(&it, sizeof it) == FALCHION_OK);
  it.n = 2, it.c = it.k = 64, it.input[0] = it.input[1] = 8, it.filter[0] = it.filter[1] = 3, it.dtype = FALCHION_BF16;
  it.x = at(1, 0).data, it.w = at(2, 0).data, it.y = at(3, 0).data, it.custom = "saving";
  assert(says(falchion_conv_run(handle, &it), "needs `before`"));
  it.named.outputs = &output, it.named.output_count = 1;
  assert(falchion_conv_run(handle, &it) == FALCHION_OK && strstr(mock.last_kernel, "saving"));
}

int main(int count, char **arguments) {
  assert(count == 2 && falchion_handle_create(0, NULL, &handle) == FALCHION_OK && falchion_handle_add_spec(handle, arguments[1]) == FALCHION_OK);
  gates(), outputs(), convolution();
  falchion_handle_destroy(handle);
}
