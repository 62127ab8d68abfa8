//! Requests to stop: Ctrl-C, SIGTERM and SIGHUP.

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
    hangup: Option<Signal>,
}

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        let hangup = (!is_under_nohup()).then(|| signal(SignalKind::hangup())).transpose()?;
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self { interrupt: signal(interrupt)?, terminate: signal(terminate)?, hangup })
    }

    /// Waits for any of them.
    pub async fn next(&mut self) {
        let Self { interrupt, terminate, hangup } = self;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    }

    /// After a first signal, lets its echoes pass. From then on a hangup, which nobody has chosen
    /// to send, counts no more.
    pub async fn settle(&mut self) {
        self.hangup = None;
        self.ignore_echoes().await;
    }
}

/// A handler would undo what `nohup` has arranged. Only Linux shows that to safe code; elsewhere the
/// sign is that no stream is left on the terminal.
#[cfg(unix)]
fn is_under_nohup() -> bool {
    use io::IsTerminal;

    if !cfg!(target_os = "linux") {
        return !io::stdout().is_terminal() && !io::stderr().is_terminal();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    // SIGHUP is the lowest bit.
    ignored.is_some_and(|mask| mask.ends_with(['1', '3', '5', '7', '9', 'b', 'd', 'f']))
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
