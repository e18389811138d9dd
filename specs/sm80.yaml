# Ampere and Ada, and newer GPUs through PTX. Every kernel fits Ada's 99 KiB of shared memory.
anchors:
  any: &any
    operation: gemm
    arch: sm_80
    layouts: {a: [row, column], b: [row, column], d: row}
  # The layouts of a linear layer. They are also the only ones in which 8-bit operands are read.
  k_major: &k_major
    operation: gemm
    arch: sm_80
    layouts: {a: row, b: column, d: row}
  # Elements of 4 bytes or more can be read across their layout too.
  row_a: &row_a {<<: *any, layouts: {a: row, b: [row, column], d: row}}
  ada: &ada {<<: *k_major, arch: sm_89}
  fprop: &fprop {operation: conv2d, conv_kind: fprop, arch: sm_80, layouts: {a: row, b: column, d: row}}
  dgrad: &dgrad {operation: conv2d, conv_kind: dgrad, arch: sm_80, layouts: {a: row, b: row, d: row}}
  wgrad: &wgrad {operation: conv2d, conv_kind: wgrad, arch: sm_80, layouts: {a: column, b: row, d: row}}
  # These repack what they cannot read as it lies, so one layout serves.
  blas3: &blas3 {<<: *k_major, operation: [rank_k, rank_2k, trmm, symm]}
  packed: &packed
    <<: *k_major
    types: {a: [f16, bf16]}
    layouts: {a: row, b: column, d: column}
    weights: [u4, u4_g32, u4_wide, u8, u8_wide, e4m3, mxfp4, nvfp4, q4_k, q5_k, q6_k]

kernels:
  - {<<: *any, types: {a: [f16, bf16]}, tile: 128x128x32, warps: 2x2, stages: 4}
  - {<<: *k_major, types: {a: [f16, bf16]}, tile: 128x256x32, warps: 2x4, stages: 4}
  - {<<: *k_major, types: {a: [f16, bf16]}, tile: 64x64x64, warps: 2x2, stages: 3}
  - {<<: *k_major, types: {a: [f16, bf16]}, tile: 16x64x128, warps: 1x4, stages: 4}
  - {<<: *any, types: {a: f16, accum: f16}, tile: 128x128x32, warps: 2x2, stages: 4}
  - {<<: *any, types: {a: tf32}, tile: 128x128x16, warps: 2x2, stages: 4}
  - {<<: *k_major, types: {a: [s8, u8], b: [s8, u8]}, tile: 128x128x64, warps: 2x2, stages: 4}
  - {<<: *k_major, types: {a: s8}, tile: 32x64x128, warps: 1x4, stages: 4}
  - {<<: *any, types: {a: f32}, tile: 128x128x8, warps: 2x2, stages: 4}
  - {<<: *any, types: {a: f64}, tile: 64x64x16, warps: 2x2, stages: 3}
  - {<<: *row_a, types: {a: [cf32, cf64]}, tile: 64x32x8, warps: 2x2, stages: 4}

  # fp8 is for Ada and later.
  - {<<: *ada, types: {a: [e4m3, e5m2], b: [e4m3, e5m2], d: [bf16, f16, f32]}, tile: 128x64x64, warps: 2x2, stages: 4}
  - {<<: *ada, types: {a: e4m3, d: [bf16, f16]}, tile: 16x64x128, warps: 1x4, stages: 4}
  - {<<: *ada, types: {a: e4m3, d: [bf16, f16]}, tile: 128x128x64, warps: 2x2, stages: 4, accumulation: fast}

  - {<<: *blas3, types: {a: [tf32, f32]}, tile: 64x64x16, warps: 2x2, stages: 3}
  - {<<: *blas3, types: {a: f64}, tile: 64x64x16, warps: 2x2, stages: 4}
  - {<<: *blas3, types: {a: [cf32, cf64]}, tile: 32x32x16, warps: 2x2, stages: 3}
  - {<<: *any, operation: array_gemm, types: {a: [f16, bf16]}, tile: 32x32x32, warps: 1x1, stages: 2}
  - {<<: *row_a, operation: array_gemm, types: {a: f32}, tile: 32x32x16, warps: 1x2, stages: 2}
  - {<<: *row_a, operation: array_gemm, types: {a: [f64, cf32, cf64]}, tile: 32x32x16, warps: 2x2, stages: 3}

  # Quantised weights, as `quantised` has them.
  - {<<: *packed, tile: 128x16x128, warps: 8x1, stages: 4}

  # Convolutions: any geometry, then depthwise layers, then few channels in a group.
  - {<<: *fprop, operation: [conv2d, conv3d], types: {a: [f16, bf16]}, tile: 128x64x32, warps: 4x1, stages: 3}
  - {<<: *dgrad, operation: [conv2d, conv3d], types: {a: [f16, bf16]}, tile: 128x64x32, warps: 4x1, stages: 4}
  - {<<: *wgrad, operation: [conv2d, conv3d], types: {a: [f16, bf16]}, tile: 64x128x32, warps: 2x2, stages: 3}
  - {<<: *fprop, operation: [conv2d, conv3d], types: {a: [tf32, f32]}, tile: 64x32x16, warps: 2x2, stages: 4}
  - {<<: *dgrad, operation: [conv2d, conv3d], types: {a: [tf32, f32]}, tile: 64x32x16, warps: 2x2, stages: 4}
  - {<<: *wgrad, operation: [conv2d, conv3d], types: {a: [tf32, f32]}, tile: 64x32x16, warps: 2x2, stages: 4}
  - {<<: *fprop, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x2x7, stages: 1}
  - {<<: *dgrad, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x2x7, stages: 1}
  - {<<: *wgrad, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x2x7, stages: 1}
  - {<<: *fprop, family: halo, types: {a: [f16, bf16]}, tile: 256x32x8, warps: 8x1, stages: 2}
  - {<<: *dgrad, family: halo, types: {a: [f16, bf16]}, tile: 256x32x8, warps: 8x1, stages: 2}
  - {<<: *wgrad, family: halo, types: {a: [f16, bf16]}, tile: 32x160x8, warps: 4x2, stages: 2}
