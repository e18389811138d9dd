//! Parameters that point to a table with an entry for each group, which may come from the host.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use falchion_core::params::{GroupedGemm, GroupedKGemm, ScaledGemm, TensorMap};

use crate::plan::{Entries, Struct, Table};

pub trait Params: Send {
    fn maps(&mut self) -> Vec<&mut TensorMap>;
    fn table(&mut self) -> &mut u64;
}

impl Params for GroupedGemm {
    fn maps(&mut self) -> Vec<&mut TensorMap> {
        self.base.base.maps().into_iter().chain(&mut self.b_boxes).collect()
    }

    fn table(&mut self) -> &mut u64 {
        &mut self.table
    }
}

impl Params for GroupedKGemm {
    fn maps(&mut self) -> Vec<&mut TensorMap> {
        self.base.maps()
    }

    fn table(&mut self) -> &mut u64 {
        &mut self.table
    }
}

/// The parameters, and the host's table of products or of ends, if there is one.
#[derive(Default)]
pub struct Tabled<P> {
    pub params: P,
    pub products: Vec<ScaledGemm>,
    pub ends: Vec<u32>,
}

impl<P: Params> Struct for Tabled<P> {
    fn maps(&mut self) -> Vec<&mut TensorMap> {
        let listed = self.products.iter_mut().flat_map(|product| product.base.maps());
        self.params.maps().into_iter().chain(listed).collect()
    }

    fn pointer(&mut self) -> *mut c_void {
        ptr::from_mut(&mut self.params).cast()
    }

    fn take_table(&mut self) -> Option<Table> {
        let entries: Arc<dyn Entries> = match (mem::take(&mut self.products), mem::take(&mut self.ends)) {
            (products, _) if !products.is_empty() => Arc::new(products),
            (_, ends) if !ends.is_empty() => Arc::new(ends),
            _ => return None,
        };
        Some(Table { entries, place: *self.params.table() })
    }

    fn find_table_at(&mut self, address: u64) {
        *self.params.table() = address;
    }
}
