//! From the tree to steps: finds what each name means, and checks that numbers, truths and pairs go where they may.

use falchion_core::{Axis, CustomEpilogue, EpilogueMatrix, Reduction, Stores};
use itertools::{Itertools, iproduct};

use super::function::{FUNCTIONS, Function, Nature};
use super::syntax::{Block, Node, Statement};
use super::{Expression, Input, Step, names};
use crate::suggest::{excerpt, unknown};

const LARGEST_POWER: f64 = 64.0;

/// The steps that hold a value.
#[derive(Clone, Copy)]
enum Value {
    Number(usize),
    Truth(usize),
    Pair([usize; 2]),
}

struct Lowering {
    epilogue: CustomEpilogue,
    steps: Vec<Step>,
    /// What `let` has named, the latest last.
    locals: Vec<(String, Value)>,
    /// The steps of each output, once it is assigned.
    outputs: Vec<Vec<usize>>,
    /// Whether C is read as a pair.
    is_c_pair: bool,
}

pub(super) fn expression(declared: &CustomEpilogue, block: &Block) -> Result<Expression, String> {
    let mut epilogue = declared.clone();
    let has_pairs = epilogue.pairing.is_some();
    for matrix in epilogue.matrices.to_mut() {
        matrix.is_halved = has_pairs && !block.takes_apart(&matrix.name);
    }
    let (outputs, is_c_pair) = (vec![Vec::new(); epilogue.outputs.len()], block.takes_apart("c"));
    let mut lowering = Lowering { epilogue, steps: Vec::new(), locals: Vec::new(), outputs, is_c_pair };
    for statement in &block.statements {
        match statement {
            Statement::Let(names, node) => lowering.name(names, node)?,
            Statement::Assign(name, node) => lowering.assign(name, node)?,
        }
    }
    let d = block.value.as_ref().map_or(Ok(Vec::new()), |node| lowering.stored(node))?;

    let Lowering { mut epilogue, steps, outputs, .. } = lowering;
    if let Some((output, _)) = epilogue.outputs.iter().zip(&outputs).find(|(_, steps)| steps.is_empty()) {
        return Err(format!("the output `{0}` gets no value; add `{0} = ...;`", output.name));
    }
    epilogue.stores = match d.len() {
        0 if outputs.is_empty() => {
            return Err("the expression stores nothing; end it with D's value, and no `;`".into());
        }
        0 => Stores::Nothing,
        1 if has_pairs => Stores::Half,
        _ => Stores::All,
    };
    if epilogue.matrices.iter().any(|c| c.name == "c" && c.is_halved != (epilogue.stores == Stores::Half)) {
        let way = if is_c_pair { "one value for each pair; use `c` whole" } else { "all columns; use `c.0` and `c.1`" };
        return Err(format!("C is as wide as D, which has {way}"));
    }
    names::check_counts(&epilogue)?;
    epilogue.expression = block.to_string().into();
    Ok(Expression { epilogue, steps, results: [d].into_iter().chain(outputs).collect() })
}

/// Each reduction's name, such as `sum_per_row`.
fn reductions() -> impl Iterator<Item = (String, (Reduction, Option<Axis>))> {
    iproduct!(Reduction::ALL, Axis::ALL.iter().copied().map(Some).chain([None]))
        .map(|(&reduction, axis)| (format!("{reduction}_{}", axis.map_or("of_all", Axis::name)), (reduction, axis)))
}

fn misplaced(node: &Node, value: Value, wanted: &str) -> String {
    let (found, way_out) = match value {
        Value::Number(_) if wanted == "a pair" => ("a number", "`pairs` makes acc a pair"),
        Value::Number(_) => ("a number", "compare it, as in `x > 0`"),
        Value::Truth(_) => ("a comparison", "choose by it, as in `if x > 0 { 1 } else { 0 }`"),
        Value::Pair(_) => ("a pair", "take it apart, with `.0` and `.1` or `let (x, y) =`"),
    };
    format!("`{}` is {found}, where {wanted} belongs; {way_out}", excerpt(&node.to_string()))
}

impl Lowering {
    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn apply(&mut self, name: &str, operands: &[usize]) -> usize {
        self.push(Step::Apply(Function::named(name).expect("the language's own function"), operands.to_vec()))
    }

    fn read(&mut self, input: Input) -> usize {
        let earlier = self.steps.iter().position(|step| matches!(step, Step::Read(own) if *own == input));
        earlier.unwrap_or_else(|| self.push(Step::Read(input)))
    }

    fn name(&mut self, names: &[String], node: &Node) -> Result<(), String> {
        let values =
            if names.len() == 2 { self.pair(node)?.map(Value::Number).into() } else { vec![self.value(node)?] };
        self.locals.extend(names.iter().cloned().zip(values));
        Ok(())
    }

