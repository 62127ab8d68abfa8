//! A variable as data, from which a deployment is built.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::messaging::Error;

pub(super) const MOST_GROUPS: usize = 64;
const FORMAT: u32 = 1;

/// What the processes that share a variable through a store may see of each other's writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protocol {
    /// Linearizable: a write takes effect before it returns, and a read sees all that have.
    #[default]
    Atomic,
    /// Atomic, but a [`write`](super::SharedMut::write) returns once it is in a buffer. It takes
    /// effect after the [`linger`](super::Variable::linger), or before this process's next flush,
    /// read or update returns.
    Buffered,
    /// Reads are local. They show this process's own writes, never go back, and never show an
    /// effect before its cause, also across the variables of a store.
    Causal,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Atomic => "atomic",
            Self::Buffered => "buffered",
            Self::Causal => "causal",
        })
    }
}

/// How a variable is laid out in a store. It reads and writes with serde.
///
/// [`Store::deploy`](crate::messaging::Store::deploy) builds it, and
/// [`Variable::from_description`](super::Variable::from_description) opens it.
///
/// ```
/// use teejoin::shared::{Description, Protocol};
///
/// let text = r#"{"name": "suspects", "type": "Set<String>", "protocol": "causal", "groups": 4}"#;
/// let description: Description = serde_json::from_str(text)?;
/// assert_eq!((description.protocol(), description.groups()), (Protocol::Causal, 4));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    #[serde(default = "one")]
    pub(super) version: u32,
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    #[serde(default)]
    pub(crate) protocol: Protocol,
    #[serde(default = "one")]
    pub(crate) groups: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replicas: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) size_hint: Option<u64>,
}

impl Description {
    /// The variable's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its [`type_name`](super::Variable::type_name). The key is `type`.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// The protocol of each group.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// More than one partitions its keys.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// How many servers keep each group. `None` is the store's number.
    pub fn replicas(&self) -> Option<usize> {
        self.replicas
    }

    /// The run that it belongs to. With none it is eternal.
    pub fn run(&self) -> Option<&str> {
        self.run.as_deref()
    }

    /// The bytes that its state is expected to take.
    pub fn size_hint(&self) -> Option<u64> {
        self.size_hint
    }
}

fn one<N: From<u8>>() -> N {
    N::from(1)
}

impl Description {
    /// An eternal, atomic variable in one group.
    pub fn new(name: impl Into<String>, type_name: impl Into<String>) -> Self {
        let (name, type_name, protocol) = (name.into(), type_name.into(), Protocol::default());
        let (version, groups) = (FORMAT, 1);
        Self {
            version,
            name,
            type_name,
            protocol,
            groups,
            replicas: None,
            run: None,
            size_hint: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let why = if self.version != FORMAT {
            format!("its description has version {}, and this teejoin reads {FORMAT}", self.version)
        } else if !(1..=MOST_GROUPS).contains(&self.groups) {
            format!("`groups` must be from 1 to {MOST_GROUPS}")
        } else if self.replicas == Some(0) {
            "`replicas` must be at least 1".into()
        } else if self
            .run
            .as_ref()
            .is_some_and(|run| !(1..=64).contains(&run.len()) || run.contains('#'))
        {
            "the id of its `run` must have 1 to 64 bytes, and no `#`".into()
        } else if self.name.len() + self.run.as_ref().map_or(0, |run| run.len() + 2) > 200 {
            "in a store, its name, its stage's and its run's may have 200 bytes together".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(why))
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Error> {
    if !(1..=100).contains(&name.len()) || name.contains(['.', '/', '#']) {
        return Err(Error::invalid("a name has 1 to 100 bytes, and none of `.`, `/` and `#`"));
    }
    Ok(())
}
