//! A studio on loopback, and a stand-in for its page.

use std::net::SocketAddr;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use teejoin_studio::Studio;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

/// Gives its address, and its path with the token. It is nested, as in a service.
pub async fn serve(studio: Studio) -> (SocketAddr, String) {
    let (listener, path) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        format!("/studio?token={}", studio.token()),
    );
    let (address, app) =
        (listener.local_addr().unwrap(), axum::Router::new().nest("/studio", studio.into_router()));
    tokio::spawn(axum::serve(listener, app).into_future());
    (address, path)
}

pub struct Page {
    pub socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    pub state: Value,
    /// All that it has been sent.
    pub heard: Vec<Value>,
}

impl Page {
    pub async fn open(studio: Studio) -> Self {
        let (address, path) = serve(studio).await;
        let socket = connect_async(format!("ws://{address}{path}")).await.unwrap().0;
        let mut page = Self { socket, state: Value::Null, heard: Vec::new() };
        page.until(|message| message["type"] == "state").await;
        page
    }

    pub async fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
        loop {
            let message = tokio::time::timeout_at(deadline, self.socket.next()).await;
            let message = message.unwrap_or_else(|_| panic!("it hangs, in {}", self.state));
            let message: Value =
                serde_json::from_str(message.unwrap().unwrap().to_text().unwrap()).unwrap();
            if message["type"] == "state" {
                self.state = message.clone();
            }
            self.heard.push(message.clone());
            if is_wanted(&message) {
                return message;
            }
        }
    }

    /// Gives the error.
    pub async fn ask(&mut self, mut command: Value) -> Option<String> {
        command["id"] = 1.into();
        self.socket.send(Message::text(command.to_string())).await.unwrap();
        self.until(|message| message["type"] == "reply").await["error"].as_str().map(str::to_owned)
    }

    /// Gives the answer to a request that must be taken.
    pub async fn answer(&mut self, command: Value) -> Value {
        assert_eq!(self.ask(command).await, None);
        self.heard.last().unwrap()["answer"].clone()
    }

    pub async fn order(&mut self, op: &str) {
        assert_eq!(self.ask(json!({ "op": op })).await, None);
    }

    pub async fn mute(&mut self, stage: &str) {
        assert_eq!(self.ask(json!({ "op": "mute", "stage": stage, "muted": true })).await, None);
    }

    pub async fn set(&mut self, path: &str, value: Value) {
        let path: Vec<_> = ["stages"].into_iter().chain(path.split('.')).collect();
        assert_eq!(
            self.ask(json!({ "op": "edit", "changes": [{ "path": path, "value": value }] })).await,
            None
        );
    }

    /// Waits until `output` has sent `item`.
    pub async fn sees(&mut self, output: &str, item: Value) {
        let has = |message: &Value| {
            message["output"] == output && message["items"].as_array().unwrap().contains(&item)
        };
        if !self.heard.iter().any(has) {
            self.until(has).await;
        }
    }

    pub async fn run_becomes(&mut self, run: &str) {
        if self.state["run"] != run {
            self.until(|message| message["run"] == run).await;
        }
    }

    pub fn stage(&self, name: &str) -> &Value {
        self.state["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap()
    }
}
