//! The tests that need no GPU.

mod c_api;
mod engine;
mod generator;
mod library;
mod launch;
mod profiler;
