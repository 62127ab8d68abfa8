//! The settings of a queue or a topic.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Codec;

type Property<T, P> = Arc<dyn Fn(&T) -> P + Send + Sync>;

/// The settings of a [`Queue`](super::Queue) or a [`Topic`](super::Topic).
///
/// The two limits on size are kept in the store, and one that is not stated stays as it is. The
/// other settings belong to the handle.
pub struct Options<T> {
    pub(super) codec: Codec<T>,
    pub(super) max_messages: Option<u64>,
    pub(super) max_bytes: Option<u64>,
    pub(super) max_attempts: Option<u32>,
    pub(super) subject: Option<Property<T, String>>,
    pub(super) priority: Option<Property<T, u8>>,
    /// The edit may yet be refused, and must then leave no trace that costs a message.
    pub(crate) is_for_edit: bool,
}

impl<T> Options<T> {
    /// The default settings, with messages in JSON.
    pub fn new() -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(Codec::json())
    }

    /// The default settings, with messages in another form.
    pub fn with_codec(codec: Codec<T>) -> Self {
        let (max_messages, max_bytes, max_attempts, subject, priority) = Default::default();
        Self { codec, max_messages, max_bytes, max_attempts, subject, priority, is_for_edit: false }
    }

    /// How many messages may be unacknowledged; for a topic, by any one subscriber. The default is
    /// 100,000.
    #[must_use]
    pub fn max_messages(self, messages: u64) -> Self {
        Self { max_messages: Some(messages), ..self }
    }

    /// How many encoded bytes those messages may add up to. The default is 64 MiB.
    #[must_use]
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// How often this handle's consumers are given a message before it goes to the dead letters.
    ///
    /// The [source](crate::Pipeline::consume) of a pipeline allows 5 by default, and counts only
    /// what a message may have caused: a panic, a crash, or an error that is not
    /// [fatal](crate::StageError::fatal). Other consumers have no limit by default.
    #[must_use]
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    /// Gives each message a subject, or type, that consumers can select by: words joined by dots,
    /// as in `order.paid`, with no white space, `*` or `>`, in at most 255 bytes.
    #[must_use]
    pub fn subject_by<S: Into<String>>(self, of: impl Fn(&T) -> S + Send + Sync + 'static) -> Self {
        Self { subject: Some(Arc::new(move |item| of(item).into())), ..self }
    }

    /// Gives each message of a queue a priority from 0, the default, to 9, which goes first.
    /// Messages of one priority keep their order.
    #[must_use]
    pub fn priority_by(self, of: impl Fn(&T) -> u8 + Send + Sync + 'static) -> Self {
        Self { priority: Some(Arc::new(of)), ..self }
    }
}

impl<T: Serialize + DeserializeOwned> Default for Options<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Options<T> {
    fn clone(&self) -> Self {
        let (subject, priority) = (self.subject.clone(), self.priority.clone());
        Self { codec: self.codec.clone(), subject, priority, ..*self }
    }
}

impl<T> fmt::Debug for Options<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("max_messages", &self.max_messages)
            .field("max_bytes", &self.max_bytes)
            .field("max_attempts", &self.max_attempts)
            .finish_non_exhaustive()
    }
}
