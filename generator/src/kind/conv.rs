//! Convolutions as implicit GEMMs. On wgmma, TMA gathers the windows in im2col mode. The other families gather them
//! themselves, and take any geometry.

use falchion_core::Layout::{Column, Row};
use falchion_core::params::{GatherConv, Param, TmaConv};
use falchion_core::rules::Refusal;
use falchion_core::tma::OperandBoxes;
use falchion_core::{ConvKind, DataType, Family, Instance, Kind, Layouts, require};

use super::Describe;
use crate::description::Numbering::{Channel, Pixel, Plain};
use crate::description::{
    Addressing, CpAsyncKernel, CpAsyncLoader, Epilogue, Gather, Scheduler, Sink, Terms, TmaKernel, TmaLoader, Transform,
};

pub struct Conv;

/// The number of spatial axes.
pub fn rank(instance: &Instance) -> u32 {
    if instance.kind == Kind::Conv2d { 2 } else { 3 }
}

fn check_tma_dgrad(instance: &Instance) -> Result<(), Refusal> {
    let Instance { types, tile, cluster, .. } = *instance;
    require!(
        types.d.bytes() >= 2,
        "dgrad types",
        "types",
        "a wgmma dgrad cannot store {}; use a result of 16 or 32 bits",
        types.d
    );
    let channels = OperandBoxes::a(instance).line_elements;
    require!(
        cluster.m == 1 || types.a == DataType::Tf32 || channels.is_multiple_of(8 * cluster.m),
        "multicast share",
        "cluster",
        "tile {tile} takes {channels} channels of a tap at once, but each of the {} blocks that share them needs a \
         multiple of 8; use a smaller cluster",
        cluster.m
    );
    Ok(())
}

impl Describe for Conv {
    fn check(&self, instance: &Instance) -> Result<(), Refusal> {
        let Instance { family, types, layouts, conv_kind, .. } = *instance;
        require!(
            instance.epilogue.as_ref().is_none_or(|own| own.pairing.is_none() && !own.reduces()),
            "convolution epilogue",
            "epilogue",
            "a convolution's tiles are not blocks of its result, so its epilogue cannot have pairs or reductions; keep \
             to one element at a time"
        );
        require!(
            family == Family::Wgmma || types.a.bytes() > 1,
            "convolution types",
            "types",
            "a convolution cannot gather single bytes of {}; use f16, bf16, tf32, f32 or f64",
            types.a
        );
        let Layouts { a, b, d } = match (conv_kind, family == Family::Wgmma && types.a == DataType::Tf32) {
            (Some(ConvKind::Dgrad), false) => Layouts { a: Row, b: Row, d: Row },
            (Some(ConvKind::Wgrad), false) => Layouts { a: Column, b: Row, d: Row },
            // wgmma reads a tf32 B only along k, so it gets a transposed copy of the filters, or of dy with the operands swapped.
            (Some(ConvKind::Wgrad), true) => Layouts { a: Column, b: Column, d: Column },
            _ => Layouts { a: Row, b: Column, d: Row },
        };
        require!(
            layouts == Layouts { a, b, d },
            "convolution layouts",
            "layouts",
            "channels are contiguous, which fixes this pass's layouts; use `layouts: {{a: {a}, b: {b}, d: {d}}}`"
        );
        if (family, conv_kind) == (Family::Wgmma, Some(ConvKind::Dgrad)) { check_tma_dgrad(instance) } else { Ok(()) }
    }

    fn tma_kernel(&self, instance: &Instance) -> TmaKernel {
        let mut kernel = TmaKernel { params: TmaConv::LAYOUT, ..TmaKernel::gemm(instance) };
        kernel.epilogue.transform = Transform::Unscaled;
        let windows = TmaLoader::Im2col { rank: rank(instance) };
        kernel.mainloop.loaders = match instance.conv_kind {
            Some(ConvKind::Wgrad) if instance.layouts.d == Column => [windows, TmaLoader::Matrix],
            Some(ConvKind::Wgrad) => [TmaLoader::Matrix, windows],
            _ => [windows, TmaLoader::Filter],
        };
        if instance.conv_kind == Some(ConvKind::Dgrad) {
            let (addressing, sink, terms) = (Addressing::Phases, Sink::Vector, Some(Terms::Dgrad));
            kernel.scheduler = Scheduler::Phases;
            kernel.epilogue = Epilogue { addressing, sink, terms, ..kernel.epilogue };
        }
        kernel
    }

    fn cp_async_kernel(&self, instance: &Instance) -> CpAsyncKernel {
        let mut kernel = CpAsyncKernel { params: GatherConv::LAYOUT, ..CpAsyncKernel::gemm(instance) };
        kernel.epilogue.transform = Transform::Unscaled;
        let tensor = |side, depth| Gather { rank: rank(instance), side, depth, is_often_unaligned: true };
        // Few channels are common, but few filters are not.
        let dy = |side, depth| Gather { is_often_unaligned: false, ..tensor(side, depth) };
        let operands = match instance.conv_kind {
            Some(ConvKind::Dgrad) => [dy(Pixel, Channel), tensor(Channel, Channel)],
            Some(ConvKind::Wgrad) => [dy(Plain, Plain), tensor(Channel, Pixel)],
            _ => [tensor(Pixel, Channel), tensor(Plain, Plain)],
        };
        kernel.mainloop.loaders = operands.map(CpAsyncLoader::Gather);
        if instance.conv_kind == Some(ConvKind::Dgrad) {
            (kernel.epilogue.addressing, kernel.epilogue.terms) = (Addressing::Folds, Some(Terms::Dgrad));
            kernel.epilogue.sink.by_sectors = false;
        }
        kernel
    }
}
