//! The module `falchion._native`, on the public APIs of the library and the tuner.
//!
//! It links nothing of PyTorch's. The package around it turns tensors into descriptions and addresses, and vouches
//! for that memory. `falchion/_native.pyi` gives its types.

mod call;
mod description;
mod error;
mod handles;
mod operation;
mod spec;
mod tensors;
mod tuning;
mod weights;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::operation::{Operation, compress, set_max_sms, sparse_bytes};
    #[pymodule_export]
    use crate::spec::compile_spec;
    #[pymodule_export]
    use crate::tensors::Tensors;
    #[pymodule_export]
    use crate::tuning::{load_tuning, tune};
    #[pymodule_export]
    use crate::weights::{load_packed, pack, packed_bytes, save_packed};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
