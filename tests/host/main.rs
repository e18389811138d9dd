//! The tests that need no GPU.

mod generator;
mod library;
mod profiler;
