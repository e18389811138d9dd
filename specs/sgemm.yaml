# True f32 products on Hopper's CUDA cores.
anchors:
  sgemm: &sgemm
    operation: gemm
    arch: sm_90a
    family: simt
    types: {a: f32}
    layouts: {a: [row, column], b: [row, column], d: row}

kernels:
  # 8 x 16 sums a thread: the fewest loads for each FFMA.
  - {<<: *sgemm, tile: 128x256x8, warps: 2x4, stages: 4}
  # The same warps, with two of them along k, where the larger tile would leave multiprocessors idle.
  - {<<: *sgemm, tile: 128x128x16, warps: 2x2x2, stages: 4}
  - {<<: *sgemm, tile: 64x128x32, warps: 1x2x4, stages: 4}
  # Small and skinny problems.
  - {<<: *sgemm, tile: 32x64x16, warps: 1x4, stages: 4}
