# s8 products on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: s8, b: s8, d: s32, accum: s32}
    layouts: {a: row, b: column, d: row}
    tile: 128x128x128
