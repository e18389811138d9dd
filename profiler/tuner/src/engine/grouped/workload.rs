//! A case as the engine sees it.

use falchion::{Choice, DataType, GroupRows, GroupedGemm, Kind, Layout, Types};

use super::{Case, Given, Group, ROWS, baselines, gather};
use crate::engine::gemm::reference::device;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands, Reference};
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::{HostTensor, Tensor};
use crate::engine::workload::{Baseline, Locate, Verb};
use crate::engine::{Bench, Error, Result, Workload};

/// The outputs that one verification can compare.
const MAX_LISTED: usize = 4096;

/// The numbers that say where the groups are.
fn numbers(rows: &[u64], given: Given) -> Vec<usize> {
    let mut end = 0_u64;
    let number = |&count: &u64| {
        end = end.saturating_add(count);
        usize::try_from(if matches!(given, Given::Ends | Given::DeviceEnds) { end } else { count })
            .unwrap_or(usize::MAX)
    };
    rows.iter().map(number).collect()
}

impl Group {
    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.case.slots().into_iter().map(|slot| {
            let contents =
                if let Contents::InPlace(c) = slot.contents { Contents::InPlace(self.role(c)) } else { slot.contents };
            Slot { role: self.role(slot.role), contents, ..slot }
        })
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        let own = self.case.operands().into_iter().filter_map(|(role, ..)| {
            let whole = inputs.get(&self.role(role))?;
            let (tensor, [batch, top, left]) = self.part(role, whole.tensor);
            Some((role, HostTensor::from_fn(tensor, |_, [_, row, column]| whole.at([batch, top + row, left + column]))))
        });
        Expected::compute((&self.case, self.first_row()), &own.collect(), ErrorModel::new(&self.case, accuracy))
    }
}

impl Workload for Case {
    fn signature(&self) -> (Kind, Types) {
        let kind = if matches!(self, Self::AlongK { .. }) { Kind::GroupedKGemm } else { Kind::GroupedGemm };
        (kind, self.first().signature().1)
    }

    fn check(&self) -> Result<()> {
        match self {
            Self::Listed(products) if !(1..=MAX_LISTED).contains(&products.len()) => Err(Error::Invalid(format!(
                "the profiler lists 1 to {MAX_LISTED} groups, not {}; more must share n and k",
                products.len()
            ))),
            Self::Listed(products) => products.iter().try_for_each(Workload::check),
            _ => self.first().check().and_then(|()| self.slots().iter().try_for_each(Slot::check)),
        }
    }

    fn slots(&self) -> Vec<Slot> {
        let Some((whole, shares, given)) = self.divided() else {
            return self.groups().iter().flat_map(Group::slots).collect();
        };
        let (mut slots, count) = (whole.slots(), shares.len() as u64);
        slots.iter_mut().filter(|slot| !self.is_shared(slot.role)).for_each(|slot| slot.tensor.count = count);
        if let Self::Stacked { gathered: Some(height), .. } = self {
            slots.extend(gather::slots(whole, *height));
        }
        if matches!(given, Given::DeviceCounts | Given::DeviceEnds) {
            slots.push(Slot::new(ROWS, Tensor::packed(DataType::S32, Layout::Row, [1, 1, count]), Contents::Prepared));
        }
        slots
    }

    fn flops(&self) -> f64 {
        self.groups().iter().map(|group| group.case.flops()).sum()
    }

    fn bytes(&self) -> f64 {
        self.groups().iter().filter(|group| group.case.output().elements() > 0).map(|group| group.case.bytes()).sum()
    }

    fn is_exact(&self) -> bool {
        self.groups().iter().all(|group| group.case.is_exact())
    }

    fn prepare(&self, bench: &Bench) -> Result<()> {
        match self {
            Self::Listed(_) => {
                self.groups().iter().try_for_each(|it| it.case.prepare_b(bench, |role| it.role(role)))?
            }
            _ => self.first().prepare_b(bench, |role| role)?,
        }
        if let Self::Stacked { stack, gathered: Some(height), .. } = self {
            gather::prepare(bench, stack, *height)?;
        }
        let Some(((_, shares, given), vector)) = self.divided().zip(bench.operand(ROWS, 0)) else { return Ok(()) };
        let values: Vec<_> = numbers(shares, given).into_iter().map(|number| number as i32).collect();
        bench.gpu().write(vector.address, &values)
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        let find = |role| locate(role).expect("each operand has a slot");
        let host_numbers = self.divided().map(|(_, shares, given)| numbers(shares, given)).unwrap_or_default();
        // SAFETY: the caller's promise.
        let call = unsafe {
            let rows = |given: &Given| match given {
                Given::Counts => GroupRows::Counts(&host_numbers),
                Given::Ends => GroupRows::Ends(&host_numbers),
                Given::DeviceCounts => GroupRows::DeviceCounts(find(ROWS).matrix()),
                Given::DeviceEnds => GroupRows::DeviceEnds(find(ROWS).matrix()),
            };
            match self {
                Self::Listed(products) => GroupedGemm::listed(
                    products
                        .iter()
                        .enumerate()
                        .map(|(index, product)| product.gemm_on(|role, _| find(role.nth(index)))),
                ),
                Self::Stacked { stack, given, gathered: None, .. } => {
                    GroupedGemm::stacked(stack.gemm_on(|role, _| find(role)), rows(given))
                }
                Self::Stacked { stack, given, .. } => {
                    let product = stack.gemm_on(|role, _| find(gather::source_of(role)));
                    GroupedGemm::gathered(product, rows(given), find(gather::INDICES).matrix())
                }
                Self::AlongK { whole, given, .. } => {
                    GroupedGemm::along_k(whole.gemm_on(|role, _| find(role)), rows(given))
                }
            }
        };
        verb(&call.choice(choice))
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        let Some((stack, ..)) = self.divided() else {
            let own = |group: &Group| group.case.reference(gpu, &|role| group.operand(role, locate), accuracy);
            return Ok(self.groups().iter().map(own).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
        };
        let outputs: Vec<_> = self.slots().into_iter().filter(Slot::is_output).collect();
        let wholes =
            device::allocate(gpu, stack, &outputs.iter().map(|slot| slot.tensor).collect::<Vec<_>>(), accuracy)?;
        for group in self.groups() {
            let target = |(slot, whole): (&Slot, &Reference)| whole.part(|tensor| group.within(slot.role, tensor));
            let (own, targets) = ((&group.case, group.first_row()), outputs.iter().zip(&wholes).map(target));
            device::compute(gpu, own, &|role| group.operand(role, locate), &targets.collect::<Vec<_>>(), accuracy)?;
        }
        Ok(wholes)
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        let each =
            self.groups().iter().map(|group| group.host_reference(inputs, accuracy)).collect::<Result<Vec<_>>>()?;
        let Some((_, rows, _)) = self.divided() else { return Ok(each.into_iter().flatten().collect()) };
        let owners: Vec<_> = each.iter().zip(rows).flat_map(|(own, &m)| (0..m).map(move |row| (own, row))).collect();
        let joined = |(index, slot): (usize, Slot)| {
            Expected::from_fn(slot.tensor, |[batch, row, column]| {
                let (own, row) =
                    if self.is_shared(slot.role) { owners[row as usize] } else { (&each[batch as usize], row) };
                own[index].at([0, row, column])
            })
        };
        Ok(self.slots().into_iter().filter(Slot::is_output).enumerate().map(joined).collect())
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        baselines::all(self.groups(), bench)
    }
}
