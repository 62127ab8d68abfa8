//! Requests to stop, which are Ctrl-C, SIGTERM and a terminal that closes. Any other SIGHUP is none.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Signals this close together are one request. `timeout` signals a process and then its group, and
/// a wrapper may pass on a Ctrl-C that has reached its child already.
const ECHO: Duration = Duration::from_millis(200);

#[cfg(unix)]
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Only if there is a terminal to lose.
    hangup: Option<Signal>,
}

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        let hangup = Some(signal(SignalKind::hangup())?).filter(|_| has_a_terminal());
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self { interrupt: signal(interrupt)?, terminate: signal(terminate)?, hangup })
    }

    /// Waits for any of them.
    pub async fn next(&mut self) {
        let Self { interrupt, terminate, hangup } = self;
        let lost_terminal = async {
            loop {
                hangup.as_mut()?.recv().await?;
                if !has_a_terminal() {
                    return Some(());
                }
            }
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = lost_terminal => {}
        }
    }

    /// After a first signal, lets its echoes pass. From then on a hangup, which nobody has chosen
    /// to send, counts no more.
    pub async fn settle(&mut self) {
        self.hangup = None;
        self.ignore_echoes().await;
    }
}

/// One that has been closed counts as none. `nohup` leaves no stream on it.
#[cfg(unix)]
fn has_a_terminal() -> bool {
    use io::IsTerminal;

    io::stdout().is_terminal() || io::stderr().is_terminal()
}

#[cfg(windows)]
pub struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }

    pub async fn settle(&mut self) {
        self.ignore_echoes().await;
    }
}

impl Signals {
    async fn ignore_echoes(&mut self) {
        let until = tokio::time::Instant::now() + ECHO;
        while tokio::time::timeout_at(until, self.next()).await.is_ok() {}
    }
}
