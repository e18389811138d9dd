version: 1
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16}
    layouts: {a: row, b: column}
    tile: [64x16x64, 32x16x64]
    stages: 2
    epilogue:
      - none
      - name: every_function
        expression: >
          min(max(alpha * acc, -limit), limit) * gain + shift + beta * c
          + abs(acc).sqrt().tanh() / sigmoid(1) - relu(gelu(silu(ln(exp(0.5)))))
        per_row: [gain]
        per_column: [shift]
        scalars: [limit]
