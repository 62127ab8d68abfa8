//! The PostgreSQL source and sink, on a real server. `.ci/postgres` installs one.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/connectors.rs"]
mod connectors;
#[path = "../support/crashes.rs"]
mod crashes;

/// Makes a test of each function, with a server of its own.
macro_rules! on_a_server {
    ($(async fn $name:ident($server:ident, $warnings:pat) $body:block)*) => {$(
        #[test]
        fn $name() {
            // It stays outside the watchdog, so that even a test that hangs stops its server.
            let installation = crate::server::Installation::new();
            let $server = installation.server.clone();
            run_on(Runtime::CurrentThread, async move || {
                let $warnings = &crate::connectors::Warnings::capture();
                $body
            });
        }
    )*};
}

mod conversions;
mod exact;
mod from_files;
mod insert;
#[path = "../config/kit.rs"]
mod kit;
mod outages;
mod query;
mod replace;
mod server;
#[path = "../support/values.rs"]
mod values;
