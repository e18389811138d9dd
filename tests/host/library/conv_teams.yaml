anchors:
  fprop: &fprop {operation: conv2d, conv_kind: fprop, arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column, d: row}}
  dgrad: &dgrad {<<: *fprop, conv_kind: dgrad, layouts: {a: row, b: row, d: row}}
  wgrad: &wgrad {<<: *fprop, conv_kind: wgrad, layouts: {a: column, b: row, d: row}}
kernels:
  - {<<: *fprop, family: direct, tile: [2x4x3, 2x1x2]}
  - {<<: *dgrad, family: direct, tile: 2x1x2}
  - {<<: *wgrad, family: direct, tile: 2x1x2}
  - {<<: *fprop, family: halo, tile: 128x16x8}
  - {<<: *dgrad, family: halo, tile: 128x16x16}
  - {<<: *wgrad, family: halo, tile: 32x160x8}
