//! The contract again, unchanged, on two workers.
//!
//! `#[tokio::test]` builds its runtime through the name `tokio`, so this crate takes that name.

extern crate self as tokio;
extern crate tokio as real_tokio;

#[path = "core/contract.rs"]
mod contract;

use real_tokio::{pin, test, time};

mod runtime {
    pub struct Builder {
        paused: bool,
    }

    impl Builder {
        pub fn new_current_thread() -> Self {
            Self { paused: false }
        }

        pub fn enable_all(self) -> Self {
            self
        }

        pub fn start_paused(self, paused: bool) -> Self {
            Self { paused }
        }

        /// Only a current-thread runtime can pause its clock.
        pub fn build(self) -> std::io::Result<real_tokio::runtime::Runtime> {
            use real_tokio::runtime::Builder;
            if self.paused {
                Builder::new_current_thread().enable_all().start_paused(true).build()
            } else {
                Builder::new_multi_thread().worker_threads(2).enable_all().build()
            }
        }
    }
}
