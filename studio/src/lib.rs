//! Build, watch and change a running teejoin pipeline in the browser. `docs/studio.md` is the manual.
//!
//! A [`Studio`] edits a pipeline file, or shows a service's own run, and gives an axum router.

mod document;
mod editor;
mod guard;
mod numbers;
mod pace;
mod preview;
mod protocol;
mod sample;
mod service;
mod session;
mod socket;
mod telemetry;
mod viewers;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use serde::Serialize;
use teejoin::RunHandle;
use teejoin::config::{PipelineFile, Registry};

use editor::Editor;
use guard::Guard;
use viewers::Viewers;

/// The settings of a studio. Whoever has its [token](Self::token) can use it.
#[must_use]
pub struct Studio {
    subject: Subject,
    guard: Guard,
    viewers: Viewers,
}

enum Subject {
    File(Box<Editor>),
    Service { run: RunHandle, editable: bool },
}

impl Studio {
    fn new(subject: Subject) -> io::Result<Self> {
        Ok(Self { subject, guard: Guard::new()?, viewers: Viewers::stock() })
    }

    /// Edits and runs `file`, and saves it to `path`. Through its stages, the page can read and
    /// write whatever this process can.
    ///
    /// # Errors
    ///
    /// If the system gives no random token, or `path` exists and cannot be read.
    pub fn from_file(
        registry: Registry,
        file: &PipelineFile,
        path: impl Into<PathBuf>,
    ) -> io::Result<Self> {
        Self::new(Subject::File(Box::new(Editor::new(registry, file, Some(path.into()))?)))
    }

    /// Edits a small pipeline that starts when a page connects. It can be saved under a new name.
    ///
    /// # Errors
    ///
    /// If the system gives no random token.
    pub fn demo(registry: Registry) -> io::Result<Self> {
        let file =
            PipelineFile::parse("demo", include_str!("demo.yaml")).map_err(io::Error::other)?;
        Self::new(Subject::File(Box::new(Editor::new(registry, &file, None)?)))
    }

    /// Shows a run of your own, read-only.
    ///
    /// # Errors
    ///
    /// If the system gives no random token.
    pub fn from_run(run: RunHandle) -> io::Result<Self> {
        Self::new(Subject::Service { run, editable: false })
    }

    /// Lets the page pause the stages of your run, and resize its pipes.
    pub fn allow_edits(mut self) -> Self {
        if let Subject::Service { editable, .. } = &mut self.subject {
            *editable = true;
        }
        self
    }

    /// Shows the items of pipes of this type. Records, strings and numbers are shown already.
    pub fn show<T: Serialize + Send + 'static>(mut self) -> Self {
        self.viewers.add::<T>();
        self
    }

    /// Also answers requests for this host, given without a port. `localhost`, `127.0.0.1` and
    /// `[::1]` are the only others.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.guard.allow(host.into());
        self
    }

    /// Why there is no page to serve, if this crate was built without Node.js.
    pub fn missing_page() -> Option<&'static str> {
        socket::MISSING.lines().next()
    }

    /// The random secret that the page's URL must have, as `?token=..`.
    pub fn token(&self) -> &str {
        self.guard.token()
    }

    /// A router with the one route `/`, which can be nested. Call it within a tokio runtime.
    /// Dropping it, and its connections, aborts the run of a file.
    pub fn into_router(self) -> Router {
        let line = match self.subject {
            Subject::File(editor) => session::start(*editor, self.viewers),
            Subject::Service { run, editable } => {
                session::start(service::Service { run, editable }, self.viewers)
            }
        };
        socket::router(Arc::new(self.guard), line)
    }
}

impl fmt::Debug for Studio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Studio").finish_non_exhaustive()
    }
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../MANUAL.md")]
struct Manual;
