//! Rust registration code: quote builds the values, Tera lays them out, and syn checks the result.

use std::fmt::Debug;

use falchion_core::{
    CustomEpilogue, EpilogueMatrix, Extent, Helper, Instance, Pairing, Resources, VERSION, VectorInput,
};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use serde::{Serialize, Serializer};

use crate::kernel_set::KernelSet;
use crate::render;

/// One expression of type `&'static [Kernel]`. It embeds files by paths relative to itself.
pub(crate) fn kernels(set: &KernelSet) -> String {
    #[derive(Serialize)]
    struct Binary {
        id: Tokens,
        entry: Tokens,
        cubin: Option<Tokens>,
        ptx: Option<Tokens>,
        registers: u32,
        spill_bytes: u32,
        nvrtc_version: u32,
    }
    #[derive(Serialize)]
    struct Kernel {
        name: String,
        instance: Tokens,
        resources: Tokens,
        main: Tokens,
        reduction: Tokens,
        repack: Tokens,
        helpers: [Option<Tokens>; Helper::COUNT],
    }
    #[derive(Serialize)]
    struct Registration {
        version: &'static str,
        binaries: Vec<Binary>,
        kernels: Vec<Kernel>,
    }

    let id = |index: usize| Tokens::of(format_ident!("BINARY_{index}"));
    let binaries = set.units().enumerate().map(|(index, unit)| {
        let usage = unit.usage().unwrap_or_default();
        let embedded = |extension| unit.code.map(|_| Tokens::of(unit.embedded_path(extension)));
        Binary {
            id: id(index),
            entry: Tokens::of(&unit.source.entry),
            cubin: embedded("cubin"),
            ptx: embedded("ptx"),
            registers: usage.registers,
            spill_bytes: usage.spill_bytes,
            nvrtc_version: set.nvrtc_version,
        }
    });
    let kernels = set.members.iter().map(|member| Kernel {
        name: member.instance.to_string(),
        instance: Tokens(instance(&member.instance)),
        resources: Tokens(resources(member.resources)),
        main: id(member.main),
        reduction: id(member.reduction),
        repack: id(member.repack),
        helpers: member.helpers.map(|helper| helper.map(id)),
    });
    lay_out(
        "rust/registration.rs.tera",
        &Registration { version: VERSION, binaries: binaries.collect(), kernels: kernels.collect() },
    )
}

/// One expression of type `&'static [Offer]`, from pairs of a cargo feature and an instance.
pub(crate) fn offers<'a>(offers: impl Iterator<Item = (&'a str, &'a Instance)>) -> String {
    #[derive(Serialize)]
    struct Offer {
        feature: Tokens,
        instance: Tokens,
    }
    #[derive(Serialize)]
    struct Offers {
        offers: Vec<Offer>,
    }

    let offers =
        offers.map(|(feature, offered)| Offer { feature: Tokens::of(feature), instance: Tokens(instance(offered)) });
    lay_out("rust/offers.rs.tera", &Offers { offers: offers.collect() })
}

fn lay_out(template: &str, values: &impl Serialize) -> String {
    let code = render::template(template, values);
    // A spec's text arrives here only as literals, so a failure is the template's fault.
    if let Err(error) = syn::parse_str::<syn::Expr>(&code) {
        panic!("{template} does not yield a Rust expression: {error}");
    }
    code
}

/// Rust tokens as a template's value.
struct Tokens(TokenStream);

impl Tokens {
    fn of(value: impl ToTokens) -> Self {
        Self(value.into_token_stream())
    }
}

