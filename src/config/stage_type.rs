//! What a stock stage type provides.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Problem;
use super::build::Build;
use super::effects::Effects;
use super::known_fields::FieldRule;
use super::resources::Resources;

/// The settings of a stage type, and the way from them to stages.
///
/// The doc comments of the struct and of its fields are the users' help, so their first sentence
/// stands alone. Unknown settings are refused without `deny_unknown_fields`. The keys of
/// [`OPTIONS`](super::options::OPTIONS) are taken. Avoid `flatten` and `untagged`, under which
/// errors lose their place and a `Verbatim` is filled in.
pub(crate) trait StageType: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The ports, but for `errors`. [`build`](Self::build) may give more, or fewer.
    const INPUTS: &[&str] = &["in"];
    const OUTPUTS: &[&str] = &["out"];
    /// It cannot be built without [`connect`](Self::connect), so a check puts a stand-in with the
    /// ports above in its place.
    const CONNECTS: bool = false;
    /// What it sends for a record depends on no other, so copies may share the records in any way.
    const IS_STATELESS: bool = false;
    /// Records that differ in its `by` fields never affect each other.
    const KEEPS_KEYS_APART: bool = false;

    /// Finds what is wrong with the settings of a type that connects.
    fn check(&self, _: &Resources) -> Result<(), Problem> {
        Ok(())
    }

    /// Reaches whatever is outside, and keeps it in a `#[serde(skip)]` field.
    fn connect(&mut self, _: &Resources) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// What the optimiser may rely on.
    fn effects(&self) -> Effects {
        Effects::opaque()
    }

    /// The fields that it gives for those that it gets. A type that removes any must say so here.
    fn output_fields(&self) -> FieldRule {
        FieldRule::of_effects(self.effects())
    }

    /// Adds the stages, once for each replica. A check calls it too, so it must change nothing
    /// outside, and need no input to exist: that is for `on_start`.
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem>;
}
