//! Grouped GEMM: each group is a GEMM case of its own, on its part of the operands.

mod baselines;
mod workload;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::gemm::{self, Role};
use super::tensor::{DeviceTensor, Tensor};
use super::workload::Locate;

/// The operand that has a stack's counts or ends on the device.
const ROWS: Role = Role::Named("Rows");

/// How a call learns a stack's groups, as in [`falchion::GroupRows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are the library's")]
pub enum Given {
    Counts,
    Ends,
    DeviceCounts,
    DeviceEnds,
}

/// Several products in one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "few exist at once")]
pub enum Case {
    /// One or more products, each with its own operands.
    Listed(Vec<gemm::Case>),
    /// Groups that share A, C, D and vectors along the rows. Each has its own B and other vectors.
    Stacked {
        /// All rows as one product.
        stack: gemm::Case,
        /// How many each group has.
        rows: Vec<u64>,
        /// How the call learns that.
        given: Given,
    },
}

/// One product of a case.
struct Group {
    index: usize,
    /// Where it starts in its stack, if it is in one.
    first_row: Option<u64>,
    case: gemm::Case,
}

impl Case {
    /// Groups of these `rows`, each like `product` but for its m.
    pub fn stacked(product: gemm::Case, rows: Vec<u64>, given: Given) -> Self {
        let m = rows.iter().copied().fold(0, u64::saturating_add);
        Self::Stacked { stack: gemm::Case { m, ..product }, rows, given }
    }

    /// A product with the types, scalars and epilogue of all.
    fn first(&self) -> &gemm::Case {
        match self {
            Self::Listed(products) => &products[0],
            Self::Stacked { stack, .. } => stack,
        }
    }

    fn groups(&self) -> Vec<Group> {
        match self {
            Self::Listed(products) => products
                .iter()
                .cloned()
                .enumerate()
                .map(|(index, case)| Group { index, first_row: None, case })
                .collect(),
            Self::Stacked { stack, rows, .. } => {
                let group = |next_row: &mut u64, (index, &m): (usize, &u64)| {
                    let first_row = Some(std::mem::replace(next_row, next_row.saturating_add(m)));
                    Some(Group { index, first_row, case: gemm::Case { m, ..stack.clone() } })
                };
                rows.iter().enumerate().scan(0, group).collect()
            }
        }
    }
}

/// Whether a stack's operand has a row for each of its rows. Otherwise it has a matrix for each group.
fn is_stacked(case: &gemm::Case, role: Role) -> bool {
    let epilogue = &case.epilogue;
    let along = match role {
        Role::A | Role::C | Role::D | Role::Matrix(_) => return true,
        Role::Bias => epilogue.bias.map(|bias| bias.along),
        Role::ScaleA => epilogue.scale_a,
        Role::ScaleB => epilogue.scale_b,
        Role::ScaleD => epilogue.scale_d,
        Role::Custom(slot) => epilogue.definition().map(|custom| custom.vectors[slot].axis.into()),
        Role::Output(slot) => match epilogue.definition().and_then(|custom| custom.outputs[slot].reduction) {
            Some((_, axis)) => axis.map(Into::into),
            None => return true,
        },
        _ => None,
    };
    along == Some(gemm::Along::Rows)
}

impl Group {
    /// The operand of the whole case that has this group's `role`.
    fn role(&self, role: Role) -> Role {
        match self.first_row {
            Some(_) => role,
            None => role.nth(self.index),
        }
    }

    /// This group's part of the tensor in `role`, and the position there of the part's first element.
    fn part(&self, role: Role, whole: Tensor) -> (Tensor, [u64; 3]) {
        match self.first_row {
            None => (whole, [0; 3]),
            Some(row) if is_stacked(&self.case, role) => (Tensor { rows: self.case.m, ..whole }, [0, row, 0]),
            Some(_) => (Tensor { count: 1, ..whole }, [self.index as u64, 0, 0]),
        }
    }

    fn within(&self, role: Role, whole: DeviceTensor) -> DeviceTensor {
        let (tensor, corner) = self.part(role, whole.tensor);
        DeviceTensor { tensor, ..whole.element(corner) }
    }

    /// Its own operand, among those of the whole case.
    fn operand(&self, role: Role, locate: Locate) -> Option<DeviceTensor> {
        locate(self.role(role)).map(|whole| self.within(role, whole))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Keeps the line readable.
        const SHOWN: usize = 8;
        let (count, shown): (_, Vec<_>) = match self {
            Self::Listed(products) => {
                (products.len(), products.iter().take(SHOWN).map(|it| format!("{}x{}x{}", it.m, it.n, it.k)).collect())
            }
            Self::Stacked { rows, .. } => (rows.len(), rows.iter().take(SHOWN).map(u64::to_string).collect()),
        };
        let shown = shown.join(" ") + if count > SHOWN { " ..." } else { "" };
        match self {
            Self::Listed(_) => write!(f, "{count} groups ({shown}), the first {}", self.first()),
            Self::Stacked { stack, given, .. } => write!(f, "{stack} in {count} groups by {given:?} ({shown})"),
        }
    }
}
