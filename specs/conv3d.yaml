# 3-D convolutions and their gradients on Hopper.
anchors:
  fprop: &fprop {operation: conv3d, conv_kind: fprop, arch: sm_90a, layouts: {a: row, b: column, d: row}}
  dgrad: &dgrad {operation: conv3d, conv_kind: dgrad, arch: sm_90a, layouts: {a: row, b: row, d: row}}
  wgrad: &wgrad {operation: conv3d, conv_kind: wgrad, arch: sm_90a, layouts: {a: column, b: row, d: row}}
  tf32_dgrad: &tf32_dgrad {<<: *dgrad, types: {a: tf32}, layouts: {a: row, b: column, d: row}}
  tf32_wgrad: &tf32_wgrad {<<: *wgrad, types: {a: tf32}, layouts: {a: column, b: column, d: column}}

kernels:
  # Kernels that gather their operands themselves, for any geometry.
  - {<<: *fprop, family: mma, types: {a: [f16, bf16]}, tile: 128x64x32, warps: 4x1, stages: 3}
  - {<<: *dgrad, family: mma, types: {a: [f16, bf16]}, tile: 128x32x64, warps: 8x1, stages: 4}
  - {<<: *wgrad, family: mma, types: {a: [f16, bf16]}, tile: 64x128x32, warps: 2x2, stages: 3}
  - {<<: *fprop, family: mma, types: {a: tf32}, tile: 128x64x16, warps: 2x2, stages: 4}
  - {<<: *dgrad, family: mma, types: {a: tf32}, tile: 128x64x16, warps: 2x2, stages: 4}
  - {<<: *wgrad, family: mma, types: {a: tf32}, tile: 128x64x16, warps: 2x2, stages: 4}
  - {<<: *fprop, family: simt, types: {a: f32}, tile: 128x64x8, warps: 2x2, stages: 4}
  - {<<: *dgrad, family: simt, types: {a: f32}, tile: 128x64x8, warps: 2x2, stages: 4}
  - {<<: *wgrad, family: simt, types: {a: f32}, tile: 128x64x8, warps: 2x2, stages: 4}

  # Depthwise layers.
  - {<<: *fprop, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x4x3, stages: 1}
  - {<<: *dgrad, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x4x3, stages: 1}
  - {<<: *wgrad, family: direct, types: {a: [f16, bf16, f32]}, tile: 7x4x3, stages: 1}

  # Kernels that are fed by TMA, for channels that fill whole 16 bytes.
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [128x128x64, 128x64x64, 256x32x96]}
  - {<<: *fprop, types: {a: f16}, tile: 128x256x64, cluster: 2x1}
  - {<<: *fprop, types: {a: f16}, tile: 256x64x64}
  - {<<: *fprop, types: {a: tf32}, tile: 128x128x32}
  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: [128x128x64, 256x32x96]}
  - {<<: *dgrad, types: {a: f16}, tile: 128x64x64}
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: [128x192x64, 64x96x64]}
  - {<<: *wgrad, types: {a: f16}, tile: 64x192x64}
  - {<<: *tf32_dgrad, tile: [128x128x32, 256x64x32]}
  - {<<: *tf32_wgrad, tile: [128x128x32, 192x64x32]}
