/* Uses the C interface on the stand-in driver. Its arguments are a spec, a tuning file for another GPU,
   a sparse spec and a grouped one. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "falchion.h"

#define OK(call) expect(__LINE__, call, FALCHION_OK, "")
#define FAILS(call, status, text) expect(__LINE__, call, status, text)
#define INVALID(gemm, text) (launches = mock.launches, \
  FAILS(falchion_gemm_run(handle, &gemm), FALCHION_INVALID_ARGUMENT, text), assert(mock.launches == launches))

static falchion_handle *handle;
static int launches;
static char callers_context;

static void expect(int line, falchion_status got, falchion_status wanted, const char *text) {
  if (got != wanted || !strstr(falchion_last_error(), text)) {
    fprintf(stderr, "line %d: status %u, not %u with \"%s\": %s\n", line, got, wanted, text, falchion_last_error());
    exit(1);
  }
  assert(mock_context == &callers_context);
}

/* A device address, which nothing follows. */
static void *at(uintptr_t index) { return (void *)(index << 32); }

static falchion_gemm product(size_t m, size_t n, size_t k) {
  falchion_gemm gemm;
  OK(falchion_gemm_init(&gemm, sizeof gemm));
  gemm.m = m, gemm.n = n, gemm.k = k;
  gemm.a = (falchion_matrix){.data = at(1), .dtype = FALCHION_BF16, .layout = FALCHION_ROW_MAJOR};
  gemm.b = (falchion_matrix){.data = at(2), .dtype = FALCHION_BF16, .layout = FALCHION_COLUMN_MAJOR};
  gemm.d = (falchion_matrix){.data = at(3), .dtype = FALCHION_BF16, .layout = FALCHION_ROW_MAJOR};
  return gemm;
}

static falchion_plan plan_of(falchion_gemm gemm) {
  falchion_plan plan = {.size = sizeof plan};
  OK(falchion_gemm_plan(handle, &gemm, &plan));
  return plan;
}

/* How many kernels it launches. */
static int run(falchion_gemm gemm) {
  launches = mock.launches;
  OK(falchion_gemm_run(handle, &gemm));
  return mock.launches - launches;
}

static void bad_arguments(void) {
  const falchion_gemm good = product(64, 64, 64);
  falchion_gemm g;
  g = good, g.d.leading_dimension = 63, INVALID(g, "`d`: the leading dimension");
  g = good, g.m = g.n = (size_t)1 << 40, INVALID(g, "past the limit");
  g = good, g.b.data = NULL, INVALID(g, "`b`: its data is NULL");
  g = good, g.d.data = (char *)g.d.data + 1, INVALID(g, "`d`: its address");
  g = good, g.d.dtype = 0, INVALID(g, "`d`: 0 is no falchion_type");
  g = good, g.a.layout = 7, INVALID(g, "falchion_layout");
  g = good, g.batch_count = 2, INVALID(g, "overlap");
  g = good, g.beta = 1, INVALID(g, "`c`: beta is not 0");
  g.c = g.d, g.c.layout = FALCHION_COLUMN_MAJOR, INVALID(g, "`c`: it has d's address");
  g = good, g.bias.data = at(4), INVALID(g, "`bias`");
  g = good, g.scale_a.dtype = FALCHION_F32, INVALID(g, "`scale_a`: its data is NULL");
  g = good, g.activation = 99, INVALID(g, "`activation`");
  g = good, g.precision = 99, INVALID(g, "`precision`");
  g = good, g.flags = 1u << 31, INVALID(g, "`flags`");
  g = good, g.input_count = 1, INVALID(g, "`inputs`: it is NULL");
  g = good, g.choice.kernel = "gemm_gone", INVALID(g, "gemm_gone");
  g = good, g.choice.slices = 2, INVALID(g, "`choice.slices`");
  g = good, g.choice.reserved[1] = 1, INVALID(g, "upgrade the library");
  g = good, g.size = 8, INVALID(g, "sizeof");
  FAILS(falchion_gemm_run(NULL, &good), FALCHION_INVALID_ARGUMENT, "`handle`");
  FAILS(falchion_gemm_run(handle, NULL), FALCHION_INVALID_ARGUMENT, "`gemm`");
  FAILS(falchion_gemm_plan(handle, &good, &(falchion_plan){0}), FALCHION_INVALID_ARGUMENT, "`plan`");
  g = good, g.a.dtype = FALCHION_F64;
  FAILS(falchion_gemm_run(handle, &g), FALCHION_UNSUPPORTED, "A f64:row");
  assert(run(good) > 0);
}

