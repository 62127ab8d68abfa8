//! Real-time batches beside tokio-stream's `chunks_timeout`, under the same competing load.
//!
//! It needs Linux, two cores and `CAP_SYS_NICE`, and redraws the figures of `docs/performance.md`.

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod experiments;
#[cfg(target_os = "linux")]
mod load;
#[cfg(target_os = "linux")]
mod plot;

fn main() {
    #[cfg(target_os = "linux")]
    experiments::run_all();
    #[cfg(not(target_os = "linux"))]
    panic!("this bench needs Linux");
}
