# f16 products by the wmma instructions, on Hopper.
kernels:
  - operation: gemm
    arch: sm_90a
    family: wmma
    types: {a: f16}
    layouts: {a: [row, column], b: [row, column], d: row}
    tile: 128x128x32
    warps: 2x2
    stages: 4