static void a_newer_header(void) {
  struct { falchion_gemm gemm; size_t added[32]; } newer = {product(64, 64, 64), {0}};
  newer.gemm.size = sizeof newer;
  OK(falchion_gemm_run(handle, &newer.gemm));
  newer.added[31] = 1, INVALID(newer.gemm, "upgrade the library");
}

static void edges(void) {
  falchion_gemm g = product(0, 4096, 4096);
  g.a.data = g.d.data = NULL;
  assert(run(g) == 0);
  g = product(16, 16, 0), g.a.data = g.b.data = NULL, g.beta = 0.5, g.c = g.d;
  assert(run(g) == 1);
  /* The stand-in checks each tensor map and launch. */
  for (unsigned i = 0; i < 512; ++i) {
    const size_t sizes[] = {1, 7, 256, 1001};
    g = product(sizes[i % 4], sizes[i / 4 % 4], sizes[i / 16 % 4]);
    g.a.layout = i >> 6 & 1, g.b.layout = i >> 7 & 1, g.d.layout = i >> 8 & 1;
    g.batch_count = 1 + i % 3, g.a.batch_stride = g.m * g.k, g.d.batch_stride = g.m * g.n;
    g.beta = i % 5, g.c = g.d, g.activation = i % 7 % 4;
    g.bias = (falchion_vector){.data = at(4), .dtype = FALCHION_F32, .axis = i % 3};
    assert(run(g) > 0);
  }
}

/* How many tensor maps it encodes. */
static int maps_of(falchion_gemm gemm) {
  const int maps = mock.maps;
  assert(run(gemm) > 0);
  return mock.maps - maps;
}

static void repeats(void) {
  falchion_gemm g = product(128, 256, 64);
  g.choice = plan_of(g).choice;
  assert(maps_of(g) > 0 && maps_of(g) == 0);
  const falchion_gemm first = g;
  g.a.data = at(6);
  assert(maps_of(g) > 0 && maps_of(g) == 0 && maps_of(first) == 0);
  /* The handle forgets launches, and plans, rather than grow without end. */
  falchion_gemm moved = g;
  for (int i = 1; i <= 4096; ++i) moved.a.data = (char *)at(6) + 256 * i, assert(maps_of(moved) > 0);
  assert(maps_of(g) > 0 && maps_of(g) == 0);
  for (falchion_gemm other = g; other.m < g.m + 4096;) ++other.m, plan_of(other);
  assert(maps_of(g) > 0 && maps_of(g) == 0);
}

static void pins_and_workspace(void) {
  falchion_gemm g = product(16, 4096, 14336);
  g.choice = (falchion_choice){.split = FALCHION_SPLIT_SERIAL, .slices = 7, .raster = FALCHION_RASTER_ALONG_M};
  const falchion_plan plan = plan_of(g);
  assert(plan.choice.split == FALCHION_SPLIT_SERIAL && plan.choice.slices == 7 && plan.choice.band > 0);
  assert(plan.choice.raster == FALCHION_RASTER_ALONG_M && plan.workspace_bytes > 0 && plan.predicted_us > 0);
  g.choice = plan.choice, g.flags = FALCHION_NO_DEPENDENT_LAUNCH;
  const int allocations = mock.allocations, dependent_launches = mock.dependent_launches;
  launches = mock.launches;
  FAILS(falchion_gemm_run_with(handle, &g, at(5), plan.workspace_bytes - 1), FALCHION_INVALID_ARGUMENT, "`workspace`");
  FAILS(falchion_gemm_run_with(handle, &g, NULL, plan.workspace_bytes), FALCHION_INVALID_ARGUMENT, "`workspace`");
  OK(falchion_gemm_run_with(handle, &g, at(5), plan.workspace_bytes));
  assert(mock.launches == launches + 1 && !strcmp(mock.last_kernel, plan.choice.kernel));
  assert(mock.allocations == allocations && mock.dependent_launches == dependent_launches);
}

