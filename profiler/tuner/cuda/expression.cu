// Applies an expression to the reference's sums, step by step. gemm/reference/host_expression.rs does the same with
// the generator's expression/steps.rs, which explains the errors.

namespace expression {

enum class Code : u64 {
    Number, Sum, Operand, Row, Column,
    Negate, Add, Subtract, Multiply, Divide, Max, Min, Abs, Relu, Floor,
    Exp, Ln, Sqrt, Rsqrt, Tanh, Erf, Sigmoid, Silu, Gelu, GeluErf, Sin, Cos,
    Remainder, Less, AtMost, Greater, AtLeast, Equal, Unequal, Not, And, Or, If,
};

// In place of a member, for a matrix with one column for each pair.
constexpr u64 WHOLE_PAIR = 2;

struct Instruction {
    Code code;
    u64 operands[3];  // Earlier steps, or an input's member.
    double number;
    View source;
};

struct Outcome {
    Estimates target;
    u64 members;
    u64 steps[2];
};

struct Parameters {
    Estimates sums;
    const Instruction* instructions;
    u64 steps;
    const Outcome* outcomes;
    u64 outcome_count;
    Estimate* held;  // By step and thread.
    u64 distance;    // Within a pair; 0 if there are none.
    u64 first_row;
    u64 is_steady;
    ErrorModel model;
};
static_assert(sizeof(Parameters) == 208 && sizeof(Instruction) == 112);

// One element or pair.
struct Unit {
    u64 batch;
    u64 row;
    u64 columns[3];  // By member.
};

__device__ __noinline__ double apply(Code code, double x, double y, double z) {
    switch (code) {
        case Code::Negate: return -x;
        case Code::Add: return x + y;
        case Code::Subtract: return x - y;
        case Code::Multiply: return x * y;
        case Code::Divide: return x / y;
        case Code::Max: return maximum(x, y);
        case Code::Min: return -maximum(-x, -y);
        case Code::Abs: return fabs(x);
        case Code::Relu: return activate(Activation::Relu, x);
        case Code::Floor: return floor(x);
        case Code::Exp: return exp(x);
        case Code::Ln: return log(x);
        case Code::Sqrt: return sqrt(x);
        case Code::Rsqrt: return 1.0 / sqrt(x);
        case Code::Tanh: return tanh(x);
        case Code::Erf: return erf(x);
        case Code::Sigmoid: return sigmoid(x);
        case Code::Silu: return activate(Activation::Silu, x);
        case Code::Gelu: return activate(Activation::Gelu, x);
        case Code::GeluErf: return activate(Activation::GeluErf, x);
        case Code::Sin: return sin(x);
        case Code::Cos: return cos(x);
        case Code::Remainder: return fmod(x, y);
        case Code::Less: return x < y;
        case Code::AtMost: return x <= y;
        case Code::Greater: return x > y;
        case Code::AtLeast: return x >= y;
        case Code::Equal: return x == y;
        case Code::Unequal: return x != y;
        case Code::Not: return 1.0 - x;
        case Code::And: return fmin(x, y);
        case Code::Or: return fmax(x, y);
        default: return x == 1.0 ? y : z;
    }
}

// What a step whose result is `value` makes of its operands' errors.
__device__ double carried(Code code, double value, Estimate x, Estimate y, Estimate z) {
    if (code == Code::If) return x.error > 0.0 ? fabs(y.value - z.value) + fmax(y.error, z.error) : (x.value == 1.0 ? y : z).error;
    if (code >= Code::Not) return fmax(x.error, y.error);
    if (code >= Code::Less) return x.error + y.error > 0.0 && fabs(x.value - y.value) <= x.error + y.error;
    if (code == Code::Remainder) {
        const double error = x.error + (y.error > 0.0 ? fabs(x.value / y.value) * y.error : 0.0);
        const bool may_wrap = error > 0.0 && fmin(fabs(value), fabs(y.value) - fabs(value)) <= error + y.error;
        return error + (may_wrap ? fabs(y.value) + y.error : 0.0);
    }
    if (code >= Code::Sin) return fmin(x.error, 2.0);
    const auto swing = [&](double dx, double dy) {
        const double below = fabs(apply(code, x.value - dx, y.value - dy, 0.0) - value);
        return fmax(fmax(below, fabs(apply(code, x.value + dx, y.value + dy, 0.0) - value)), 0.0);
    };
    return (x.error > 0.0 ? swing(x.error, 0.0) : 0.0) + (y.error > 0.0 ? swing(0.0, y.error) : 0.0);
}

__device__ Estimate& held(const Parameters& p, u64 step) { return p.held[step * grid_threads() + grid_thread()]; }

// Holds each step's estimate, with its own error if it is `rounded`. Gives the size of the inputs.
__device__ __noinline__ double run(const Parameters& p, const Unit& unit, bool rounded) {
    const auto rounding = [&](double x) { return rounded ? p.model.activation * fabs(x) + p.model.underflow : 0.0; };
    double inputs = 0.0;
    for (u64 step = 0; step < p.steps; ++step) {
        const Instruction& instruction = p.instructions[step];
        const Code code = instruction.code;
        const u64* operands = instruction.operands;
        const bool is_approximated = code >= Code::Exp && code <= Code::Cos;
        Estimate result = {instruction.number, 0.0};
        if (code == Code::Sum) result = p.sums.at(unit.batch, unit.row, unit.columns[operands[0]]);
        if (code == Code::Operand) result.value = broadcast(instruction.source, unit.batch, unit.row, unit.columns[operands[0]], 0.0);
        if (code == Code::Sum || code == Code::Operand) inputs += fabs(result.value);
        if (code == Code::Row) result.value = p.first_row + unit.row;
        if (code == Code::Column) result.value = unit.columns[operands[0]];
        if (code >= Code::Negate) {
            const auto operand = [&](u32 i) { return operands[i] < step ? held(p, operands[i]) : Estimate{}; };
            Estimate x = operand(0), y = operand(1), z = operand(2);
            if (is_approximated && isfinite(x.value)) x.error = fmax(x.error, rounding(x.value));
            result.value = apply(code, x.value, y.value, z.value);
            result.error = carried(code, result.value, x, y, z);
        }
        const bool is_exact = code >= Code::Less || (!is_approximated && result.error == 0.0 && float(result.value) == result.value);
        if (!is_exact) result.error = isfinite(result.value) ? result.error + rounding(result.value) : 0.0;
        held(p, step) = result;
    }
    return inputs;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) evaluate(const __grid_constant__ Parameters p) {
    View units = p.sums.values;
    if (p.distance) (units.row_major ? units.line_length : units.lines) /= 2;
    for_each_position(units, [&](u64 batch, u64 row, u64 index) {
        const u64 first = p.distance ? index + index / p.distance * p.distance : index;
        const Unit unit = {batch, row, {first, first + p.distance, index}};
        const auto for_each_result = [&](auto visit) {
            for (const Outcome* outcome = p.outcomes; outcome < p.outcomes + p.outcome_count; ++outcome) {
                for (u64 member = 0; member < outcome->members; ++member) {
                    visit(outcome->target, unit.columns[outcome->members == 1 ? WHOLE_PAIR : member], held(p, outcome->steps[member]));
                }
            }
        };
        const double inputs = run(p, unit, true);
        for_each_result([&](const Estimates& target, u64 column, Estimate result) { target.set(batch, row, column, result); });
        if (!p.is_steady) return;
        run(p, unit, false);
        for_each_result([&](const Estimates& target, u64 column, Estimate result) {
            const double most = result.error + p.model.expression * (inputs + fabs(result.value));
            target.set(batch, row, column, {result.value, fmin(target.at(batch, row, column).error, most)});
        });
    });
}

enum class Reduction : u64 { Sum, Max, AbsMax, LogSumExp };

struct Reducing {
    Estimates terms;
    Estimates target;  // It has one row or column where those of the terms are reduced.
    Reduction reduction;
    double rounding;
};

// Joins `term` of each element in a rectangle, over the whole block.
template <class Term, class Join>
__device__ double fold(u64 rows, u64 columns, double neutral, Term term, Join join) {
    __shared__ double parts[BLOCK_THREADS];
    double own = neutral;
    for (u64 index = threadIdx.x; index < rows * columns; index += BLOCK_THREADS) own = join(own, term(index / columns, index % columns));
    __syncthreads();  // The last fold has been read.
    parts[threadIdx.x] = own;
    __syncthreads();
    for (const double part : parts) neutral = join(neutral, part);
    return neutral;
}

// A block works on one result at a time.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) reduce(const __grid_constant__ Reducing p) {
    const u64 rows = p.target.rows() == 1 ? p.terms.rows() : 1;
    const u64 columns = p.target.columns() == 1 ? p.terms.columns() : 1;
    const bool is_absolute = p.reduction == Reduction::AbsMax;
    const auto add = [](double x, double y) { return x + y; };
    for (u64 index = blockIdx.x; index < elements_of(p.target.values); index += gridDim.x) {
        const u64 column = index % p.target.columns();
        const u64 row = index / p.target.columns() % p.target.rows();
        const u64 batch = index / p.target.columns() / p.target.rows();
        const auto leaning = [&](double side) {
            const auto moved = [&](u64 i, u64 j) {
                const Estimate term = p.terms.at(batch, row + i, column + j);
                return (is_absolute ? fabs(term.value) : term.value) + (side == 0.0 ? 0.0 : side * term.error);
            };
            if (p.reduction == Reduction::Sum) return fold(rows, columns, 0.0, moved, add);
            const double most = fold(rows, columns, is_absolute ? 0.0 : -power_of_two(1024), moved, [](double x, double y) { return maximum(x, y); });
            if (p.reduction != Reduction::LogSumExp || !isfinite(most)) return most;
            return most + log(fold(rows, columns, 0.0, [&](u64 i, u64 j) { return exp(moved(i, j) - most); }, add));
        };
        const double value = leaning(0.0);
        double size = p.reduction == Reduction::LogSumExp ? fabs(value) + 2.0 : 0.0;
        if (p.reduction == Reduction::Sum) {
            size = fold(rows, columns, 0.0, [&](u64 i, u64 j) { return fabs(p.terms.at(batch, row + i, column + j).value); }, add);
        }
        const double below = value - leaning(-1.0);
        const double error = fmax(below, leaning(1.0) - value) + p.rounding * size;
        if (threadIdx.x == 0) p.target.set(batch, row, column, {value, isfinite(value) ? error : 0.0});
    }
}

}  // namespace expression
