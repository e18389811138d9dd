//! An expression as CUDA. Inputs go by index, so that a spec's names never reach the source.

use falchion_core::Axis;

use super::{Expression, Input, Step};

/// How `custom.cuh.tera` reads an input for value `i` of fragment `j`, and whether the whole warp has to take part.
fn read(expression: &Expression, input: Input) -> (String, bool) {
    let epilogue = &expression.epilogue;
    let element = |values: String, member: usize, is_pair: bool| match is_pair && epilogue.pairing.is_some() {
        true => (format!("Pairs::member_of({values}, i, {member})"), true),
        false => (format!("{values}[i]"), false),
    };
    match input {
        Input::Acc(member) => element("sums".into(), member, true),
        Input::C => element("cs".into(), 0, false),
        Input::Alpha => ("alpha".into(), false),
        Input::Beta => ("beta".into(), false),
        Input::Scalar(index) => (format!("scalar_from(epilogue.scalars[{index}])"), false),
        Input::Vector(index, member) => {
            element(format!("vectors[{index}]"), member, epilogue.vectors[index].axis == Axis::PerColumn)
        }
        Input::Matrix(index, member) => {
            element(format!("matrices[{index}]"), member, !epilogue.matrices[index].is_halved)
        }
        Input::Row => ("indices.row_index(4 * j + i)".into(), false),
        Input::Column(member) => (format!("indices.column_index(4 * j + i, {member})"), false),
    }
}

/// A step that is used once is written where it is used.
pub(super) fn statements(expression: &Expression) -> Vec<String> {
    let Expression { steps, results, .. } = expression;
    let mut uses = vec![0; steps.len()];
    results.iter().flatten().for_each(|&step| uses[step] += 1);
    for (index, step) in steps.iter().enumerate().rev() {
        if let (Step::Apply(_, operands), 1..) = (step, uses[index]) {
            operands.iter().for_each(|&operand| uses[operand] += 1);
        }
    }

    // Each step's text, and whether an operator needs parentheses around it.
    let (mut statements, mut texts) = (Vec::new(), Vec::<(String, bool)>::new());
    for (step, uses) in steps.iter().zip(uses) {
        let (text, is_loose, is_named) = match step {
            Step::Number(number) => (format!("Compute({number:?})"), false, false),
            Step::Read(input) => {
                let (text, is_shared) = read(expression, *input);
                (text, false, is_shared && uses > 0)
            }
            Step::Apply(function, operands) => {
                let is_operator = !function.cuda.ends_with(')');
                let fill = |text: String, &operand: &usize| match &texts[operand] {
                    (operand, true) if is_operator => text.replacen("{}", &format!("({operand})"), 1),
                    (operand, _) => text.replacen("{}", operand, 1),
                };
                let text = if uses > 0 { operands.iter().fold(function.cuda.into(), fill) } else { String::new() };
                (text, is_operator, uses > 1)
            }
        };
        texts.push(if is_named {
            let name = format!("x{}", statements.len());
            statements.push(format!("const auto {name} = {text};"));
            (name, false)
        } else {
            (text, is_loose)
        });
    }
    for (index, steps) in results.iter().enumerate() {
        let target = if index == 0 { "values".to_owned() } else { format!("outputs[{}]", index - 1) };
        statements.extend(match steps[..] {
            [only] => Some(format!("{target}[4 * j + i] = {};", texts[only].0)),
            [first, second] => {
                Some(format!("{target}[4 * j + i] = Pairs::own(i, {}, {});", texts[first].0, texts[second].0))
            }
            _ => None,
        });
    }
    statements
}
