# Grouped products on Hopper. These kernels compute the transposed result: their A is a group's weights, and
# their columns are its rows. A tile's width is the most that it takes, since each narrows to its group.
anchors:
  any: &any
    operation: grouped_gemm
    arch: sm_90a
    types:
      - {a: bf16, b: bf16, d: bf16, accum: f32}
      - {a: f16, b: f16, d: f16, accum: f32}
    layouts: {a: [row, column], b: column, d: column}
  # Weights stored [n, k].
  linear: &linear
    <<: *any
    layouts: {a: row, b: column, d: column}
  fp8: &fp8
    <<: *linear
    types: {a: e4m3, b: e4m3, d: [bf16, f16], accum: f32}

kernels:
  # Many rows in a group, which two blocks share.
  - {<<: *any, tile: 128x256x64, cluster: 2x1}
  - {<<: *fp8, tile: 128x192x128, cluster: 2x1}

  # Up to about 200 rows, which wait for their weights: a tall tile keeps more of those in flight.
  - {<<: *linear, tile: 256x128x64}

  # Some tens of rows.
  - {<<: *linear, tile: 128x64x128}

  # A few rows: the weights stream through deep stages.
  - {<<: *any, tile: 64x32x256}
  - {<<: *linear, tile: 64x16x256}
  - {<<: *fp8, tile: 64x32x512}
  - {<<: *linear, types: {a: bf16}, tile: [128x256x64, 128x192x64]}
  - {<<: *linear, types: {a: bf16}, tile: 128x128x64, cluster: [1x1, 2x1], schedule: pingpong}
  - {<<: *linear, types: {a: bf16}, tile: 64x16x128, stages: 5}
  - {operation: grouped_k_gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: column, b: row}, tile: [128x256x64, 128x128x64], cluster: 2x1}
  - {operation: grouped_k_gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: column, b: row}, tile: [128x128x64, 128x192x64], cluster: 2x1, schedule: pingpong}
  - {operation: grouped_k_gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: column, b: row}, tile: 64x128x64}
