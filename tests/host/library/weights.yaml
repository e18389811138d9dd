kernels:
  - operation: [gemm, grouped_gemm]
    arch: sm_90a
    types: {a: bf16}
    layouts: {a: row, b: column, d: column}
    weights: u4
    tile: 64x32x128
