# 8-bit float products on Hopper. The tensor cores read them only with k contiguous, so these kernels
# serve the other layouts by transposing first.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    types: {a: [e4m3, e5m2], b: [e4m3, e5m2], d: [bf16, f16, f32], accum: f32}
    layouts: {a: row, b: column, d: row}
  inference: &inference
    <<: *any
    types: {a: e4m3, b: e4m3, d: [bf16, f16], accum: f32}

kernels:
  - {<<: *any, tile: 128x192x128, cluster: 2x1}
  - {<<: *any, tile: 64x64x128, cluster: 1x1x2}
  - {<<: *inference, tile: [256x128x128, 192x128x128, 128x128x128], cluster: 1x2}
  - {<<: *inference, tile: [64x112x128, 64x48x256]}
  - {<<: *inference, layouts: {a: row, b: column, d: column}, tile: 64x16x256, cluster: 1x1x2, stages: 5}
  - {<<: *any, types: {a: e4m3, d: [e4m3, e5m2]}, tile: 128x128x128, cluster: 1x2}

  # Fast accumulation needs no second set of registers, so its tiles can be wider.
  - <<: *any
    types: {a: [e4m3, e5m2], b: [e4m3, e5m2], d: [bf16, f16], accum: f32}
    tile: 128x256x128
    cluster: 2x1
    accumulation: fast
  - {<<: *inference, tile: 64x64x128, cluster: 1x1x2, accumulation: fast}
