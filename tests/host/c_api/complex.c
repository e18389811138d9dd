/* Uses complex types and arrays of addresses on the stand-in driver. Its argument is a spec with their kernels. */
#include <assert.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

static falchion_matrix matrix(uintptr_t index, falchion_layout layout) {
  return (falchion_matrix){.data = (void *)(index << 32), .dtype = FALCHION_CF32, .layout = layout};
}

static int ran(falchion_status status, const char *kernel) { return status == FALCHION_OK && strstr(mock.last_kernel, kernel); }

static int refused(falchion_status status, const char *text) {
  return status == FALCHION_INVALID_ARGUMENT && strstr(falchion_last_error(), text);
}

int main(int count, char **arguments) {
  falchion_handle *handle;
  assert(count == 2 && falchion_handle_create(0, NULL, &handle) == FALCHION_OK);
  assert(falchion_handle_add_spec(handle, arguments[1]) == FALCHION_OK);
  const falchion_matrix a = matrix(1, FALCHION_ROW_MAJOR), b = matrix(2, FALCHION_COLUMN_MAJOR), d = matrix(3, FALCHION_ROW_MAJOR);

  falchion_gemm gemm;
  assert(falchion_gemm_init(&gemm, sizeof gemm) == FALCHION_OK);
  gemm.m = gemm.n = gemm.k = 8, gemm.a = a, gemm.b = b, gemm.d = d, gemm.flags = FALCHION_CONJUGATE_B;
  gemm.alpha = 0, gemm.alpha_imaginary = 1;
  assert(ran(falchion_gemm_run(handle, &gemm), "cgemm"));
  gemm.beta_imaginary = 1;
  assert(refused(falchion_gemm_run(handle, &gemm), "`c`"));

  falchion_blas3 blas3;
  assert(falchion_blas3_init(&blas3, sizeof blas3) == FALCHION_OK);
  blas3.routine = FALCHION_RANK_2K, blas3.n = blas3.k = 8, blas3.a = a, blas3.b = b, blas3.c = blas3.d = d;
  blas3.flags = FALCHION_HERMITIAN, blas3.alpha_imaginary = 2;
  assert(ran(falchion_blas3_run(handle, &blas3), "rank_2k"));
  blas3.beta_imaginary = 1;
  assert(refused(falchion_blas3_run(handle, &blas3), "must be real"));

  falchion_array_gemm array;
  falchion_plan plan = {.size = sizeof plan};
  assert(falchion_array_gemm_init(&array, sizeof array) == FALCHION_OK);
  array.m = array.n = array.k = 8, array.batch_count = 100, array.a = a, array.b = b, array.d = d;
  assert(falchion_array_gemm_plan(handle, &array, &plan) == FALCHION_OK && plan.workspace_bytes == 0);
  assert(ran(falchion_array_gemm_run(handle, &array), "array_gemm") && mock.last_blocks == 100);
  assert(ran(falchion_array_gemm_run_with(handle, &array, NULL, 0), "array_gemm"));
  assert(ran(falchion_array_gemm_run_on(handle, &array, NULL, NULL, 0), "array_gemm"));
  array.b.batch_stride = 64;
  assert(refused(falchion_array_gemm_run(handle, &array), "`b`: its array"));
  array.b = b, array.a.data = NULL;
  assert(refused(falchion_array_gemm_run(handle, &array), "`a`: its data is NULL"));
  falchion_handle_destroy(handle);
  return 0;
}
