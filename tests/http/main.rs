//! The HTTP source and sink, over loopback.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/connectors.rs"]
mod connectors;
#[path = "../support/crashes.rs"]
mod crashes;

mod crashes_of_the_sink;
mod from_files;
#[path = "../config/kit.rs"]
mod kit;
mod service;
mod sink;
mod source;
#[path = "../support/values.rs"]
mod values;

use std::net::SocketAddr;

use axum::Router;
use support::*;
use teejoin::connect::http::{Sink, Source, client};
use tokio::net::TcpListener;

async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });
    address
}

/// Refuses a batch in which an `n` is a multiple of 7, and logs the records of the others.
async fn picky_server() -> (String, Log) {
    let taken = Log::default();
    let log = taken.clone();
    let app = Router::new().fallback(async move |body: String| {
        let batch: Vec<serde_json::Value> = serde_json::from_str(&body).unwrap();
        if batch.iter().any(|record| record["n"].as_u64().unwrap() % 7 == 0) {
            return axum::http::StatusCode::UNPROCESSABLE_ENTITY;
        }
        batch.iter().for_each(|record| log.note(record).unwrap());
        axum::http::StatusCode::OK
    });
    (format!("http://{}/", serve(app).await), taken)
}

/// A source that is mounted on a server of its own.
#[derive(Clone)]
struct Site {
    address: SocketAddr,
    client: reqwest::Client,
}

impl Site {
    async fn of<T: Send + 'static>(p: &Pipeline, source: Source<T>) -> (Self, Flow<T>) {
        let (endpoint, items) = p.accept_http(source);
        let app = Router::new().route("/", axum::routing::post(endpoint)).with_state("its own");
        (Self { address: serve(app).await, client: client().unwrap() }, items)
    }

    fn request(&self) -> reqwest::RequestBuilder {
        self.client.post(format!("http://{}/", self.address))
    }

    /// Sends at once.
    fn post(&self, body: impl ToString) -> futures::future::BoxFuture<'static, reqwest::Response> {
        let response = tokio::spawn(self.request().body(body.to_string()).send());
        Box::pin(async { response.await.unwrap().unwrap() })
    }
}