    fn assign(&mut self, name: &str, node: &Node) -> Result<(), String> {
        let Some(index) = self.epilogue.outputs.iter().position(|output| output.name == name) else {
            return Err(format!(
                "`{}` is no output; declare it under `outputs`, or name the value with `let`",
                excerpt(name)
            ));
        };
        if !self.outputs[index].is_empty() {
            return Err(format!("the output `{name}` gets two values; choose between them with `if`"));
        }
        let (reduction, terms) = match node {
            Node::Call(function, arguments) if arguments.len() == 1 => {
                reductions().find(|(own, _)| own == function).map_or((None, node), |(_, it)| (Some(it), &arguments[0]))
            }
            _ => (None, node),
        };
        self.outputs[index] = self.stored(terms)?;
        let is_halved = self.epilogue.pairing.is_some() && self.outputs[index].len() == 1;
        let output = &mut self.epilogue.outputs.to_mut()[index];
        (output.is_halved, output.reduction) = (is_halved, reduction);
        Ok(())
    }

    /// The steps of what goes to memory.
    fn stored(&mut self, node: &Node) -> Result<Vec<usize>, String> {
        match self.value(node)? {
            Value::Number(step) => Ok(vec![step]),
            Value::Pair(steps) if self.epilogue.pairing.is_some() => Ok(steps.into()),
            other => Err(misplaced(node, other, "a number")),
        }
    }

    fn number(&mut self, node: &Node) -> Result<usize, String> {
        self.value(node)
            .and_then(|it| if let Value::Number(step) = it { Ok(step) } else { Err(misplaced(node, it, "a number")) })
    }

    fn truth(&mut self, node: &Node) -> Result<usize, String> {
        self.value(node).and_then(|it| {
            if let Value::Truth(step) = it { Ok(step) } else { Err(misplaced(node, it, "a comparison")) }
        })
    }

    fn pair(&mut self, node: &Node) -> Result<[usize; 2], String> {
        self.value(node)
            .and_then(|it| if let Value::Pair(steps) = it { Ok(steps) } else { Err(misplaced(node, it, "a pair")) })
    }

    fn value(&mut self, node: &Node) -> Result<Value, String> {
        Ok(match node {
            Node::Number(number) => Value::Number(self.push(Step::Number(*number))),
            Node::Name(name) => self.look_up(name)?,
            Node::Pair(members) => Value::Pair([self.number(&members[0])?, self.number(&members[1])?]),
            Node::Member(pair, member) => Value::Number(self.pair(pair)?[*member]),
            Node::Prefix(sign, operand) => self.operate(if *sign == "-" { "negate" } else { sign }, &[operand])?,
            Node::Infix(left, sign, right) => self.operate(sign, &[left, right])?,
            Node::Call(name, arguments) => self.call(name, arguments)?,
            Node::If(condition, arms) => {
                let (truth, arms) = (self.truth(condition)?, [self.arm(&arms[0])?, self.arm(&arms[1])?]);
                let mut choose = |x, y| self.apply("if", &[truth, x, y]);
                match arms {
                    [Value::Number(x), Value::Number(y)] => Value::Number(choose(x, y)),
                    [Value::Pair(x), Value::Pair(y)] => Value::Pair([choose(x[0], y[0]), choose(x[1], y[1])]),
                    _ => return Err("the arms of an `if` must both be numbers, or both pairs".into()),
                }
            }
        })
    }

    fn arm(&mut self, block: &Block) -> Result<Value, String> {
        let outer = self.locals.len();
        for statement in &block.statements {
            match statement {
                Statement::Let(names, node) => self.name(names, node)?,
                Statement::Assign(name, _) => {
                    return Err(format!("an output gets a value everywhere; write `{} = if ...`", excerpt(name)));
                }
            }
        }
        let value = self.value(block.value.as_ref().ok_or("each arm of an `if` must end with its value, and no `;`")?);
        self.locals.truncate(outer);
        value
    }

    fn operate(&mut self, name: &str, operands: &[&Node]) -> Result<Value, String> {
        let nature = Function::named(name).map(|function| function.nature);
        let operand = if nature == Some(Nature::Logic) { Self::truth } else { Self::number };
        let operands: Vec<_> = operands.iter().map(|node| operand(self, node)).try_collect()?;
        let step = self.apply(name, &operands);
        Ok(if matches!(nature, Some(Nature::Comparison | Nature::Logic)) {
            Value::Truth(step)
        } else {
            Value::Number(step)
        })
    }

