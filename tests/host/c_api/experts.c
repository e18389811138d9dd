/* Block scales, and layers of experts with their parts, on the stand-in driver. Its argument is experts.yaml. */
#include <assert.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

enum { TOKENS = 40, HIDDEN = 256, WIDTH = 128, EXPERTS = 4, TOP_K = 2, ROWS = TOKENS * TOP_K };
static falchion_handle *handle;

/* New memory, of which each matrix of a batch has `elements`. */
static falchion_matrix fresh(falchion_type dtype, size_t elements) {
  static uintptr_t count;
  return (falchion_matrix){.data = (void *)(++count << 32), .dtype = dtype, .batch_stride = elements};
}
static int32_t *integers(void) { return (int32_t *)fresh(FALCHION_S32, 0).data; }
static int says(falchion_status status, const char *text) { return status == FALCHION_INVALID_ARGUMENT && strstr(falchion_last_error(), text); }
static falchion_handle *counting(void) {
  mock.launches = 0;
  return handle;
}
#define START(kind, it) falchion_##kind it; assert(falchion_##kind##_init(&it, sizeof it) == FALCHION_OK)
#define RUN(kind, it) falchion_##kind##_run_on(counting(), &it, NULL, NULL, 0)

static void block_scales(void) {
  START(quantise, x);
  x.rows = TOKENS, x.columns = HIDDEN, x.values = fresh(FALCHION_BF16, 0), x.codes = fresh(FALCHION_E4M3, 0), x.scales = fresh(FALCHION_F32, 0);
  assert(falchion_quantise_run_on(handle, &x, NULL) == FALCHION_OK && strstr(mock.last_kernel, "quantise"));
  x.block_rows = 32, assert(says(falchion_quantise_run_on(handle, &x, NULL), "`block_rows`"));

  START(gemm, it);
  it.m = TOKENS, it.n = 2 * WIDTH, it.k = HIDDEN, it.a = x.codes, it.b = fresh(FALCHION_E4M3, 0), it.d = fresh(FALCHION_BF16, 0);
  it.b.layout = FALCHION_COLUMN_MAJOR, it.blocks.a = x.scales, it.blocks.b = fresh(FALCHION_F32, 0);
  assert(says(RUN(gemm, it), "`blocks.b_rows`"));
  it.blocks.b_rows = 128, assert(RUN(gemm, it) == FALCHION_OK && strstr(mock.last_kernel, "x128_t"));
  it.flags = FALCHION_GATED, it.activation = FALCHION_SILU, it.d.dtype = FALCHION_E4M3, it.blocks.d = fresh(FALCHION_F32, 0);
  assert(RUN(gemm, it) == FALCHION_OK && strstr(mock.last_kernel, "quantise"));
  it.blocks.b.data = NULL, assert(says(RUN(gemm, it), "`blocks`"));
}

static void parts(void) {
  START(route, route);
  route.tokens = TOKENS, route.top_k = TOP_K, route.experts = EXPERTS;
  route.ids = fresh(FALCHION_S32, 0), route.places = fresh(FALCHION_S32, 0), route.ends = integers();
  assert(says(RUN(route, route), "`indices`"));
  route.indices = integers(), assert(RUN(route, route) == FALCHION_OK && mock.launches == 1);

  START(gemm, product);
  product.m = ROWS, product.n = WIDTH, product.k = HIDDEN;
  product.a = fresh(FALCHION_BF16, 0), product.b = fresh(FALCHION_BF16, WIDTH * HIDDEN), product.d = fresh(FALCHION_BF16, 0);
  START(grouped_gemm, it);
  it.group_count = EXPERTS, it.products = &product, it.rows = route.ends, it.grouping = FALCHION_DEVICE_ENDS;
  it.indices = route.indices, it.a_rows = TOKENS, assert(RUN(grouped_gemm, it) == FALCHION_OK && mock.launches == 1);

  START(combine, sum);
  sum.tokens = TOKENS, sum.top_k = TOP_K, sum.row_count = ROWS, sum.columns = WIDTH;
  sum.rows = product.d, sum.places = route.places, sum.result = fresh(FALCHION_BF16, 0);
  assert(falchion_combine_run_on(handle, &sum, NULL) == FALCHION_OK && strstr(mock.last_kernel, "combine"));
  sum.weights = fresh(FALCHION_F16, 0), assert(says(falchion_combine_run_on(handle, &sum, NULL), "`weights`"));

  it.flags = FALCHION_ALONG_K, assert(says(RUN(grouped_gemm, it), "`indices`"));
  product.m = HIDDEN, product.k = ROWS, product.a.layout = FALCHION_COLUMN_MAJOR, product.b.batch_stride = 0, product.d.batch_stride = HIDDEN * WIDTH;
  it.indices = NULL, it.a_rows = 0, assert(RUN(grouped_gemm, it) == FALCHION_OK && strstr(mock.last_kernel, "grouped_k_gemm"));
}

static void layer(void) {
  START(moe, it);
  it.tokens = TOKENS, it.hidden = HIDDEN, it.width = WIDTH, it.experts = EXPERTS, it.top_k = TOP_K;
  it.x = fresh(FALCHION_BF16, 0), it.y = fresh(FALCHION_BF16, 0), it.topk_ids = fresh(FALCHION_S32, 0), it.topk_weights = fresh(FALCHION_F32, 0);
  it.gate_up.weights = fresh(FALCHION_BF16, 2 * WIDTH * HIDDEN), it.down.weights = fresh(FALCHION_BF16, HIDDEN * WIDTH);
  it.down.bias = fresh(FALCHION_BF16, HIDDEN);
  falchion_plan plan = {.size = sizeof plan};
  assert(falchion_moe_plan(handle, &it, &plan) == FALCHION_OK && plan.workspace_bytes >= 2 * ROWS * (WIDTH + HIDDEN));
  assert(RUN(moe, it) == FALCHION_OK && mock.launches == 4);

  START(moe_gradient, back);
  back.layer = &it, back.dy = fresh(FALCHION_BF16, 0), back.of_x = fresh(FALCHION_BF16, 0), back.of_down = fresh(FALCHION_BF16, HIDDEN * WIDTH);
  assert(says(RUN(moe_gradient, back), "`saved`"));
  it.saved = fresh(FALCHION_BF16, 0), assert(RUN(moe, it) == FALCHION_OK && mock.launches == 5);
  assert(RUN(moe_gradient, back) == FALCHION_OK && mock.launches == 7);

  it.down.weights.dtype = FALCHION_E4M3, assert(says(RUN(moe, it), "`down`"));
  it.down.scales = fresh(FALCHION_F32, 2), it.down.block_rows = 128, assert(RUN(moe, it) == FALCHION_OK && mock.launches == 6);
  assert(says(RUN(moe_gradient, back), "no backward pass"));
}

int main(int count, char **arguments) {
  assert(count == 2 && falchion_handle_create(0, NULL, &handle) == FALCHION_OK && falchion_handle_add_spec(handle, arguments[1]) == FALCHION_OK);
  block_scales(), parts(), layer();
  falchion_handle_destroy(handle);
}
