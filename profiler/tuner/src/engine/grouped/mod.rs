//! Grouped GEMM: each group is a GEMM case of its own, on its part of the operands.

mod baselines;
pub(super) mod gather;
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
        /// The height of the matrix that indices pick A's rows from, if they do.
        #[serde(default)]
        gathered: Option<u64>,
    },
    /// Groups that share A and B, and divide k. Each has its own D and all else.
    AlongK {
        /// All of k as one product.
        whole: gemm::Case,
        /// How much each group has.
        depths: Vec<u64>,
        /// How the call learns that.
        given: Given,
    },
}

/// Where a group's operands lie.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Apart,
    /// From this row of a stack on.
    Rows(u64),
    /// From this place along k on.
    Depths(u64),
}

/// One product of a case.
struct Group {
    index: usize,
    place: Place,
    case: gemm::Case,
}

impl Case {
    /// Groups of these `rows`, each like `product` but for its m.
    pub fn stacked(product: gemm::Case, rows: Vec<u64>, given: Given) -> Self {
        let m = rows.iter().copied().fold(0, u64::saturating_add);
        Self::Stacked { stack: gemm::Case { m, ..product }, rows, given, gathered: None }
    }

    /// Groups of these `depths`, each like `product` but for its k.
    pub fn along_k(product: gemm::Case, depths: Vec<u64>, given: Given) -> Self {
        let k = depths.iter().copied().fold(0, u64::saturating_add);
        Self::AlongK { whole: gemm::Case { k, ..product }, depths, given }
    }

    /// The same stack, with rows that are picked from this many.
    #[must_use]
    pub fn gathering(mut self, height: Option<u64>) -> Self {
        if let Self::Stacked { gathered, .. } = &mut self {
            *gathered = height;
        }
        self
    }

    /// If its groups divide one product, that product, each one's share, and how the call learns those.
    fn divided(&self) -> Option<(&gemm::Case, &[u64], Given)> {
        match self {
            Self::Listed(_) => None,
            Self::Stacked { stack: whole, rows: shares, given, .. } | Self::AlongK { whole, depths: shares, given } => {
                Some((whole, shares, *given))
            }
        }
    }

    /// Whether the groups share the matrix in this role. Otherwise each has one of a batch.
    fn is_shared(&self, role: Role) -> bool {
        match self {
            Self::AlongK { .. } => matches!(role, Role::A | Role::B),
            _ => is_stacked(self.first(), role),
        }
    }

    /// A product with the types, scalars and epilogue of all.
    fn first(&self) -> &gemm::Case {
        match self {
            Self::Listed(products) => &products[0],
            Self::Stacked { stack: whole, .. } | Self::AlongK { whole, .. } => whole,
        }
    }

    fn groups(&self) -> Vec<Group> {
        let group = |(index, (place, case))| Group { index, place, case };
        let starts = |shares: &[u64]| {
            let next =
                |start: &mut u64, &share: &u64| Some((std::mem::replace(start, start.saturating_add(share)), share));
            shares.iter().scan(0, next).collect::<Vec<_>>().into_iter()
        };
        let parts: Vec<_> = match self {
            Self::Listed(products) => products.iter().map(|case| (Place::Apart, case.clone())).collect(),
            Self::Stacked { stack, rows, .. } => {
                starts(rows).map(|(start, m)| (Place::Rows(start), gemm::Case { m, ..stack.clone() })).collect()
            }
            Self::AlongK { whole, depths, .. } => {
                starts(depths).map(|(start, k)| (Place::Depths(start), gemm::Case { k, ..whole.clone() })).collect()
            }
        };
        parts.into_iter().enumerate().map(group).collect()
    }
}

/// Whether a stack's operand has a row for each of its rows. Otherwise it has a matrix for each group.
fn is_stacked(case: &gemm::Case, role: Role) -> bool {
    let epilogue = &case.epilogue;
    let along = match role {
        Role::A | Role::BlockScalesA | Role::C | Role::D | Role::Matrix(_) => return true,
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
        if self.place == Place::Apart { role.nth(self.index) } else { role }
    }

    /// The index of its first row, as a spec's epilogue sees it.
    fn first_row(&self) -> u64 {
        if let Place::Rows(row) = self.place { row } else { 0 }
    }

    /// This group's part of the tensor in `role`, and the position there of the part's first element.
    fn part(&self, role: Role, whole: Tensor) -> (Tensor, [u64; 3]) {
        let gemm::Case { m, k, .. } = self.case;
        match (self.place, role) {
            (Place::Apart, _) => (whole, [0; 3]),
            (Place::Rows(row), _) if is_stacked(&self.case, role) => (Tensor { rows: m, ..whole }, [0, row, 0]),
            (Place::Depths(depth), Role::A) => (Tensor { columns: k, ..whole }, [0, 0, depth]),
            (Place::Depths(depth), Role::B) => (Tensor { rows: k, ..whole }, [0, depth, 0]),
            _ => (Tensor { count: 1, ..whole }, [self.index as u64, 0, 0]),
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
            Self::Stacked { rows, .. } | Self::AlongK { depths: rows, .. } => {
                (rows.len(), rows.iter().take(SHOWN).map(u64::to_string).collect())
            }
        };
        let shown = shown.join(" ") + if count > SHOWN { " ..." } else { "" };
        match self {
            Self::Listed(_) => write!(f, "{count} groups ({shown}), the first {}", self.first()),
            Self::Stacked { stack, given, gathered, .. } => {
                write!(f, "{stack} in {count} groups by {given:?} ({shown})")?;
                gathered.iter().try_for_each(|height| write!(f, ", gathered from {height} rows"))
            }
            Self::AlongK { whole, given, .. } => write!(f, "{whole} in {count} groups along k by {given:?} ({shown})"),
        }
    }
}
