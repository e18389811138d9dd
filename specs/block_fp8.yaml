anchors:
  q: &q {operation: gemm, arch: sm_90a, types: {a: e4m3, d: bf16}, layouts: {a: row, b: column, d: row}, scales: 128x128}
  s: &s {<<: *q, scales: 1x128, layouts: {a: row, b: column, d: column}}
  g: &g {<<: *s, operation: grouped_gemm}
kernels:
  - {<<: *s, tile: [64x8x256, 64x16x256], cluster: [1x1, 1x1x2, 1x1x4], stages: 5}
  - {<<: *s, tile: 64x8x128, cluster: [1x1x2, 1x1x4], stages: 10}
  - {<<: *s, tile: 64x8x512, cluster: [1x1, 1x1x2], stages: 3}
  - {<<: *s, tile: 128x8x128, cluster: [1x1x2], stages: 5}
  - {<<: *s, tile: [64x64x128], cluster: [1x1, 1x1x2, 1x1x4], stages: 5}
  - {<<: *s, tile: [128x64x128, 64x128x128], cluster: 1x1x2}
  - {<<: *q, tile: [64x32x256, 64x64x256, 64x112x128, 128x32x256, 128x64x128, 128x112x128], cluster: [1x1, 1x1x2]}
  - {<<: *q, tile: [64x32x128], cluster: [1x1, 1x1x2], stages: 7}
  - {<<: *q, tile: [64x64x128], cluster: [1x1, 1x1x2, 1x1x4, 2x1], stages: 5}
  - {<<: *q, tile: [64x96x128, 64x192x128, 128x96x128, 128x192x128, 64x16x512]}
  - {<<: *q, tile: [64x32x256, 64x112x128], cluster: 2x1}
  - {<<: *q, tile: [64x128x128, 128x128x128, 128x64x128], cluster: 1x1x4}
  - {<<: *q, tile: [128x192x128, 128x256x128, 128x128x128, 128x176x128, 128x144x128, 128x224x128], cluster: 2x1}
  - {<<: *q, tile: [256x128x128, 192x128x128, 128x192x128, 256x112x128], cluster: 1x2}
  - {<<: *q, scales: 1x128, tile: [128x192x128, 128x128x128], cluster: 2x1}
  - {<<: *g, tile: [128x128x128, 128x192x128], cluster: 2x1}
  - {<<: *g, tile: [64x32x256, 64x16x512, 128x64x128]}
  - {<<: *g, tile: 64x16x256, stages: 5}