    fn call(&mut self, name: &str, arguments: &[Node]) -> Result<Value, String> {
        let called = FUNCTIONS.iter().filter(|function| function.is_called()).map(|it| (it.name, it.arity));
        let known = called.chain([("clamp", 3), ("powi", 2)]).collect_vec();
        let Some(&(_, arity)) = known.iter().find(|function| function.0 == name) else {
            let reductions = reductions().map(|(name, _)| name).collect_vec();
            if reductions.iter().any(|own| own == name) {
                return Err(format!(
                    "a reduction takes one argument and goes straight to an output, as in `x = {name}(acc);`"
                ));
            }
            let names = known.iter().map(|function| function.0).chain(reductions.iter().map(String::as_str));
            return Err(unknown("function", name, &names.collect_vec()));
        };
        match (name, arguments) {
            _ if arguments.len() != arity => Err(format!(
                "`{name}` takes {arity} argument{}, but has {}",
                if arity > 1 { "s" } else { "" },
                arguments.len()
            )),
            ("clamp", [x, lowest, highest]) => {
                let [x, lowest, highest] = [self.number(x)?, self.number(lowest)?, self.number(highest)?];
                let raised = self.apply("max", &[x, lowest]);
                Ok(Value::Number(self.apply("min", &[raised, highest])))
            }
            ("powi", [base, exponent]) => self.power(base, exponent).map(Value::Number),
            _ => self.operate(name, &arguments.iter().collect_vec()),
        }
    }

    /// By repeated squaring.
    fn power(&mut self, base: &Node, exponent: &Node) -> Result<usize, String> {
        let (divides, size) = if let Node::Prefix("-", size) = exponent { (true, &**size) } else { (false, exponent) };
        let size = match *size {
            Node::Number(size) if size.fract() == 0.0 && size <= LARGEST_POWER => size as u32,
            _ => {
                return Err(format!(
                    "`powi` takes a whole number from -{LARGEST_POWER} to {LARGEST_POWER}; use `exp` and `ln` for others"
                ));
            }
        };
        let (base, one) = (self.number(base)?, self.push(Step::Number(1.0)));
        let mut power = if size == 0 { one } else { base };
        for bit in (0..size.max(1).ilog2()).rev() {
            power = self.apply("*", &[power, power]);
            if size >> bit & 1 == 1 {
                power = self.apply("*", &[power, base]);
            }
        }
        Ok(if divides { self.apply("/", &[one, power]) } else { power })
    }

    /// What a spec declares hides `row` and `column`, and what `let` names hides everything.
    fn look_up(&mut self, name: &str) -> Result<Value, String> {
        if let Some(&(_, value)) = self.locals.iter().rfind(|(own, _)| own == name) {
            return Ok(value);
        }
        let has_pairs = self.epilogue.pairing.is_some();
        if name == "c" && has_pairs && !self.epilogue.loads_c() {
            self.epilogue.matrices.to_mut().push(EpilogueMatrix::from_fields("c".into(), None, !self.is_c_pair, None));
        }
        // Each with its two members, and whether those differ.
        let CustomEpilogue { vectors, scalars, matrices, .. } = &self.epilogue;
        let vectors = vectors.iter().zip(0..).map(|(it, index)| {
            (&*it.name, [0, 1].map(|member| Input::Vector(index, member)), it.axis == Axis::PerColumn)
        });
        let matrices = matrices.iter().zip(0..);
        let matrices =
            matrices.map(|(it, index)| (&*it.name, [0, 1].map(|member| Input::Matrix(index, member)), !it.is_halved));
        let scalars = scalars.iter().zip(0..).map(|(name, index)| (&**name, [Input::Scalar(index); 2], false));
        let fixed = [
            ("acc", [0, 1].map(Input::Acc), true),
            ("c", [Input::C; 2], false),
            ("alpha", [Input::Alpha; 2], false),
            ("beta", [Input::Beta; 2], false),
            ("row", [Input::Row; 2], false),
            ("column", [0, 1].map(Input::Column), true),
        ];
        let inputs = vectors.chain(matrices).chain(scalars).chain(fixed).collect_vec();
        match inputs.iter().find(|input| input.0 == name) {
            Some(&(_, members, true)) if has_pairs => Ok(Value::Pair(members.map(|input| self.read(input)))),
            Some(&(_, [input, _], _)) => Ok(Value::Number(self.read(input))),
            None if self.epilogue.outputs.iter().any(|output| output.name == name) => {
                Err(format!("the output `{name}` cannot be read; name its value with `let` first"))
            }
            None => {
                let known = inputs.iter().map(|input| input.0).chain(self.locals.iter().map(|local| &*local.0));
                let unknown = unknown("name", name, &known.unique().collect_vec());
                Err(format!("{unknown} (declare inputs under per_row, per_column, matrices or scalars)"))
            }
        }
    }
}
