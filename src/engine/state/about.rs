//! What a state means, and how long it is kept.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// Stored beside a state, to tell whether a stage can go on from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct About {
    /// The settings that give the state its meaning.
    pub shape: String,
    /// The user changes it to ask for a reset.
    pub label: String,
    /// What chooses a key's replica, if the state can be shared out anew.
    pub sharing: Option<String>,
    /// The job whose progress it is, if it is only that.
    pub job: Option<Job>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Job {
    /// Tells one job and its input from another.
    pub digest: String,
    /// Its sinks cannot take back what they have committed.
    pub is_irreversible: bool,
}

impl About {
    pub fn encode(&self) -> Vec<u8> {
        let Self { shape, label, sharing, job } = self;
        let digest = job.as_ref().map(|job| &*job.digest);
        let irreversible = job.as_ref().is_some_and(|job| job.is_irreversible).then_some("");
        let fields = [Some(&**shape), Some(label), sharing.as_deref(), digest, irreversible];
        let field = |it: Option<&str>| it.map_or("-".into(), |it| ["+", it].concat());
        fields.map(|it| field(it).replace('\0', " ")).join("\0").into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut fields = text.split('\0').map(|it| it.strip_prefix('+').map(str::to_owned));
        let [shape, label, sharing, digest, irreversible] =
            [(); 5].map(|()| fields.next().flatten());
        let job = digest.map(|digest| Job { digest, is_irreversible: irreversible.is_some() });
        Self { shape: shape.unwrap_or_default(), label: label.unwrap_or_default(), sharing, job }
    }
}

/// Whether a key, given by its hash, is this replica's.
#[derive(Clone)]
pub(crate) struct OwnKeys(pub Arc<dyn Fn(u64) -> bool + Send + Sync + RefUnwindSafe>);

/// How long a stage's state is kept. Each is longer than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lifetime {
    /// It ends with the stage.
    #[default]
    Stage,
    /// It goes to a replacement, and into no store.
    Run,
    /// Until the stage has acted on its last commit.
    Commit,
    /// Until the run has reached its end, and succeeded.
    Job,
    Forever,
}

/// What the run does with one stage's state.
#[derive(Clone, Default)]
pub(crate) struct Keeping {
    pub key: String,
    /// The same for all its replicas, however many there are.
    pub family: String,
    pub about: Arc<About>,
    pub lifetime: Lifetime,
    /// At each checkpoint. Otherwise what lasts for ever is stored when the job has succeeded.
    pub is_checkpointed: bool,
    /// It is to take no state that it finds.
    pub starts_afresh: bool,
    pub own_keys: Option<OwnKeys>,
}

impl Keeping {
    pub fn is_stored(&self) -> bool {
        self.lifetime > Lifetime::Run
    }
}
