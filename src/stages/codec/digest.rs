//! Hashing a byte stream.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::Outcome;
use crate::extend::ResultSlot;
use crate::prelude::*;

/// The result of [`Flow::sha256`]. It displays as 64 lower-case hex digits, as `sha256sum` does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sha256Digest([u8; 32]);

impl Sha256Digest {
    #[cfg(feature = "config")]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Sha256Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Sha256Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sha256Digest({self})")
    }
}

#[derive(Stage)]
#[stage(on_finish = publish, checkpoints = holds)]
struct Hashing<T: AsRef<[u8]>> {
    #[input(on_chunk)]
    input: Input<T>,
    hasher: Sha256,
    result: ResultSlot<Sha256Digest>,
}

impl<T: AsRef<[u8]>> Hashing<T> {
    fn on_chunk(&mut self, chunk: T) -> StageResult {
        self.hasher.update(chunk);
        Ok(())
    }

    fn publish(&mut self) -> StageResult {
        self.result.set(Some(Sha256Digest(self.hasher.finalize_reset().into())));
        Ok(())
    }
}

impl<T: AsRef<[u8]> + Send + 'static> Flow<T> {
    /// Computes the SHA-256 of all the items' bytes, end to end. Needs the feature `crypto`.
    ///
    /// Takes items as fast as it hashes them, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let digest = p.iter(["a", "bc"]).sha256();
    /// p.run().await?;
    /// assert!(digest.get()?.to_string().starts_with("ba7816bf"));
    /// # Ok(()) }
    /// ```
    pub fn sha256(self) -> Outcome<Sha256Digest> {
        let (input, hasher, result) = Default::default();
        let stage = Hashing { input, hasher, result: ResultSlot::clone(&result) };
        let ports = self.pipeline().add_unnamed("sha256", stage);
        let outcome = Outcome::new(result, ports.stage_ref());
        self.to(ports.input);
        outcome
    }
}
