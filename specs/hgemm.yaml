# f16 products summed in f16, on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: f16, b: f16, d: f16, accum: f16}
    layouts: {a: row, b: column, d: row}
    tile: 128x128x64