impl Serialize for Tokens {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// The vocabulary's enums derive `Debug`, which prints a variant's identifier.
fn variant(value: impl Debug) -> Ident {
    format_ident!("{}", format!("{value:?}"))
}

fn extent(extent: Extent) -> TokenStream {
    let sides = [extent.m, extent.n, extent.k].map(Literal::u32_unsuffixed);
    quote!(Extent::new(#(#sides),*))
}

fn instance(instance: &Instance) -> TokenStream {
    let Instance { types, layouts, .. } = instance;
    let (kind, arch, family) = (variant(instance.kind), variant(instance.arch), variant(instance.family));
    let conv_kind = option(instance.conv_kind.map(variant).map(|pass| quote!(ConvKind::#pass)));
    let weights = option(instance.weights.map(variant).map(|weights| quote!(Weights::#weights)));
    let scales = option(instance.scales.map(variant).map(|scales| quote!(Scales::#scales)));
    let [a, b, accum, d] = [types.a, types.b, types.accum, types.d].map(variant);
    let [a_layout, b_layout, d_layout] = [layouts.a, layouts.b, layouts.d].map(variant);
    let [tile, warps, cluster] = [instance.tile, instance.warps, instance.cluster].map(extent);
    let stages = Literal::u32_unsuffixed(instance.stages);
    let (schedule, accumulation) = (variant(instance.schedule), variant(instance.accumulation));
    let epilogue = option(instance.epilogue.as_ref().map(epilogue));
    quote! {
        Instance::from_fields(
            Kind::#kind,
            #conv_kind,
            Arch::#arch,
            Family::#family,
            Types { a: DataType::#a, b: DataType::#b, accum: DataType::#accum, d: DataType::#d },
            #weights,
            #scales,
            Layouts { a: Layout::#a_layout, b: Layout::#b_layout, d: Layout::#d_layout },
            #tile,
            #warps,
            #cluster,
            #stages,
            Schedule::#schedule,
            Accumulation::#accumulation,
            #epilogue
        )
    }
}

fn option(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

fn matrix(EpilogueMatrix { name, dtype, is_halved, reduction, .. }: &EpilogueMatrix) -> TokenStream {
    let dtype = option(dtype.map(variant).map(|dtype| quote!(DataType::#dtype)));
    let reduction = option(reduction.map(|(reduction, axis)| {
        let (reduction, axis) = (variant(reduction), option(axis.map(variant).map(|axis| quote!(Axis::#axis))));
        quote!((Reduction::#reduction, #axis))
    }));
    quote!(EpilogueMatrix::from_fields(Cow::Borrowed(#name), #dtype, #is_halved, #reduction))
}

fn epilogue(epilogue @ CustomEpilogue { name, expression, vectors, scalars, .. }: &CustomEpilogue) -> TokenStream {
    let [matrices, outputs] = [&epilogue.matrices, &epilogue.outputs].map(|all| all.iter().map(matrix));
    let pairing = option(epilogue.pairing.map(|pairing| match pairing {
        Pairing::Apart(distance) => quote!(Pairing::Apart(#distance)),
        other => {
            let other = variant(other);
            quote!(Pairing::#other)
        }
    }));
    let stores = variant(epilogue.stores);
    let vectors = vectors.iter().map(|VectorInput { name, axis, .. }| {
        let axis = variant(axis);
        quote!(VectorInput::from_fields(Cow::Borrowed(#name), Axis::#axis))
    });
    // The `const` blocks make the slices static, which a function's argument is not by itself.
    quote! {
        CustomEpilogue::from_fields(
            Cow::Borrowed(#name),
            Cow::Borrowed(#expression),
            Cow::Borrowed(const { &[#(#vectors),*] }),
            Cow::Borrowed(const { &[#(Cow::Borrowed(#scalars)),*] }),
            Cow::Borrowed(const { &[#(#matrices),*] }),
            Cow::Borrowed(const { &[#(#outputs),*] }),
            (#pairing, Stores::#stores)
        )
    }
}

fn resources(resources: Resources) -> TokenStream {
    let Resources {
        threads,
        smem_bytes,
        resident_blocks,
        instruction,
        operand_alignment_bytes,
        k_major_only,
        needs_c,
        reads_indices,
    } = resources;
    let [threads, smem_bytes, resident_blocks, operand_alignment_bytes] =
        [threads, smem_bytes, resident_blocks, operand_alignment_bytes].map(Literal::u32_unsuffixed);
    let instruction = extent(instruction);
    quote! {
        Resources {
            threads: #threads,
            smem_bytes: #smem_bytes,
            resident_blocks: #resident_blocks,
            instruction: #instruction,
            operand_alignment_bytes: #operand_alignment_bytes,
            k_major_only: #k_major_only,
            needs_c: #needs_c,
            reads_indices: #reads_indices
        }
    }
}
