//! Takes the place of perf events on systems other than Linux.

use super::{Event, Reading};

/// There is never one.
pub enum Counter {}

impl Counter {
    /// Says why there is none.
    pub fn on_every_thread(_: Event) -> Result<Vec<Self>, String> {
        Err("perf events need Linux".into())
    }

    /// Cannot be called.
    pub fn read(&mut self) -> std::io::Result<Reading> {
        match *self {}
    }
}
