# 2-D convolutions and their gradients on Hopper.
anchors:
  fprop: &fprop {operation: conv2d, conv_kind: fprop, arch: sm_90a, layouts: {a: row, b: column, d: row}}
  dgrad: &dgrad {operation: conv2d, conv_kind: dgrad, arch: sm_90a, layouts: {a: row, b: row, d: row}}
  wgrad: &wgrad {operation: conv2d, conv_kind: wgrad, arch: sm_90a, layouts: {a: column, b: row, d: row}}
  tf32_dgrad: &tf32_dgrad {<<: *dgrad, types: {a: tf32}, layouts: {a: row, b: column, d: row}}
  tf32_wgrad: &tf32_wgrad {<<: *wgrad, types: {a: tf32}, layouts: {a: column, b: column, d: column}}

kernels:
  # Kernels that gather their operands themselves, for any geometry.
  - {<<: *fprop, family: mma, types: {a: [f16, bf16]}, tile: [256x16x16, 128x32x32, 128x64x32], warps: 4x1, stages: 3}
  - {<<: *dgrad, family: mma, types: {a: [f16, bf16]}, tile: 128x32x64, warps: 8x1, stages: 4}
  - {<<: *dgrad, family: mma, types: {a: [f16, bf16]}, tile: 128x64x32, warps: 4x1, stages: 4}
  - {<<: *wgrad, family: mma, types: {a: [f16, bf16]}, tile: [32x32x64, 64x32x64], warps: 2x2, stages: 4}
  - {<<: *wgrad, family: mma, types: {a: [f16, bf16]}, tile: 64x128x32, warps: 2x2, stages: 3}
  - {<<: *fprop, family: mma, types: {a: tf32}, tile: [64x32x16, 128x128x16], warps: 2x2, stages: 4}
  - {<<: *dgrad, family: mma, types: {a: tf32}, tile: [64x32x16, 128x128x16], warps: 2x2, stages: 4}
  - {<<: *wgrad, family: mma, types: {a: tf32}, tile: [64x32x16, 128x128x16], warps: 2x2, stages: 4}
  - {<<: *fprop, family: simt, types: {a: f32}, tile: [64x32x16, 128x128x8], warps: 2x2, stages: 4}
  - {<<: *dgrad, family: simt, types: {a: f32}, tile: [64x32x16, 128x128x8], warps: 2x2, stages: 4}
  - {<<: *wgrad, family: simt, types: {a: f32}, tile: [64x32x16, 128x128x8], warps: 2x2, stages: 4}

  # Depthwise layers. A tile is one thread's pixels, channels and taps, and that of one channel takes any small groups.
  - {<<: *fprop, family: direct, types: {a: [f16, bf16]}, tile: &runs [7x4x3, 4x8x3, 7x4x5, 7x4x7, 8x1x4], stages: 1}
  - {<<: *dgrad, family: direct, types: {a: [f16, bf16]}, tile: *runs, stages: 1}
  - {<<: *fprop, family: direct, types: {a: [f16, bf16]}, tile: 8x4x8, warps: 12x1, stages: 1}
  - {<<: *dgrad, family: direct, types: {a: [f16, bf16]}, tile: 8x4x8, warps: 12x1, stages: 1}
  - {<<: *wgrad, family: direct, types: {a: [f16, bf16]}, tile: [7x4x3, 14x4x3, 8x4x4, 7x4x5, 8x1x4], stages: 1}
  - {<<: *wgrad, family: direct, types: {a: [f16, bf16]}, tile: 7x4x7, stages: 2}
  - {<<: *fprop, family: direct, types: {a: f32}, tile: &wide_runs [4x4x3, 7x2x7, 8x1x4], stages: 1}
  - {<<: *dgrad, family: direct, types: {a: f32}, tile: *wide_runs, stages: 1}
  - {<<: *wgrad, family: direct, types: {a: f32}, tile: *wide_runs, stages: 1}

  # Few channels in a group, or in all. A tile's depth is the channels that read the same inputs.
  - {<<: *fprop, family: halo, types: {a: [f16, bf16]}, tile: &narrow [256x32x8, 512x16x16, 256x32x32, 512x32x32], warps: 8x1, stages: 2}
  - {<<: *dgrad, family: halo, types: {a: [f16, bf16]}, tile: *narrow, warps: 8x1, stages: 2}
  - {<<: *fprop, family: halo, types: {a: [f16, bf16]}, tile: &broad [256x64x8, 256x48x24], warps: 4x2, stages: 2}
  - {<<: *dgrad, family: halo, types: {a: [f16, bf16]}, tile: *broad, warps: 4x2, stages: 2}
  - {<<: *wgrad, family: halo, types: {a: [f16, bf16]}, tile: 32x160x8, warps: 4x2, stages: 2}
  - {<<: *wgrad, family: halo, types: {a: [f16, bf16]}, tile: 16x160x16, warps: 1x5, stages: 2}
  - {<<: *wgrad, family: halo, types: {a: [f16, bf16]}, tile: 48x256x24, warps: 2x4, stages: 2}
  - {<<: *wgrad, family: halo, types: {a: [f16, bf16]}, tile: 32x288x32, warps: 1x6, stages: 2}

  # Kernels that are fed by TMA, for channels that fill whole 16 bytes.
  # A tile's depth is cut into the widest blocks of 64, 32 or 16 channels that divide it, each from a tap of its own,
  # so depths of 96 and 48 serve few channels. A cluster of 3 along k shares out a 3 x 3 filter evenly.
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [192x192x64, 192x128x64, 256x64x64, 128x128x64, 128x64x64, 64x64x128]}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [256x64x96, 128x96x96]}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [128x128x64, 128x64x96], schedule: pingpong}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: 64x32x128, cluster: [1x1x2, 1x1x4], stages: 4}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: 64x32x96, stages: 4}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [128x256x64, 128x192x64, 256x96x64], cluster: 2x1}
  - {<<: *fprop, types: {a: [f16, bf16]}, tile: [128x160x64, 128x128x64], cluster: 1x2}
  - {<<: *fprop, types: {a: f16}, tile: 128x64x64, cluster: 1x1x2}
  - {<<: *fprop, types: {a: f16}, tile: 64x128x64}
  - {<<: *fprop, types: {a: f16}, tile: [64x128x64, 64x32x128, 64x32x48], stages: 4}
  - {<<: *fprop, types: {a: f16}, tile: 64x64x64, stages: 6}
  - {<<: *fprop, types: {a: f16}, tile: 64x32x64, cluster: 1x1x3, stages: 8}
  - {<<: *fprop, types: {a: tf32}, tile: [192x128x32, 128x128x32, 256x64x32, 128x96x48, 128x64x32, 256x32x32]}
  - {<<: *fprop, types: {a: tf32}, tile: 128x256x32, cluster: 2x1}
  - {<<: *fprop, types: {a: tf32}, tile: 128x160x32, cluster: 1x2}
  - {<<: *fprop, types: {a: tf32}, tile: 64x32x64, cluster: 1x1x2, stages: 4}

  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: [192x192x64, 192x128x64, 256x64x64, 128x128x64, 128x64x64, 64x64x128]}
  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: [128x96x96, 256x48x96, 256x32x96]}
  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: [256x128x64, 128x256x64, 128x192x64, 128x160x64], cluster: 2x1}
  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: 64x32x128, cluster: 1x1x4, stages: 4}
  - {<<: *dgrad, types: {a: [f16, bf16]}, tile: 128x128x64, cluster: 1x2}
  - {<<: *dgrad, types: {a: f16}, tile: 64x64x128, cluster: 1x1x2}
  - {<<: *dgrad, types: {a: f16}, tile: 64x16x128, cluster: 1x1x4, stages: 4}
  - {<<: *dgrad, types: {a: f16}, tile: [64x128x64, 64x64x96, 64x32x128], stages: 4}
  - {<<: *dgrad, types: {a: f16}, tile: 64x64x64, stages: 6}

  # wgrad's blocks lie along n, so there it is widths of 96 and 48 that serve few channels.
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: [192x192x64, 128x192x64, 128x144x64, 128x128x64, 128x96x64]}
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: [64x192x64, 64x128x64, 64x96x128, 64x64x128, 64x48x128]}
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: [128x256x64, 128x192x64], cluster: 2x1}
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: 64x64x128, cluster: 1x1x4}
  - {<<: *wgrad, types: {a: f16}, tile: 64x192x64, cluster: 1x1x2}
  - {<<: *wgrad, types: {a: [f16, bf16]}, tile: [128x192x64, 128x128x64], cluster: 1x1x2}
  - {<<: *wgrad, types: {a: f16}, tile: 64x64x64, cluster: 1x1x4, stages: 5}
  - {<<: *wgrad, types: {a: f16}, tile: 64x32x128, cluster: 1x1x4, stages: 4}
  - {<<: *wgrad, types: {a: f16}, tile: [64x128x64, 64x96x64], stages: 4}
  - {<<: *wgrad, types: {a: f16}, tile: 64x64x64, stages: 6}

  # wgmma reads a tf32 B only along k, so gradients get a transposed copy of the filters, or of dy with the operands swapped.
  - {<<: *tf32_dgrad, tile: [192x128x32, 128x128x32, 256x64x32, 128x64x32, 256x32x32]}
  - {<<: *tf32_dgrad, tile: 128x256x32, cluster: 2x1}
  - {<<: *tf32_dgrad, tile: 128x160x32, cluster: 1x2}
  - {<<: *tf32_wgrad, tile: [128x256x32, 192x128x32, 128x160x32, 128x128x32, 192x64x32, 192x32x64]}
