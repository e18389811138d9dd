// Applies a spec's own epilogue to the reference's bare accumulators, by running it as a postfix program.
// `finish_custom` in gemm/reference/host.rs does the same from the syntax tree.

namespace expression {

// The steps that take no operand, then one, then two.
enum class Code : u64 {
    Number, Acc, C, Vector,
    Negate, Abs, Exp, Ln, Sqrt, Tanh, Relu, Gelu, Silu, Sigmoid,
    Add, Subtract, Multiply, Divide, Max, Min,
};

struct Step {
    Code code;
    double number;  // Or a vector's index.
};

// One for each level of the deepest expression.
constexpr u32 STACK = 65;
constexpr u32 INPUTS = 5;

struct Parameters {
    View expected;        // Holds the accumulators, and gets the results.
    double* allowed;      // The same for their errors.
    View inputs[INPUTS];  // C, then the vectors. An absent one is 0.
    const Step* steps;
    u64 step_count;
    ErrorModel model;
};
static_assert(sizeof(Parameters) == 520);

__device__ __noinline__ double apply(Code code, double x, double y) {
    switch (code) {
        case Code::Negate: return -x;
        case Code::Abs: return fabs(x);
        case Code::Exp: return exp(x);
        case Code::Ln: return log(x);
        case Code::Sqrt: return sqrt(x);
        case Code::Tanh: return tanh(x);
        case Code::Relu: return activate(Activation::Relu, x);
        case Code::Gelu: return activate(Activation::Gelu, x);
        case Code::Silu: return activate(Activation::Silu, x);
        case Code::Sigmoid: return sigmoid(x);
        case Code::Add: return x + y;
        case Code::Subtract: return x - y;
        case Code::Multiply: return x * y;
        case Code::Divide: return x / y;
        case Code::Max: return maximum(x, y);
        default: return -maximum(-x, -y);
    }
}

// What a step makes of its operands, and of their errors. fmax passes over a side that leaves its domain.
__device__ Estimate carry(Code code, Estimate x, Estimate y) {
    const double value = apply(code, x.value, y.value);
    const auto swing = [&](double dx, double dy) {
        const double below = fabs(apply(code, x.value - dx, y.value - dy) - value);
        return fmax(fmax(below, fabs(apply(code, x.value + dx, y.value + dy) - value)), 0.0);
    };
    return {value, (x.error > 0.0 ? swing(x.error, 0.0) : 0.0) + (y.error > 0.0 ? swing(0.0, y.error) : 0.0)};
}

// The expression's value and, if it is `rounded` at each step, its error.
__device__ __noinline__ Estimate run(const Parameters& p, double acc, const double* inputs, bool rounded) {
    Estimate stack[STACK];
    u32 height = 0;
    for (u64 index = 0; index < p.step_count; ++index) {
        const auto [code, number] = p.steps[index];
        Estimate result = {number, 0.0};
        if (code == Code::Acc) result.value = acc;
        if (code == Code::C) result.value = inputs[0];
        if (code == Code::Vector) result.value = inputs[1 + u32(number)];
        if (code >= Code::Negate) {
            const Estimate right = code >= Code::Add ? stack[--height] : Estimate{};
            result = carry(code, stack[--height], right);
        }
        if (rounded) result.error += p.model.activation * fabs(result.value) + p.model.underflow;
        stack[height++] = result;
    }
    return stack[0];
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) finish_custom(const __grid_constant__ Parameters p) {
    for_each_position(p.expected, [&](u64 batch, u64 row, u64 column) {
        const Place place = place_at(p.expected, batch, row, column);
        double& allowed = p.allowed[offset_of(p.expected, place)];
        const double total = load(p.expected, place);
        double inputs[INPUTS];
        double terms = fabs(total);
        for (u32 i = 0; i < INPUTS; ++i) {
            inputs[i] = broadcast(p.inputs[i], batch, row, column, 0.0);
            terms += fabs(inputs[i]);
        }
        const Estimate result = run(p, total, inputs, true);
        const auto moved = [&](double acc) { return fabs(run(p, acc, inputs, false).value - result.value); };
        const double swing = fmax(moved(total - allowed), moved(total + allowed));
        store(p.expected, place, result.value);
        allowed = swing + fmin(result.error, p.model.expression * (terms + fabs(result.value)));
    });
}

}  // namespace expression
