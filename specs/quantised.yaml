# f16 or bf16 activations by quantised weights. The weights are the kernel's A, so the tokens are its columns.
anchors:
  linear: &linear
    operation: gemm
    arch: sm_90a
    types: {a: [f16, bf16]}
    layouts: {a: row, b: column, d: column}
    weights: [u4, u4_g32, u4_wide, u8, u8_wide, e4m3, mxfp4, nvfp4, q4_k, q5_k, q6_k]

kernels:
  - {<<: *linear, tile: 128x16x128, stages: 4}
  - {<<: *linear, tile: 128x128x128, cluster: 2x1}
  - {<<: *linear, operation: grouped_gemm, tile: 128x32x128}
  - {<<: *linear, arch: sm_80, tile: 64x16x128, warps: 4x1, stages: 4}
  - {<<: *linear, arch: sm_80, tile: 128x64x128, warps: 4x1, stages: 3}
