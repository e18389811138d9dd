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
  along_k: &along_k
    <<: *any
    operation: grouped_k_gemm
    layouts: {a: column, b: row, d: row}

kernels:
  # Many rows in a group, which two blocks share.
  - {<<: *any, tile: 128x256x64, cluster: 2x1}
  - {<<: *fp8, tile: 128x192x128, cluster: 2x1}

  # Short sums, behind which another tile's stores hide.
  - {<<: *any, tile: 128x128x64, cluster: 2x1, schedule: pingpong}

  # Up to about 200 rows, which wait for their weights: a tall tile keeps more of those in flight. It also
  # has the fewest rows to gather.
  - {<<: *linear, tile: 256x128x64}

  # Some tens of rows.
  - {<<: *linear, tile: 128x64x128}

  # A few rows: the weights stream through deep stages.
  - {<<: *any, tile: 64x32x256}
  - {<<: *linear, tile: 64x16x256}
  - {<<: *fp8, tile: 64x32x512}

  # Groups that divide k, as the gradients of experts' weights do.
  - {<<: *along_k, tile: 128x256x64, cluster: 2x1}
  - {<<: *along_k, types: {a: [bf16, f16], d: f32}, tile: 128x128x64, cluster: 2x1, schedule: pingpong}
  - {<<: *along_k, tile: 128x128x64, cluster: 2x1, schedule: pingpong}
