//! What a variable holds. These types know nothing of protocols or stores.

use std::any::Any;
use std::hash::Hasher;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A state, and the operations that change it.
///
/// A change is made to a clone, which then takes the place of the state, so that readers never
/// wait. A large state should therefore share its parts, as [`Map`](super::Map) does.
///
/// ```
/// use teejoin::shared::Data;
///
/// #[derive(Clone, Default)]
/// struct Peak(u32);
///
/// impl Data for Peak {
///     type Op = u32;
///     type Reply = bool;
///
///     fn apply(&mut self, reading: u32) -> bool {
///         let is_record = reading > self.0;
///         self.0 = self.0.max(reading);
///         is_record
///     }
/// }
/// ```
pub trait Data: Clone + Send + Sync + 'static {
    /// A change.
    type Op: Send + 'static;
    /// What the author of a change is told.
    type Reply: Send + 'static;

    /// Makes the change. Every process that shares the variable runs this, so the result must
    /// depend on the state and the operation alone. If it panics, nothing has changed.
    fn apply(&mut self, op: Self::Op) -> Self::Reply;
}

/// [`Data`] that can be kept in a [`Store`](crate::messaging::Store). The implementation is empty.
pub trait Storable: Data<Op: Serialize + DeserializeOwned> + Serialize + DeserializeOwned {
    #[doc(hidden)]
    fn __keys() -> Option<Keys<Self>> {
        None
    }
}

/// How to spread a type over groups. Not public API.
pub struct Keys<D: Data> {
    /// The hash of the one key that an operation concerns.
    pub(super) of_op: fn(&D::Op) -> Option<u64>,
    pub(super) of_key: fn(&dyn Any) -> Option<u64>,
    pub(super) retain: fn(&mut D, &dyn Fn(u64) -> bool),
    pub(super) absorb: fn(&mut D, &D),
}

/// Stored variables depend on this, so it must never change.
pub(super) fn hash(key: &impl Serialize) -> u64 {
    let mut bytes = Vec::new();
    // A key that cannot be encoded is refused with its operation.
    drop(ciborium::into_writer(key, &mut bytes));
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write(&bytes);
    hasher.finish()
}

/// The name of a type without paths and lifetimes, which vary between versions of Rust.
pub(super) fn short_name<T>() -> String {
    let full = std::any::type_name::<T>().replace("<'_>", "").replace("'_, ", "");
    let pieces = full.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    pieces.map(|piece| piece.rsplit("::").next().unwrap_or(piece)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Map;

    #[test]
    fn names_and_hashes_that_are_stored_stay_as_they_are() {
        type Nested = Map<(String, [u8; 4]), Option<std::borrow::Cow<'static, str>>>;
        assert_eq!(short_name::<Nested>(), "Map<(String, [u8; 4]), Option<Cow<str>>>");
        assert_eq!([hash(&"key"), hash(&7_u32)], [8614053794665819236, 18443343337670940607]);
    }
}
