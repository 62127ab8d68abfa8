//! Queues, topics and saved state, in memory and on SQLite.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

/// Makes a test of each function for each store.
macro_rules! on_each_store {
    ($(async fn $name:ident($store:ident: Store) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn body($store: Store) $body

            #[test]
            fn memory() {
                run_on(Runtime::CurrentThread, async || body(Store::memory()).await);
            }

            #[test]
            fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("store");
                let test = async || body(Store::sqlite(path).await.unwrap()).await;
                run_on(Runtime::TwoWorkers, test);
            }
        }
    )*};
}

mod exact;
mod file;
mod from_files;
mod kill;
mod local;
mod suite;
