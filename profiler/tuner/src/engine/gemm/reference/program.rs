//! The part of a case's formula that is an expression: a spec's epilogue, or a gate's product.

use falchion::{Axis, CustomEpilogue, EpilogueMatrix, Pairing, VectorInput};
use falchion_generator::__private::Input;

use crate::engine::gemm::{Case, Custom, Epilogue, Role};

pub(super) struct Program<'c> {
    case: &'c Case,
    pub custom: Custom,
    /// The built-in formula whose result is the expression's `acc`.
    pub before: Case,
}

/// Where an input's value comes from. A member is 0 or 1, or none in a matrix that has one column for each pair.
pub(super) enum Origin {
    Number(f64),
    Sum(usize),
    Operand(Role, Option<usize>),
    Row,
    Column(usize),
}

impl<'c> Program<'c> {
    pub fn of(case: &'c Case) -> Option<Self> {
        if let Some(custom) = case.epilogue.custom.clone() {
            return Some(Self { case, custom, before: case.bare() });
        }
        let mut product = CustomEpilogue::bare("gate", "acc.0 * acc.1 * scale");
        product.pairing = Some(case.epilogue.gate?);
        product.vectors.to_mut().push(VectorInput::from_fields("scale".into(), Axis::PerRow));
        let before = Case { epilogue: Epilogue { scale_d: None, ..case.epilogue.clone() }, ..case.clone() };
        Some(Self { case, custom: Custom::new(&product).expect("it is of the language"), before })
    }

    pub fn pairing(&self) -> Option<Pairing> {
        self.custom.definition().pairing
    }

    /// How often the expression is evaluated in each row.
    pub fn units(&self) -> u64 {
        self.case.n / if self.pairing().is_some() { 2 } else { 1 }
    }

    /// The rows and columns of a result before it is reduced.
    pub fn terms(&self, result: &EpilogueMatrix) -> [u64; 3] {
        [self.case.batch_count, self.case.m, if result.is_halved { self.case.n / 2 } else { self.case.n }]
    }

    pub fn origin(&self, input: Input) -> Origin {
        let case = self.case;
        let operand = |role, member| match role {
            Role::C if !case.reads_c() => Origin::Number(0.0),
            _ => Origin::Operand(role, member),
        };
        match input {
            Input::Acc(member) => Origin::Sum(member),
            Input::C => operand(Role::C, Some(0)),
            Input::Alpha => Origin::Number(case.alpha),
            Input::Beta => Origin::Number(case.beta),
            Input::Scalar(index) => Origin::Number(self.custom.scalars[index]),
            Input::Vector(index, member) if case.epilogue.custom.is_some() => {
                operand(Role::Custom(index), Some(member))
            }
            Input::Vector(..) => case.epilogue.scale_d.map_or(Origin::Number(1.0), |_| operand(Role::ScaleD, None)),
            Input::Matrix(index, member) => {
                let matrix = &self.custom.definition().matrices[index];
                operand(
                    if matrix.name == "c" { Role::C } else { Role::Matrix(index) },
                    (!matrix.is_halved).then_some(member),
                )
            }
            Input::Row => Origin::Row,
            Input::Column(member) => Origin::Column(member),
        }
    }
}