static void tuning(const char *another_gpus) {
  const falchion_gemm g = product(512, 512, 4096);
  char text[512];
  snprintf(text, sizeof text,
           "falchion tuning 1\ngpu Mock GPU\ngemm m=512 n=512 k=4096 a=bf16:row b=bf16:column d=bf16:row accum=f32"
           " -> kernel=%s split=parallel:11", plan_of(g).choice.kernel);
  assert(plan_of(g).choice.slices != 11);
  OK(falchion_handle_set_tuning(handle, text));
  FAILS(falchion_handle_load_tuning(handle, another_gpus), FALCHION_TUNING_ERROR, "this GPU is `Mock GPU`");
  FAILS(falchion_handle_load_tuning(handle, NULL), FALCHION_INVALID_ARGUMENT, "`path`");
  assert(plan_of(g).choice.slices == 11 && run(g) == 2);
}

static void own_epilogue(const char *spec) {
  const falchion_input inputs[] = {
      {.name = "gain", .vector = {.data = at(4), .dtype = FALCHION_F32, .axis = FALCHION_PER_ROW}},
      {.name = "shift", .vector = {.data = at(5), .dtype = FALCHION_BF16, .axis = FALCHION_PER_COLUMN}},
      {.name = "limit", .scalar = 6},
  };
  falchion_gemm g = product(64, 64, 64);
  g.custom = "every_function", g.inputs = inputs, g.input_count = 3;
  FAILS(falchion_gemm_run(handle, &g), FALCHION_UNSUPPORTED, "every_function");
  FAILS(falchion_handle_add_spec(handle, "gone.yaml"), FALCHION_SPEC_ERROR, "gone.yaml");
  OK(falchion_handle_add_spec(handle, spec));
  assert(run(g) == 1 && strstr(mock.last_kernel, "every_function"));
  g.input_count = 2, INVALID(g, "needs `limit`");
}

static void sparse(const char *spec) {
  falchion_gemm g = product(100, 32, 70);
  const size_t bytes = falchion_sparse_bytes(g.m, g.k);
  OK(falchion_handle_add_spec(handle, spec));
  launches = mock.launches;
  FAILS(falchion_compress(handle, &g.a, g.m, g.k, at(4), bytes - 1), FALCHION_INVALID_ARGUMENT, "`target`");
  FAILS(falchion_compress(handle, &g.a, g.m, g.k, NULL, bytes), FALCHION_INVALID_ARGUMENT, "`target`");
  FAILS(falchion_compress(handle, NULL, g.m, g.k, at(4), bytes), FALCHION_INVALID_ARGUMENT, "`dense`");
  mock.capture = 1;
  FAILS(falchion_compress(handle, &g.a, g.m, g.k, at(4), bytes), FALCHION_INVALID_ARGUMENT, "captured");
  mock.capture = 0, mock.word = 99ull << 32 | 68;
  FAILS(falchion_compress(handle, &g.a, g.m, g.k, at(4), bytes), FALCHION_INVALID_ARGUMENT,
        "row 99 has more than two non-zeros in columns 68 to 69");
  assert(mock.launches == launches + 1);
  mock.word = -1;
  OK(falchion_compress(handle, &g.a, g.m, g.k, at(4), bytes));
  assert(mock.launches == launches + 3);
  g.flags = FALCHION_SPARSE_A, g.a.data = at(4);
  assert(run(g) == 2 && strstr(mock.last_kernel, "spgemm"));
  g.a.data = (char *)at(4) + 8, INVALID(g, "`a`: its address");
}

