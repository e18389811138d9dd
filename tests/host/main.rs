//! The tests that need no GPU.

mod engine;
mod generator;
mod library;
mod profiler;
