//! The server of a pipeline file, among clients that misbehave and under edits.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::*;
use crate::connectors::{Warnings, port_for_a_stage};
use crate::kit::{Live, PipelineFile, Registry, file};

/// A door, and a script that needs the field `n`, in front of another server.
struct Service {
    live: Live,
    address: SocketAddr,
    behind: String,
    taken: Log,
    _port: TcpSocket,
}

fn relay(port: u16, settings: &str, url: &str) -> PipelineFile {
    file(&format!(
        "
        door: {{ type: accept_http, port: {port}, {settings} }}
        map: {{ type: map, inputs: [door], script: 'r.n += 0;' }}
        post: {{ type: write_http, inputs: [map], url: '{url}' }}"
    ))
}

impl Service {
    async fn with(settings: &str) -> Self {
        let ((_port, address), (behind, taken)) = (port_for_a_stage(), picky_server().await);
        let loaded = Registry::new().load(&relay(address.port(), settings, &behind)).await;
        Self { live: loaded.unwrap().start().await.unwrap(), address, behind, taken, _port }
    }

    async fn post(&self, path: &str, body: &str) -> (u16, String) {
        let request = client().unwrap().post(format!("http://{}{path}", self.address));
        let response = request.body(body.to_owned()).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn stalled(&self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(bytes.as_bytes()).await.unwrap();
        socket
    }

    async fn change(&self, port: u16, settings: &str, url: &str) -> Result<(), String> {
        let applied = self.live.apply(&relay(port, settings, url), HOUR).await;
        applied.map(drop).map_err(|error| error.to_string())
    }
}

async fn expect_closed(mut socket: TcpStream) {
    // A reset is a close too.
    let _ = socket.read_to_end(&mut Vec::new()).await;
}

on_runtime! { CurrentThread:
    async fn a_failed_record_gets_its_own_request_a_422_and_the_others_their_200() {
        let service = Service::with("").await;
        let bodies = ["{\"n\":1}", "{}", "{\"n\":7}", "[{\"n\":2},{\"n\":3}]"];
        let answers = futures::future::join_all(bodies.map(|body| service.post("/", body))).await;
        let statuses: Vec<_> = answers.iter().map(|(status, _)| *status).collect();
        assert_eq!(statuses, [200, 422, 422, 200]);
        assert_mentions(&answers[1].1, &["`map`", "`n`"]);
        assert_mentions(&answers[2].1, &["`post", "422"]);
        for (_, cause) in &answers {
            assert!(!cause.contains("test.yaml") && !cause.contains("127.0.0.1"), "{cause}");
        }
        service.live.shutdown(HOUR).await.unwrap();
        assert_eq!(service.taken.entries().len(), 3);
    }

    async fn stalled_clients_give_way_at_max_connections_which_is_reported() {
        let head = "POST / HTTP/1.1\r\nhost: x\r\n";
        for bytes in ["", head, &format!("{head}content-length: 9\r\n\r\n{{")] {
            let warnings = Warnings::capture();
            let service = Service::with("max_connections: 2").await;
            let stalled = [service.stalled(bytes).await, service.stalled(bytes).await];
            warnings.until_one_says("`max_connections`, 2").await;
            assert_eq!(service.post("/", "{\"n\":1}").await.0, 200);
            futures::future::select_all(stalled.map(|socket| Box::pin(expect_closed(socket)))).await;
        }
    }

    async fn a_client_that_never_reads_its_answers_gives_way() {
        let service = Service::with("max_connections: 1").await;
        let mut deaf = service.stalled("").await;
        let requests = "POST / HTTP/1.1\r\nhost: x\r\ncontent-length: 0\r\n\r\n".repeat(1_000);
        let flood = async { while deaf.write_all(requests.as_bytes()).await.is_ok() {} };
        assert_eq!(tokio::join!(flood, service.post("/", "{\"n\":1}")).1.0, 200);
    }

    async fn a_connection_without_a_request_is_closed_even_while_there_is_room() {
        let service = Service::with("").await;
        let silent = service.stalled("POST").await;
        tokio::time::pause();
        expect_closed(silent).await;
    }

    async fn an_edit_can_change_a_listener_on_its_own_port() {
        let service = Service::with("").await;
        let (port, url) = (service.address.port(), &service.behind);
        service.change(port, "path: /a", url).await.unwrap();
        assert_eq!(service.post("/a", "{\"n\":1}").await.0, 200);
        service.change(port, "path: /b, host: localhost", url).await.unwrap();
        let request = client().unwrap().post(format!("http://localhost:{port}/b"));
        assert_eq!(request.body("{\"n\":2}").send().await.unwrap().status(), 200);
        service.live.shutdown(HOUR).await.unwrap();
    }

    async fn a_busy_port_or_a_server_that_is_not_there_refuses_an_edit() {
        let service = Service::with("").await;
        let (port, url) = (service.address.port(), &service.behind);
        let (busy, (_nobody, absent)) = (serve(Router::new()).await, port_for_a_stage());
        assert_mentions(service.change(busy.port(), "", url).await.unwrap_err(), &["cannot listen"]);
        let refusal = service.change(port, "", &format!("http://{absent}/")).await.unwrap_err();
        assert_mentions(refusal, &["cannot reach", "refused"]);
        assert_mentions(service.change(port, "", "nowhere").await.unwrap_err(), &["invalid"]);
        assert_eq!(service.post("/", "{\"n\":1}").await.0, 200);
        service.live.shutdown(HOUR).await.unwrap();
    }
}