static void grouped(const char *spec) {
  falchion_gemm products[] = {product(100, 64, 64), product(0, 64, 64), product(3, 5, 7), product(9, 64, 0)};
  const size_t counts[] = {60, 0, 40, 1};
  falchion_grouped_gemm g;
  falchion_plan plan = {.size = sizeof plan};
  OK(falchion_handle_add_spec(handle, spec));
  OK(falchion_grouped_gemm_init(&g, sizeof g));
  g.products = products, g.group_count = 4, launches = mock.launches;
  OK(falchion_grouped_gemm_plan(handle, &g, &plan));
  OK(falchion_grouped_gemm_run_with(handle, &g, at(5), plan.workspace_bytes));
  assert(mock.launches == launches + 2 && mock.uploads == 1 && strstr(mock.last_kernel, "grouped_gemm"));
  /* Each captured call gets a copy of its own. */
  mock.capture = 7;
  for (int i = 0; i < 2; ++i) OK(falchion_grouped_gemm_run(handle, &g));
  mock.capture = 0, mock_destroy_graph();
  assert(mock.uploads == 3);

  g.rows = counts, products[0].b.batch_stride = 64 * 64;
  FAILS(falchion_grouped_gemm_run(handle, &g), FALCHION_INVALID_ARGUMENT, "`grouping`");
  g.grouping = FALCHION_COUNTS;
  FAILS(falchion_grouped_gemm_run(handle, &g), FALCHION_INVALID_ARGUMENT, "101 rows");
  g.group_count = 3, launches = mock.launches;
  OK(falchion_grouped_gemm_run(handle, &g));
  g.grouping = FALCHION_DEVICE_ENDS, g.rows = at(4);
  OK(falchion_grouped_gemm_run(handle, &g));
  assert(mock.launches == launches + 2 && mock.uploads == 3);
  g.rows = NULL;
  FAILS(falchion_grouped_gemm_run(handle, &g), FALCHION_INVALID_ARGUMENT, "`rows`");
  g.group_count = -1;
  FAILS(falchion_grouped_gemm_run(handle, &g), FALCHION_INVALID_ARGUMENT, "`group_count`");
}

static void a_graph_outlives_its_handle(void) {
  mock.capture = 1;
  OK(falchion_handle_create(0, NULL, &handle));
  assert(run(product(1, 4096, 14336)) > 0 && run(product(63, 65, 67)) > 0 && mock.graph_shares == 1);
  mock.capture = 0;
  falchion_handle_destroy(handle);
  assert(mock.allocations > 0);
  mock_destroy_graph();
  assert(mock_settles_at(0));
}

/* Waiting for the stream would end the capture. */
static void a_handle_goes_during_a_capture(void) {
  OK(falchion_handle_create(0, NULL, &handle));
  mock.capture = 2;
  falchion_handle_destroy(handle);
  mock.capture = 0;
  assert(mock.allocations == 0);
}

static void other_machines(void) {
  const falchion_gemm g = product(64, 64, 64);
  FAILS(falchion_handle_create(1, NULL, &handle), FALCHION_NO_GPU, "GPU 1");
  FAILS(falchion_handle_create(0, &mock, &handle), FALCHION_INVALID_ARGUMENT, "`stream`");
  mock.driver_version = 11080;
  FAILS(falchion_handle_create(0, NULL, &handle), FALCHION_NO_GPU, "CUDA 11.8");
  assert(!handle);
  mock.driver_version = 99000, mock.compute_capability = 75;
  OK(falchion_handle_create(0, NULL, &handle));
  FAILS(falchion_gemm_run(handle, &g), FALCHION_UNSUPPORTED, "the GPU is sm_75");
  falchion_handle_destroy(handle);
}

int main(int count, char **arguments) {
  assert(count == 5 && falchion_version()[0] && falchion_kernel_name(0) && !falchion_kernel_name(-1));
  mock_context = &callers_context;
  OK(falchion_handle_create(0, NULL, &handle));
  bad_arguments();
  a_newer_header();
  edges();
  repeats();
  pins_and_workspace();
  tuning(arguments[2]);
  own_epilogue(arguments[1]);
  sparse(arguments[3]);
  grouped(arguments[4]);
  falchion_handle_destroy(handle);
  falchion_handle_destroy(NULL);
  assert(mock.allocations == 0 && mock.events == 0);
  a_graph_outlives_its_handle();
  a_handle_goes_during_a_capture();
  other_machines();
  return 0;
}
