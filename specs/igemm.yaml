# 8-bit integer products on Hopper, exact in s32. The tensor cores read them only with k contiguous,
# so these kernels serve the other layouts by transposing first.
anchors:
  igemm: &igemm
    operation: gemm
    arch: sm_90a
    types: {a: [s8, u8], b: [s8, u8], d: s32, accum: s32}
    layouts: {a: row, b: column, d: row}
  signed: &signed
    <<: *igemm
    types: {a: s8, b: s8, d: s32, accum: s32}

kernels:
  - {<<: *igemm, tile: 128x128x128, cluster: 1x2, schedule: pingpong}
  - {<<: *igemm, tile: 64x64x128, cluster: 1x1x2}
  - {<<: *signed, tile: 128x256x128, cluster: 2x1}
  - {<<: *signed, tile: 64x112x128}
