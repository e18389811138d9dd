//! What a handle keeps between calls, so that a repeated one has only to launch.

use std::hash::Hash;

use foldhash::fast::RandomState;
use lru::LruCache;

use crate::driver::{Functions, Prepared};
use crate::plan::Scratch;
use crate::problem::{Bindings, Problem};
use crate::{Choice, Dispatcher, Plan, Result, kind};

/// The products whose plans are remembered, and likewise whose launches, at a few KiB each.
const MAX_PRODUCTS: usize = 1 << 16;
/// What any entry counts as, so that only long lists of groups leave room for fewer than 4,096.
const MIN_PRODUCTS: usize = 16;

/// A map that forgets what was used longest ago, once its entries have too many products.
struct Recent<K, V> {
    entries: LruCache<K, (V, usize), RandomState>,
    products: usize,
}

impl<K: Hash + Eq, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: LruCache::unbounded_with_hasher(RandomState::default()), products: 0 }
    }
}

impl<K: Hash + Eq + Clone, V> Recent<K, V> {
    /// `make` gives a missing value, and its products.
    fn get(&mut self, key: &K, make: impl FnOnce() -> Result<(V, usize)>) -> Result<&mut V> {
        while self.products > MAX_PRODUCTS
            && let Some((_, (_, products))) = self.entries.pop_lru()
        {
            self.products -= products;
        }
        let counted = || make().inspect(|(_, products)| self.products += products);
        self.entries.try_get_or_insert_mut_ref(key, counted).map(|(value, _)| value)
    }
}

fn products(plan: &Plan) -> usize {
    plan.fit.problem.products().len().max(plan.pieces().count()).max(MIN_PRODUCTS)
}

/// A plan, and a number that no other of its handle has.
pub struct Numbered {
    pub plan: Plan,
    number: u64,
}

/// The plan of each problem that was met lately.
#[derive(Default)]
pub struct Plans {
    recent: Recent<(Problem, Choice), Numbered>,
    count: u64,
}

impl Plans {
    /// Plans the problem if it is new.
    pub fn get(&mut self, key: &(Problem, Choice), dispatcher: &Dispatcher) -> Result<&Numbered> {
        let make = || {
            let plan = dispatcher.choose(&key.0, key.1)?;
            let products = products(&plan);
            self.count += 1;
            Ok((Numbered { plan, number: self.count }, products))
        };
        self.recent.get(key, make).map(|numbered| &*numbered)
    }

    pub fn forget(&mut self) {
        self.recent = Recent::default();
    }
}

/// The launches of each call that was made lately, tensor maps and all. A model's layers share plans, but not buffers.
#[derive(Default)]
pub struct Launches(Recent<(u64, Bindings, Scratch), Vec<Prepared>>);

impl Launches {
    /// Prepares them if the call is new.
    pub fn get(
        &mut self,
        Numbered { plan, number }: &Numbered,
        bindings: Bindings,
        scratch: Scratch,
        functions: &mut Functions,
    ) -> Result<&mut Vec<Prepared>> {
        let key = (*number, bindings, scratch);
        self.0.get(&key, || {
            let launches = kind::launches(plan, key.1.clone(), scratch).into_iter();
            Ok((launches.map(|launch| Prepared::new(launch, functions)).collect::<Result<_>>()?, products(plan)))
        })
    }
}
