/* Packs, multiplies and saves quantised weights on the stand-in driver. Its argument is a spec of u4 kernels. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

enum { N = 96, K = 256 };
static falchion_handle *handle;
static void *const TARGET = (void *)((uintptr_t)9 << 32);

static falchion_matrix tensor(uintptr_t index, falchion_type dtype) { return (falchion_matrix){.data = (void *)(index << 32), .dtype = dtype}; }

static falchion_checkpoint layer(falchion_format format, falchion_type weight, falchion_type scales) {
  falchion_checkpoint it;
  assert(falchion_checkpoint_init(&it, sizeof it) == FALCHION_OK);
  it.format = format, it.n = N, it.k = K, it.group_size = 128, it.packing = FALCHION_PACKED_U4;
  it.weight = tensor(1, weight), it.scales = tensor(2, scales), it.zeros = tensor(3, FALCHION_S32), it.factor = tensor(4, FALCHION_F32);
  return it;
}

static falchion_packed shape_of(falchion_checkpoint it) {
  falchion_packed packed;
  assert(falchion_checkpoint_shape(&it, &packed) == FALCHION_OK && packed.rows == N && packed.columns == K);
  return packed;
}

static int says(falchion_status status, const char *text) { return status == FALCHION_INVALID_ARGUMENT && strstr(falchion_last_error(), text); }
static falchion_status pack(falchion_checkpoint it) { return falchion_pack(handle, &it, NULL, TARGET, 1 << 20); }

static void every_format_has_its_packing(void) {
  for (falchion_format format = FALCHION_GPTQ; format <= FALCHION_COMPRESSED_TENSORS; ++format) {
    assert(shape_of(layer(format, FALCHION_S32, FALCHION_F16)).packing == FALCHION_PACKED_U4);
  }
  assert(shape_of(layer(FALCHION_SCALED_E4M3, FALCHION_E4M3, FALCHION_F32)).packing == FALCHION_PACKED_E4M3);
  assert(shape_of(layer(FALCHION_MXFP4, FALCHION_U8, FALCHION_U8)).packing == FALCHION_PACKED_MXFP4);
  assert(shape_of(layer(FALCHION_COMPRESSED_NVFP4, FALCHION_U8, FALCHION_E4M3)).packing == FALCHION_PACKED_NVFP4);
  assert(shape_of(layer(FALCHION_Q8_0, FALCHION_U8, 0)).packing == FALCHION_PACKED_U8_WIDE);
  assert(shape_of(layer(FALCHION_Q6_K, FALCHION_U8, 0)).packing == FALCHION_PACKED_Q6_K);
  falchion_checkpoint it = layer(FALCHION_GPTQ, FALCHION_S32, FALCHION_BF16);
  it.bits = 8, it.group_size = FALCHION_EACH_CHANNEL, assert(shape_of(it).packing == FALCHION_PACKED_U8);
  it.group_size = 0, assert(says(pack(it), "`group_size`"));
  it = layer(FALCHION_Q4_K, FALCHION_U8, 0), it.k = 300, assert(says(pack(it), "`k`"));
  it = layer(FALCHION_AWQ, FALCHION_S32, FALCHION_F16), it.scales.data = NULL, assert(says(pack(it), "`scales`: its data is NULL"));
  assert(says(pack(layer(0, FALCHION_U8, 0)), "`format`"));
}

static void saved_bytes_load(falchion_packed packed) {
  unsigned char *bytes = calloc(packed.bytes, 1), *saved = malloc(packed.saved_bytes), *loaded = malloc(packed.bytes);
  falchion_packed found;
  bytes[1] = 0x5a;
  assert(says(falchion_packed_save(&packed, bytes, saved, packed.saved_bytes - 1), "`target`"));
  assert(falchion_packed_save(&packed, bytes, saved, packed.saved_bytes) == FALCHION_OK);
  assert(falchion_packed_load(saved, packed.saved_bytes, &found, NULL, 0) == FALCHION_OK && !memcmp(&found, &packed, sizeof found));
  assert(falchion_packed_load(saved, packed.saved_bytes, &found, loaded, found.bytes) == FALCHION_OK && !memcmp(loaded, bytes, found.bytes));
  assert(says(falchion_packed_load(saved, 70, &found, NULL, 0), "`saved`"));
  free(bytes), free(saved), free(loaded);
}

int main(int count, char **arguments) {
  assert(count == 2 && falchion_handle_create(0, NULL, &handle) == FALCHION_OK);
  assert(falchion_handle_add_spec(handle, arguments[1]) == FALCHION_OK);
  every_format_has_its_packing();

  falchion_checkpoint it = layer(FALCHION_DENSE, FALCHION_BF16, 0);
  assert(pack(it) == FALCHION_OK && mock.launches == 1 && strstr(mock.last_kernel, "pack_sm90_u4") && mock.last_blocks == 4);
  it.group_size = FALCHION_EACH_TENSOR, assert(pack(it) == FALCHION_OK && mock.launches == 3);
  assert(says(falchion_pack(handle, &it, NULL, TARGET, shape_of(it).bytes - 1), "`target`"));

  int32_t g_idx[K];
  for (int input = 0; input < K; ++input) g_idx[input] = input % 2;
  it = layer(FALCHION_GPTQ, FALCHION_S32, FALCHION_F16), it.g_idx = g_idx;
  const falchion_packed packed = shape_of(it);
  mock.may_wait = 1;
  assert(packed.is_reordered && pack(it) == FALCHION_OK && mock.uploads == 1);
  mock.may_wait = 0;
  g_idx[5] = 2, assert(says(pack(it), "`g_idx`"));

  falchion_gemm gemm;
  falchion_gemm_init(&gemm, sizeof gemm);
  gemm.m = 3, gemm.n = N, gemm.k = K, gemm.flags = FALCHION_REORDERED_B, gemm.choice.split = FALCHION_SPLIT_NONE;
  gemm.a = tensor(5, FALCHION_BF16), gemm.b = tensor(9, packed.packing), gemm.d = tensor(6, FALCHION_BF16);
  const int before = mock.launches;
  assert(falchion_gemm_run(handle, &gemm) == FALCHION_OK && mock.launches == before + 2 && strstr(mock.last_kernel, "_u4_"));
  const falchion_matrix dense = tensor(7, FALCHION_F32);
  assert(falchion_dequantise(handle, &packed, TARGET, &dense, NULL) == FALCHION_OK && strstr(mock.last_kernel, "pack_"));

  const size_t rows[] = {1, 0, 2};
  falchion_grouped_gemm grouped;
  falchion_grouped_gemm_init(&grouped, sizeof grouped);
  grouped.group_count = 3, grouped.products = &gemm, grouped.rows = rows, grouped.grouping = FALCHION_COUNTS;
  gemm.flags = 0, gemm.choice.split = 0, gemm.b.batch_stride = 1;
  assert(falchion_grouped_gemm_run(handle, &grouped) == FALCHION_OK && strstr(mock.last_kernel, "grouped") && strstr(mock.last_kernel, "_u4_"));
  gemm.flags = FALCHION_REORDERED_B, gemm.b.dtype = FALCHION_BF16, assert(says(falchion_gemm_run(handle, &gemm), "`flags`"));

  saved_bytes_load(shape_of(layer(FALCHION_AWQ, FALCHION_S32, FALCHION_F16)));
  falchion_handle_destroy(handle);
  return 0;
}
