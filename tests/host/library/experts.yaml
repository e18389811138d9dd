anchors:
  any: &any {arch: sm_90a, layouts: {a: row, b: column, d: column}, tile: 64x32x128, stages: 2}
kernels:
  - {<<: *any, operation: grouped_gemm, types: {a: bf16}}
  - {<<: *any, operation: grouped_gemm, types: {a: bf16}, layouts: {a: column, b: column, d: column}}
  - {<<: *any, operation: grouped_gemm, types: {a: e4m3, d: bf16}, scales: 1x128}
  - {<<: *any, operation: gemm, types: {a: e4m3, d: bf16}, scales: 1x128}
  - {<<: *any, operation: grouped_k_gemm, types: {a: bf16}, layouts: {a: column, b: row}, tile: 64x64x64}
  - {<<: *any, operation: gemm, types: {a: e4m3, d: bf16}, layouts: {a: row, b: column}, scales: 128x128, tile: 128x128x128, stages: 4}
