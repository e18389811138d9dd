//! A layer in f64. The kernels round what passes between its products, which the second's tolerance allows for.

use falchion::{DataType, Layout};

use super::routing::Sorted;
use super::{Case, WEIGHTS};
use crate::engine::Result;
use crate::engine::element::unit_roundoff;
use crate::engine::gemm::reference::device::compute_within;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{self, Role};
use crate::engine::gpu::Gpu;
use crate::engine::grouped::gather::pick_rows;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Estimates, Expected, Operands, Reference};
use crate::engine::tensor::{DeviceTensor, HostTensor, Tensor, View};
use crate::engine::workload::Locate;

/// What an expert's product reads of its own.
const PARAMETERS: [Role; 3] = [Role::B, Role::BlockScalesB, Role::Bias];

#[repr(C)]
struct SumRows {
    estimates: [Estimates; 2],
    weights: View,
    places: u64,
    top_k: u64,
    rounding: [f64; 2],
}

fn stack(rows: u64, columns: u64) -> Tensor {
    Tensor::packed(DataType::F64, Layout::Row, [1, rows, columns])
}

impl Case {
    /// The two products of an expert with `m` rows, with row-major results.
    fn reference_products(&self, m: u64) -> [gemm::Case; 2] {
        self.products(m).map(|product| gemm::Case { d: gemm::Operand::packed(product.d.dtype, Layout::Row), ..product })
    }

    /// The errors of the first product, or of the second, whose A has the first's.
    fn model(&self, product: &gemm::Case, index: usize) -> ErrorModel {
        let mut model = ErrorModel::new(product, Accuracy::Strict);
        // A gate doubles the error of its inputs.
        let stored = unit_roundoff(product.d.dtype) * if self.saves { 3.0 } else { 1.0 };
        let quantised = if product.scales.is_some() { 3.0 * unit_roundoff(DataType::E4m3) } else { 0.0 };
        if index == 1 {
            model.add_rounded_factor(stored + quantised, product.k);
        }
        model
    }

    pub(super) fn on_device(&self, gpu: &Gpu, locate: Locate) -> Result<Reference> {
        let (Sorted { places, tokens, groups }, gemm::Case { n, k, .. }) = (self.sorted(), &self.product);
        let room = |columns| Reference::allocate(gpu, stack(tokens.len() as u64, columns), true);
        let stacks = [room(*k)?, room(n / 2)?, room(*k)?];
        let find = |role| locate(role).expect("each operand has a slot");
        pick_rows(gpu, find(Role::A), gpu.upload(&tokens)?.region().address, stacks[0].expected)?;
        for [expert, first, m] in groups {
            for (index, product) in self.reference_products(m).iter().enumerate() {
                let own = |role| match role {
                    Role::A => Some(stacks[index].expected.rows(first, m)),
                    _ => locate(role.nth(index)).filter(|_| PARAMETERS.contains(&role)).map(|all| DeviceTensor {
                        tensor: Tensor { count: 1, ..all.tensor },
                        ..all.element([expert, 0, 0])
                    }),
                };
                let target = [stacks[index + 1].part(|whole| whole.rows(first, m))];
                compute_within(gpu, (product, 0), &own, &target, self.model(product, index))?;
            }
        }
        let (sums, places) = (Reference::allocate(gpu, self.tokens(), true)?, gpu.upload(&places)?);
        let parameter = SumRows {
            estimates: [stacks[2].estimates(), sums.estimates()],
            weights: find(WEIGHTS).view(),
            places: places.region().address,
            top_k: self.top_k,
            rounding: self.product.rounding(),
        };
        gpu.launch_over(c"sum_rows", self.tokens().elements(), &parameter).map(|()| sums)
    }

    pub(super) fn on_host(&self, inputs: &Operands) -> Result<Expected> {
        let (Sorted { places, tokens, groups }, mut rows) = (self.sorted(), Vec::new());
        for [expert, first, m] in groups {
            let picked =
                |_, [_, row, column]: [u64; 3]| inputs[&Role::A].at([0, tokens[(first + row) as usize] as u64, column]);
            let mut result =
                Expected { values: HostTensor::from_fn(stack(m, self.product.k), picked), allowed: Vec::new() };
            for (index, product) in self.reference_products(m).iter().enumerate() {
                let own = PARAMETERS.into_iter().filter_map(|role| {
                    let all = inputs.get(&role.nth(index))?;
                    let value = |_, [_, row, column]: [u64; 3]| all.at([expert, row, column]);
                    Some((role, HostTensor::from_fn(Tensor { count: 1, ..all.tensor }, value)))
                });
                let own = own.chain([(Role::A, result.values)]).collect();
                result = Expected::compute((product, 0), &own, self.model(product, index))?.remove(0);
            }
            rows.extend(
                (0..m).map(|row| (0..self.product.k).map(|column| result.at([0, row, column])).collect::<Vec<_>>()),
            );
        }
        let [relative, absolute] = self.product.rounding();
        Ok(Expected::from_fn(self.tokens(), |[_, token, column]| {
            (0..self.top_k).fold((0.0, 0.0), |(sum, allowed), choice| {
                let Ok(place) = usize::try_from(places[(token * self.top_k + choice) as usize]) else {
                    return (sum, allowed);
                };
                let ((value, error), weight) = (rows[place][column as usize], inputs[&WEIGHTS].at([0, token, choice]));
                (sum + weight * value, allowed + weight.abs() * (error + relative * (value.abs() + error) + absolute))
            })
        }))
    }
}
