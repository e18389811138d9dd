/* See driver.h. It has only functions of CUDA 12.0, so a call to a newer one fails the test. */
#include "driver.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_READY = 600, CAPTURE_GLOBAL = 0, CAPTURE_RELAXED = 2 };

struct mock mock = {.driver_version = 99000, .compute_capability = 90, .memory_bytes = 80ull << 30};
_Thread_local void *mock_context;
static char primary, foreign;
static _Thread_local int capture_mode = CAPTURE_GLOBAL;

/* Allocating or loading in the default mode would end a capture. */
static void check_outside_capture(void) {
  assert(mock_context == &primary);
  assert(!mock.capture || capture_mode == CAPTURE_RELAXED);
}

int cuInit(unsigned flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = mock.driver_version, SUCCESS; }
int cuGetErrorString(int error, const char **text) { return *text = "the mock refuses", SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0, ordinal ? INVALID_DEVICE : SUCCESS; }
int cuDeviceGetName(char *name, int length, int device) { return snprintf(name, length, "Mock GPU"), SUCCESS; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 80ull << 30, SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
    case 13: return *value = 1980000, SUCCESS;                      /* clock */
    case 16: return *value = 132, SUCCESS;                          /* multiprocessors */
    case 36: return *value = 2619000, SUCCESS;                      /* memory clock */
    case 37: return *value = 5120, SUCCESS;                         /* bus width */
    case 38: return *value = 50 << 20, SUCCESS;                     /* L2 */
    case 39: return *value = 2048, SUCCESS;                         /* threads of a multiprocessor */
    case 75: return *value = mock.compute_capability / 10, SUCCESS; /* major */
    case 76: return *value = mock.compute_capability % 10, SUCCESS; /* minor */
    case 81: return *value = 228 << 10, SUCCESS;                    /* shared memory of a multiprocessor */
    case 82: return *value = 65536, SUCCESS;                        /* its registers */
    case 97: return *value = 227 << 10, SUCCESS;                    /* shared memory of a block */
    case 106: return *value = 32, SUCCESS;                          /* blocks of a multiprocessor */
    default: return *value = 0, SUCCESS;
  }
}

static _Thread_local void *pushed;
/* Only a destructor pushes a context. */
static _Thread_local int is_cleaning_up;
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &primary, SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int device) { return SUCCESS; }
int cuCtxGetCurrent(void **context) { return *context = mock_context, SUCCESS; }
int cuCtxSetCurrent(void *context) { return mock_context = context, SUCCESS; }

int cuCtxPushCurrent_v2(void *context) {
  assert(!is_cleaning_up);
  return is_cleaning_up = 1, pushed = mock_context, mock_context = context, SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
  return is_cleaning_up = 0, *context = mock_context, mock_context = pushed, SUCCESS;
}

static char own_stream;
int cuStreamGetCtx(void *stream, void **context) { return *context = stream == &mock ? &foreign : mock_context, SUCCESS; }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = &own_stream, SUCCESS; }
int cuStreamDestroy_v2(void *stream) { return SUCCESS; }
int cuMemsetD8Async(uint64_t address, unsigned char value, size_t count, void *stream) { return SUCCESS; }

/* A graph must not be left to read the host's memory. */
int cuMemcpyHtoDAsync_v2(uint64_t target, const void *source, size_t bytes, void *stream) {
  assert(target && target % 128 == 0 && source && bytes > 0 && (!mock.capture || stream == &own_stream));
  return ++mock.uploads, SUCCESS;
}

/* The caller's stream is waited for only to read an answer, or to free what its launches use. */
static int is_reading;
static _Thread_local int is_busy;
int cuMemcpyDtoHAsync_v2(void *target, uint64_t source, size_t bytes, void *stream) {
  assert(bytes == sizeof mock.word);
  return memcpy(target, &mock.word, bytes), is_reading = 1, SUCCESS;
}

int cuStreamSynchronize(void *stream) {
  if (stream == &own_stream) return SUCCESS;
  assert(!mock.capture && (is_reading || is_cleaning_up || mock.may_wait));
  is_reading = is_busy = 0;
  return SUCCESS;
}

/* The top of an address numbers its allocation, and the rest of it is zero. */
static size_t sizes[1 << 16];
static _Atomic unsigned next_allocation;

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  check_outside_capture();
  if (mock.allocated_bytes + bytes > mock.memory_bytes) return OUT_OF_MEMORY;
  const uint64_t number = ++next_allocation;
  *address = number << 41, sizes[number] = bytes, mock.allocated_bytes += bytes;
  return ++mock.allocations, SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
  check_outside_capture();
  assert(!is_busy);
  return mock.allocated_bytes -= sizes[address >> 41], --mock.allocations, SUCCESS;
}

