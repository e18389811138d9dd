# Batches whose matrices' addresses are in arrays on the device, on Hopper. f32 is multiplied as f64.
anchors:
  any: &any
    operation: array_gemm
    arch: sm_90a
    family: mma
    layouts: {a: [row, column], b: [row, column], d: row}
  # All three matrices in one layout, whichever that is.
  alike: &alike {<<: *any, layouts: {a: row, b: row, d: row}}
  halves: &halves {types: {a: [f16, bf16]}}
  floats: &floats {types: {a: [f32, f64]}}

kernels:
  - {<<: [*halves, *alike], tile: 16x8x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *alike], tile: 16x16x16, warps: 1x1, stages: 2}
  - {<<: [*halves, *any], tile: 32x32x32, warps: 1x1, stages: 2}
  - {<<: [*halves, *alike], tile: 64x64x32, warps: 2x2, stages: 3}
  - {<<: [*halves, *any], tile: 128x128x32, warps: 2x2, stages: 5}
  - {<<: [*floats, *alike], tile: 16x8x8, warps: 1x1, stages: 2}
  - {<<: [*floats, *any], tile: 16x16x16, warps: 1x1, stages: 2}
  - {<<: [*floats, *alike], tile: 32x32x32, warps: 2x1, stages: 2}
  - {<<: [*floats, *any], tile: 64x64x16, warps: 2x2, stages: 5}
  - {<<: [*floats, *alike], tile: 64x128x16, warps: 2x2, stages: 4}
  - {<<: *any, types: {a: [cf32, cf64]}, tile: 32x32x16, warps: 2x2, stages: 3}
