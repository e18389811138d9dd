//! The seam between a recorder and a processor.

use crate::Point;
use crate::error::Result;

/// Measures stretches of a program, one at a time.
pub trait Meter {
    /// Begins a stretch.
    fn begin(&mut self) -> Result<()>;

    /// Ends the stretch that was begun.
    fn end(&mut self) -> Result<Stretch>;
}

/// What happened between one start or stop and the next.
#[derive(Debug, Default)]
pub struct Stretch {
    /// All of it.
    pub total: Point,
    /// Each launch, with its kernel's name.
    pub launches: Vec<(String, Point)>,
}
