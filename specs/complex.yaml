# cf32 and cf64 products and their BLAS-3 kinds on Hopper's f64 tensor cores. Conjugation is chosen at run time.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    types: {a: [cf32, cf64]}
    layouts: {a: [row, column], b: [row, column], d: row}
  alike: &alike {<<: *any, layouts: {a: row, b: row, d: row}}
  # A rank update's tile is square.
  update: &update {<<: *any, operation: [rank_k, rank_2k], layouts: [{a: row, b: column, d: row}, {a: column, b: row, d: row}]}
  product: &product {<<: *any, operation: [trmm, symm], layouts: {a: row, b: row, d: row}}

kernels:
  # Two blocks a multiprocessor, so that one's stores hide behind the other's MMAs.
  - {<<: *any, tile: 64x64x8, warps: 2x2, stages: 4}
  # Small, thin and batched products.
  - {<<: *any, tile: 32x32x16, warps: 2x2, stages: 3}
  - {<<: *any, tile: 16x64x16, warps: 1x4, stages: 2}
  - {<<: *alike, tile: 16x16x16, warps: 1x1, stages: 2}

  - {<<: *update, tile: 64x64x8, warps: 2x2, stages: 4}
  - {<<: *product, tile: 64x64x8, warps: 2x2, stages: 4}