int cuEventCreate(void **event, unsigned flags) { return *event = &mock, ++mock.events, SUCCESS; }
int cuEventDestroy_v2(void *event) { return --mock.events, SUCCESS; }
int cuEventRecord(void *event, void *stream) { return SUCCESS; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return SUCCESS; }
int cuEventQuery(void *event) { return mock.is_stalled ? NOT_READY : SUCCESS; }
int cuEventSynchronize(void *event) { return assert(is_cleaning_up), is_busy = 0, SUCCESS; }

int cuLibraryLoadData(void **library, const char *image, void *a, void *b, unsigned c, void *d, void *e, unsigned f) {
  check_outside_capture();
  assert(!strncmp(image, "\177ELF", 4) || strstr(image, ".target sm_"));
  *library = calloc(1, sizeof mock.last_kernel);
  return ++mock.libraries, SUCCESS;
}

int cuLibraryGetKernel(void **kernel, void *library, const char *name) {
  snprintf(library, sizeof mock.last_kernel, "%s", name);
  return *kernel = library, SUCCESS;
}

int cuKernelGetFunction(void **function, void *kernel) { return check_outside_capture(), *function = kernel, SUCCESS; }
int cuFuncSetAttribute(void *function, int attribute, int value) { return SUCCESS; }

/* The rules are those of the function's documentation. */
int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, void *address, const uint64_t *extents,
                           const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave,
                           int swizzle, int promotion, int fill) {
  const unsigned line_bytes = box[0] * (type == 0 ? 1 : type == 1 ? 2 : 4);
  assert((uintptr_t)map % 64 == 0 && address && (uintptr_t)address % 16 == 0);
  assert(line_bytes % 16 == 0 && (!swizzle || line_bytes <= 16u << swizzle));
  for (unsigned i = 0; i < rank; ++i) {
    assert(extents[i] > 0 && extents[i] <= 1ull << 32 && box[i] > 0 && box[i] <= 256);
    assert(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40));
  }
  return ++mock.maps, SUCCESS;
}

int cuTensorMapEncodeIm2col(void *map, int type, unsigned rank, void *address) {
  assert((uintptr_t)map % 64 == 0 && address && (uintptr_t)address % 16 == 0 && rank >= 3 && rank <= 5);
  return ++mock.maps, SUCCESS;
}

struct attribute {
  int id, padding;
  unsigned value[16];
};

struct launch {
  unsigned grid[3], block[3], smem_bytes;
  void *stream;
  const struct attribute *attributes;
  unsigned attribute_count;
};

int cuOccupancyMaxActiveClusters(int *count, void *function, const struct launch *launch) {
  return *count = 7 * (16 / launch->attributes[0].value[0]), SUCCESS;
}

int cuLaunchKernelEx(const struct launch *launch, const char *function, void **parameters, void **extra) {
  assert(mock_context == &primary && launch->grid[0] > 0 && launch->block[0] <= 1024);
  for (const struct attribute *a = launch->attributes; a < launch->attributes + launch->attribute_count; ++a) {
    assert(a->id != 4 || launch->grid[0] % a->value[0] == 0); /* whole clusters */
    mock.dependent_launches += a->id == 6;
  }
  strcpy(mock.last_kernel, function);
  mock.last_stream = launch->stream, mock.last_blocks = launch->grid[0];
  is_busy |= !mock.capture;
  return ++mock.launches, SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  const int old = capture_mode;
  return capture_mode = *mode, *mode = old, SUCCESS;
}

int cuStreamIsCapturing(void *stream, int *status) { return *status = mock.capture != 0, SUCCESS; }

static int get_capture_info(void *stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count) {
  return *status = mock.capture != 0, *id = mock.capture, *graph = &mock, SUCCESS;
}

int cuGetProcAddress_v2(const char *name, int (**function)(void *, int *, uint64_t *, void **, void *, size_t *),
                        int version, uint64_t flags, int *outcome) {
  assert(!strcmp(name, "cuStreamGetCaptureInfo") && version >= 11030 && version < 12030);
  return *function = get_capture_info, SUCCESS;
}

static void *shares[16];
static void (*release)(void *);

int cuUserObjectCreate(void **object, void *pointer, void (*destroy)(void *), unsigned count, unsigned flags) {
  return *object = pointer, release = destroy, SUCCESS;
}

int cuGraphRetainUserObject(void *graph, void *object, unsigned count, unsigned flags) {
  return shares[mock.graph_shares++] = object, SUCCESS;
}

void mock_destroy_graph(void) { release(shares[--mock.graph_shares]); }

int mock_settles_at(int allocations) {
  for (int i = 0; i < 60000 && mock.allocations != allocations; ++i) thrd_sleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  return mock.allocations == allocations;
}
