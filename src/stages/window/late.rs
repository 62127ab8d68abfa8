//! A flow for the late items of a stage that is still being described.

use crate::prelude::*;

/// Where a stage's optional output of late items is to lead.
pub struct Late<T>(Option<Target<T>>);

impl<T: Send + 'static> Late<T> {
    pub fn open(&mut self, p: &Pipeline) -> Flow<T> {
        self.open_as(p, "late")
    }

    /// For items that are set aside for another reason.
    pub fn open_as(&mut self, p: &Pipeline, kind: &str) -> Flow<T> {
        let (target, flow) = p.relay_as(kind);
        self.0 = Some(target);
        flow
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
