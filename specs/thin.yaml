# Thin, tiny and batched products on Hopper. Memory or start-up limits them, so their tiles are small enough to waste
# little, and a multiprocessor holds many blocks. f32 is multiplied as f64. `extra` has more such tiles.
anchors:
  any: &any
    operation: gemm
    arch: sm_90a
    family: mma
    layouts: {a: [row, column], b: [row, column], d: row}
  halves: &halves {types: {a: [f16, bf16]}}
  floats: &floats {types: {a: [f32, f64]}}
  single: &single {types: {a: f32}}
  double: &double {types: {a: f64}}
  tall: &tall {<<: *any, layouts: {a: row, b: [row, column], d: row}}
  # A tall matrix's transpose by itself, row-major or column-major; and a matrix by a vector.
  outer: &outer {<<: *any, layouts: {a: column, b: row, d: row}}
  inner: &inner {<<: *any, layouts: {a: row, b: column, d: row}}
  vector: &vector {<<: *any, layouts: {a: [row, column], b: column, d: row}}

kernels:
  # Batches of small products: a few warps for each.
  - {<<: [*halves, *any], tile: 32x32x32, warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: 16x16x16, warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: 32x32x32, warps: 2x1, stages: 2}

  # A long side and a short k. The small operand stays in the stages.
  - {<<: [*halves, *tall], tile: 64x16x16, warps: 1x1, stages: 2}
  - {<<: [*single, *tall], tile: 64x8x8, warps: 1x1, stages: 2}
  - {<<: [*double, *tall], tile: 128x8x8, warps: 4x1, stages: 3}

  # A small D and a long k, which warps and then blocks share.
  - {<<: [*halves, *outer], tile: 16x16x256, warps: 1x1x4, stages: 4}
  - {<<: [*halves, *inner], tile: 16x16x256, warps: 1x1x4, stages: 4}
  - {<<: [*floats, *outer], tile: 16x8x128, warps: 1x1x4, stages: 4}
  - {<<: [*single, *inner], tile: 16x8x256, warps: 1x1x4, stages: 4}
  - {<<: [*double, *inner], tile: 16x8x128, warps: 1x1x4, stages: 4}
  - {<<: [*single, *vector], tile: 64x8x64, warps: 4x1, stages: 4}
  - {<<: [*double, *vector], tile: 64x8x32, warps: 4x1, stages: 4}
