//! Turning items into the bytes of messages, and back.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::extend::BoxError;

type Encode<T> = dyn Fn(&T) -> Result<Vec<u8>, BoxError> + Send + Sync;
type Decode<T> = dyn Fn(&[u8]) -> Result<T, BoxError> + Send + Sync;

/// How items become the bytes of messages, and back. The default is [JSON](Codec::json).
///
/// ```
/// use teejoin::messaging::Codec;
///
/// let port = Codec::new(
///     |port: &u16| Ok(port.to_be_bytes().to_vec()),
///     |bytes| Ok(u16::from_be_bytes(bytes.try_into()?)),
/// );
/// assert_eq!(port.encode(&80)?, [0, 80]);
/// assert_eq!(Codec::<u16>::json().decode(b"80")?, 80);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
pub struct Codec<T> {
    encode: Arc<Encode<T>>,
    decode: Arc<Decode<T>>,
}

impl<T> Codec<T> {
    /// A codec of your own two functions.
    pub fn new(
        encode: impl Fn(&T) -> Result<Vec<u8>, BoxError> + Send + Sync + 'static,
        decode: impl Fn(&[u8]) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { encode: Arc::new(encode), decode: Arc::new(decode) }
    }

    /// Each message is one JSON value. JSON has no NaN or infinity: they are written as `null`.
    pub fn json() -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::new(|item| Ok(serde_json::to_vec(item)?), |bytes| Ok(serde_json::from_slice(bytes)?))
    }

    /// The item is the message's bytes, as with `Vec<u8>` or `Bytes`.
    pub fn bytes() -> Self
    where
        T: AsRef<[u8]> + From<Vec<u8>>,
    {
        Self::new(|item| Ok(item.as_ref().to_vec()), |bytes| Ok(bytes.to_vec().into()))
    }

    /// The bytes of `item`.
    pub fn encode(&self, item: &T) -> Result<Vec<u8>, BoxError> {
        (self.encode)(item)
    }

    /// The item that `bytes` stand for.
    pub fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        (self.decode)(bytes)
    }
}

impl<T: Serialize + DeserializeOwned> Default for Codec<T> {
    fn default() -> Self {
        Self::json()
    }
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        Self { encode: Arc::clone(&self.encode), decode: Arc::clone(&self.decode) }
    }
}

impl<T> fmt::Debug for Codec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codec").field("item", &std::any::type_name::<T>()).finish()
    }
}
