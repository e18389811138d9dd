/* A stand-in for the NVIDIA driver. It checks and counts calls, and computes nothing. */

struct mock {
  /* What it claims to be. */
  int driver_version, compute_capability;
  unsigned long long memory_bytes;
  /* Whether no work is getting done. */
  int is_stalled;
  /* Whether every stream is being captured, and the capture's number. */
  int capture;
  /* What any copy from the device reads. */
  unsigned long long word;
  /* What has happened, and what is alive. */
  _Atomic int launches, dependent_launches, maps, uploads, allocations, events, libraries, graph_shares;
  _Atomic unsigned long long allocated_bytes;
  void *last_stream;
  char last_kernel[256];
  unsigned last_blocks;
  /* Whether a call may wait for its stream though it reads nothing back. */
  int may_wait;
};

extern struct mock mock;
/* The thread's current context. */
extern _Thread_local void *mock_context;

/* Destroys the last graph that was captured. */
void mock_destroy_graph(void);
/* Whether this many allocations are left, once another thread has done its freeing. */
int mock_settles_at(int allocations);
