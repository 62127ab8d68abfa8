//! ONNX models: typed, and in pipeline files.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod files;
#[path = "../config/kit.rs"]
mod kit;
mod loading;
mod models;
mod resize;
mod running;
