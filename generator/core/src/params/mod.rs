//! Kernel parameter structs, defined once.
//!
//! The generator prints each CUDA struct from its [`Param::LAYOUT`], with an assertion on every
//! offset. Fields have fixed widths. A kind's own struct starts with a field `base`, the family's,
//! which CUDA sees as a base class.

/// A struct's fields, as the generator prints them.
#[derive(Clone, Copy, Debug)]
pub struct StructLayout {
    /// The type's name in Rust and CUDA.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
    /// Its fields; none for a built-in type.
    pub fields: &'static [Field],
}

/// One field of a [`StructLayout`].
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The field's name.
    pub name: &'static str,
    /// The lines of its documentation.
    pub doc: &'static [&'static str],
    /// Its distance from the start of the struct.
    pub offset: usize,
    /// Its type, or the type of its elements.
    pub element: &'static StructLayout,
    /// Its length if it is an array.
    pub length: Option<usize>,
}

/// A type that kernels receive by value.
pub trait Param: Copy {
    /// The type, or the type of its elements.
    const LAYOUT: &'static StructLayout;
    /// The length of an array.
    const LENGTH: Option<usize> = None;
    /// The value whose every bit is clear.
    const ZERO: Self;
}

impl<T: Param, const N: usize> Param for [T; N] {
    const LAYOUT: &'static StructLayout = T::LAYOUT;
    const LENGTH: Option<usize> = Some(N);
    const ZERO: Self = [T::ZERO; N];
}

macro_rules! layout {
    ($type:ty, $fields:expr) => {
        &$crate::params::StructLayout {
            name: stringify!($type),
            size: size_of::<$type>(),
            align: align_of::<$type>(),
            fields: $fields,
        }
    };
}

impl Param for u32 {
    const LAYOUT: &'static StructLayout = layout!(u32, &[]);
    const ZERO: Self = 0;
}

impl Param for i32 {
    const LAYOUT: &'static StructLayout = &StructLayout { name: "int", ..*u32::LAYOUT };
    const ZERO: Self = 0;
}

impl Param for u64 {
    const LAYOUT: &'static StructLayout = layout!(u64, &[]);
    const ZERO: Self = 0;
}

/// Declares `#[repr(C)]` structs together with their layouts.
macro_rules! params {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[doc = $doc:literal])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(C)]
        pub struct $name {
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        impl $crate::params::Param for $name {
            const LAYOUT: &'static $crate::params::StructLayout = layout!($name, &[$($crate::params::Field {
                name: stringify!($field),
                doc: &[$($doc),*],
                offset: std::mem::offset_of!($name, $field),
                element: <$type as $crate::params::Param>::LAYOUT,
                length: <$type as $crate::params::Param>::LENGTH,
            }),*]);
            const ZERO: Self = Self { $($field: $crate::params::Param::ZERO,)* };
        }

        impl Default for $name {
            fn default() -> Self {
                $crate::params::Param::ZERO
            }
        }
    )*};
}

/// Declares constants for the host, and lists them for the generator to print.
macro_rules! constants {
    ($(#[$list_meta:meta])* $list:ident: $($(#[$meta:meta])* $name:ident = $value:literal;)*) => {
        $($(#[$meta])* pub const $name: u32 = $value;)*
        $(#[$list_meta])*
        pub const $list: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

mod ceiling;
mod complex;
mod conv;
mod conv_direct;
mod conv_halo;
mod conv_tma;
mod fold;
mod gemm;
mod grouped;
mod pass;
mod scales;
mod spgemm;
mod teams;
mod terms;
mod weights;

pub use ceiling::*;
pub use complex::*;
pub use conv::*;
pub use conv_direct::*;
pub use conv_halo::*;
pub use conv_tma::*;
pub use fold::*;
pub use gemm::*;
pub use grouped::*;
pub use pass::*;
pub use scales::*;
pub use spgemm::*;
pub use teams::*;
pub use terms::*;
pub use weights::*;
