# f16 products on Hopper, summed in f16.
anchors:
  hgemm: &hgemm
    operation: gemm
    arch: sm_90a
    types: {a: f16, b: f16, d: f16, accum: f16}
    layouts: {a: [row, column], b: [row, column], d: row}

kernels:
  - {<<: *hgemm, tile: 128x256x64, cluster: 2x1}
  - {<<: *hgemm, tile: 64x64x64}
