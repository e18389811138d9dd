kernels:
  - {operation: [gemm, rank_2k, symm, array_gemm], arch: sm_90a, types: {a: cf32}, layouts: {a: row, b: column}, tile: 32x32x8, stages: 2}
