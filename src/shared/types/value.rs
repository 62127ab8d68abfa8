//! One value.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messaging::Error;
use crate::shared::{Data, SharedMut, Storable};

/// One value. Its operation is the new value, and the reply the old one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Value<T>(pub T);

impl<T: Clone + Send + Sync + 'static> Data for Value<T> {
    type Op = T;
    type Reply = T;

    fn apply(&mut self, new: T) -> T {
        std::mem::replace(&mut self.0, new)
    }
}

impl<T: Clone + Send + Sync + 'static + Serialize + DeserializeOwned> Storable for Value<T> {}

impl<T: Clone + Send + Sync + 'static> SharedMut<Value<T>> {
    /// [Writes](Self::write) a new value.
    pub async fn set(&self, value: T) -> Result<(), Error> {
        self.write(value).await
    }

    /// Sets it to `new` if it equals `expected`, and says whether it did.
    pub async fn compare_and_set(&self, expected: &T, new: T) -> Result<bool, Error>
    where
        T: PartialEq,
    {
        Ok(self.update_with(|now| (now.0 == *expected).then(|| new.clone())).await?.is_some())
    }
}
