//! A flow for the late items of a stage that is still being described.

use crate::prelude::*;

#[derive(Stage)]
struct Relay<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
}

impl<T> Relay<T> {
    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit(item);
        Ok(())
    }
}

/// Where a stage's optional output of late items is to lead.
pub struct Late<T>(Option<Target<T>>);

impl<T: Send + 'static> Late<T> {
    pub fn open(&mut self, p: &Pipeline) -> Flow<T> {
        self.open_as(p, "late")
    }

    /// For items that are set aside for another reason.
    pub fn open_as(&mut self, p: &Pipeline, kind: &str) -> Flow<T> {
        let relay = Relay { input: Input::default(), out: Output::default() };
        let ports = p.add_unnamed(kind, relay);
        self.0 = Some(ports.input);
        ports.out
    }

    /// Left unconnected, the output counts its items as dropped.
    pub fn connect(self, output: Flow<T>) {
        if let Some(target) = self.0 {
            output.to(target);
        }
    }
}

impl<T> Default for Late<T> {
    fn default() -> Self {
        Self(None)
    }
}
