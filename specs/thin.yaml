# Thin, tiny and batched products on Hopper. Memory or start-up limits them, so their tiles are small enough to waste
# little, and a multiprocessor holds many blocks. f32 is multiplied as f64.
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
  # All three matrices in one layout, whichever that is.
  alike: &alike {<<: *any, layouts: {a: row, b: row, d: row}}
  # A row-major tall product, and a column-major one with its operands swapped.
  tall: &tall {<<: *any, layouts: {a: row, b: [row, column], d: row}}
  wide: &wide {<<: *any, layouts: {a: [row, column], b: row, d: row}}
  # A tall matrix's transpose by itself, row-major or column-major; and a matrix by a vector.
  outer: &outer {<<: *any, layouts: {a: column, b: row, d: row}}
  inner: &inner {<<: *any, layouts: {a: row, b: column, d: row}}
  gram: &gram {<<: *any, layouts: [{a: column, b: row, d: row}, {a: row, b: column, d: row}]}
  vector: &vector {<<: *any, layouts: {a: [row, column], b: column, d: row}}

kernels:
  # Batches of small products: a few warps for each.
  - {<<: [*halves, *any], tile: [16x16x16, 32x32x32], warps: 1x1, stages: 2}
  - {<<: [*halves, *tall], tile: 16x8x16, warps: 1x1, stages: 3}
  - {<<: [*floats, *any], tile: [16x8x8, 16x16x16], warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: 32x32x32, warps: 2x1, stages: 2}
  - {<<: [*floats, *alike], tile: 16x16x16, warps: 1x1, stages: 4}
  - {<<: [*floats, *alike], tile: 48x48x16, warps: 3x1, stages: 4}

  # A long side and a short k. The small operand stays in the stages.
  - {<<: [*halves, *tall], tile: 64x16x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *alike], tile: 128x8x16, warps: 1x1, stages: 3}
  - {<<: [*halves, *tall], tile: 128x32x32, warps: 4x1, stages: 3}
  - {<<: [*halves, *wide], tile: 16x64x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *wide], tile: 16x128x16, warps: 1x2, stages: 3}
  - {<<: [*single, *tall], tile: 64x8x8, warps: 1x1, stages: 2}
  - {<<: [*single, *tall], tile: 64x16x16, warps: 2x1, stages: 3}
  - {<<: [*single, *alike], tile: 32x32x16, warps: 1x1, stages: 3}
  - {<<: [*single, *alike], tile: 64x32x32, warps: 4x1, stages: 3}
  - {<<: [*double, *tall], tile: [128x8x8, 128x16x16], warps: 4x1, stages: 3}
  - {<<: [*single, *wide], tile: 16x64x16, warps: 1x2, stages: 2}
  - {<<: [*double, *wide], tile: 16x64x8, warps: 1x4, stages: 2}
  - {<<: [*floats, *any], tile: 64x64x16, warps: 2x2, stages: 5}

  # A large D and a k of a few.
  - {<<: [*halves, *wide], family: wgmma, tile: 64x128x32, schedule: pingpong, stages: 4}

  # A small D and a long k, which warps and then blocks share.
  - {<<: [*halves, *outer], tile: 16x8x512, warps: 1x1x4, stages: 4}
  - {<<: [*halves, *gram], tile: 16x16x256, warps: 1x1x4, stages: 4}
  - {<<: [*halves, *gram], tile: 32x32x256, warps: 1x1x8, stages: 3}
  - {<<: [*floats, *outer], tile: 16x8x128, warps: 1x1x4, stages: 4}
  - {<<: [*single, *inner], tile: 16x8x256, warps: 1x1x4, stages: 4}
  - {<<: [*double, *inner], tile: 16x8x128, warps: 1x1x4, stages: 4}
  - {<<: [*floats, *gram], tile: 64x64x32, warps: 2x2x2, stages: 4}
  - {<<: [*single, *vector], tile: 64x8x64, warps: 4x1, stages: 4}
  - {<<: [*double, *vector], tile: 64x8x32, warps: 4x1, stages: 4}

  # Sides of some hundreds, in tiles that reach every multiprocessor.
  - {<<: [*floats, *alike], tile: [16x8x128, 16x16x64], warps: 1x1x4, stages: 3}
  - {<<: [*floats, *any], tile: 32x16x64, warps: 1x1x4, stages: 4}
  - {<<: [*floats, *any], tile: 32x32x64, warps: 2x1x4, stages: 4}
  - {<<: [*single, *tall], tile: 32x64x64, warps: 1x2x4, stages: 4}
  - {<<: [*double, *tall], tile: 32x64x32, warps: 1x2x4, stages: 4}
