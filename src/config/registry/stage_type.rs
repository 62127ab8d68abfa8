//! What a stage type provides.

use std::any::Any;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::config::{Build, Effects, FieldRule, Problem, Resources};
use crate::record::Text;

/// The settings of a stage type, and the way from them to stages. Every stock type is one.
///
/// The doc comments of the struct and of its fields are the users' help, so their first sentence
/// stands alone. Unknown settings are refused without `deny_unknown_fields`. The options that every
/// stage has, such as `capacity`, cannot be settings. Avoid `flatten` and `untagged`, under which
/// errors lose their place and a [`Verbatim`](crate::config::Verbatim) is filled in.
///
/// ```
/// use teejoin::config::{Build, PipelineFile, Problem, Registry, StageType};
///
/// /// Sends each record several times.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Echo {
///     /// How often.
///     times: usize,
/// }
///
/// impl StageType for Echo {
///     const IS_STATELESS: bool = true;
///
///     fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
///         let times = self.times;
///         if times == 0 {
///             return Err(Problem::of_setting("times", "`times` must be at least 1"));
///         }
///         cx.transform(move |record, out| {
///             (0..times).for_each(|_| out.emit(record.clone()));
///             Ok(())
///         });
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut registry = Registry::new();
/// registry.register::<Echo>("Mine", "echo");
/// let text = "version: 1
/// stages:
///   source: { type: values, records: [{ n: 1 }] }
///   twice: { type: echo, times: 2, inputs: [source] }
///   sink: { type: discard, inputs: [twice] }";
/// let live = registry.load(&PipelineFile::parse("echo.yaml", text)?).await?.start().await?;
/// live.wait().await?;
/// assert_eq!(live.stage_metrics(&live.summary())[1].sent(), 2);
/// # Ok(()) }
/// ```
pub trait StageType: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The names of its inputs. [`build`](Self::build) may give more, or fewer.
    const INPUTS: &[&str] = &["in"];
    /// The same for its outputs, but for `errors`.
    const OUTPUTS: &[&str] = &["out"];
    /// What it sends for a record depends on no other, so copies may share the records in any way.
    const IS_STATELESS: bool = false;
    /// Loading must call [`connect`](Self::connect). A check does not, and so puts a stand-in with
    /// the ports above in its place. A type that needs one cannot have `replicas`.
    const CONNECTS: bool = false;
    /// It connects, but can be built without that, and more than once. So it needs no stand-in.
    const BUILDS_UNCONNECTED: bool = false;
    /// Its settings may hold a password, so a profile keeps no digest of them.
    const HAS_SECRETS: bool = false;
    /// Has the loader's messages recommend it for that.
    const PURPOSE: Option<Purpose> = None;

    /// Finds what is wrong with the settings of a type that connects, without connecting.
    fn check(&self, _resources: &Resources) -> Result<(), Problem> {
        Ok(())
    }

    /// Reaches whatever is outside, and keeps it in a `#[serde(skip)]` field. It is called only if
    /// [`CONNECTS`](Self::CONNECTS) says so, once the whole file has been checked.
    fn connect(
        &mut self,
        _resources: &Resources,
    ) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// The fields by which it keeps its state, if records that differ in them never affect each
    /// other. It can then have `replicas` by some of those.
    fn keys(&self) -> Option<&[Text]> {
        None
    }

    /// What a crash does to its work.
    fn recovery(&self) -> Recovery {
        if Self::IS_STATELESS { Recovery::Unaffected } else { Recovery::Unknown }
    }

    /// What the optimiser may rely on.
    fn effects(&self) -> Effects {
        Effects::opaque()
    }

    /// The fields that it gives for those that it gets. A type that removes any must say so here.
    fn output_fields(&self) -> FieldRule {
        FieldRule::of_effects(self.effects())
    }

    /// May take over the work of a stage that alone reads this one, and reads nothing else, and
    /// says whether it has. That one then only passes records on, and the next is offered.
    ///
    /// Its `build` is never called, so refuse here to absorb one whose settings are wrong. Its other
    /// outputs are gone, and its errors become this stage's. Nothing is offered under `fusion: off`,
    /// or between stages that have options such as `replicas`.
    fn absorb(&mut self, _next: &Self) -> bool {
        false
    }

    /// Adds the stages, once for each replica. A mere check calls it too, so it must change nothing
    /// outside, and need no input to exist: that is for `on_start`.
    ///
    /// What the check has built is what runs, unless it has connected since, or asked for
    /// [`Build::resources`] while those had stand-ins. Then it is built again.
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem>;
}

/// What a crash does to the work of a [`StageType`]. The loader goes by it to decide what is saved,
/// and what each sink can count on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// Unless it saves state, a job that has it starts over. Such a source loses what is under way,
    /// or if it has an end sends all again.
    #[default]
    Unknown,
    /// It keeps nothing that a resumed job would miss. A sink gets each record at least once.
    Unaffected,
    /// A source without an end that sends all again in each run, unless it saves its position.
    Rereads,
    /// A source that sends again what it has not acknowledged.
    Redelivers,
    /// With `checkpoints`, a source goes on from the last commit, and a sink commits with it.
    Exact,
}

/// A need for which the loader's messages name a [`StageType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// It drops the records of an output that nothing else reads.
    Dropping,
    /// It calls [`Build::offer_sender`].
    Sender,
    /// It calls [`Build::offer_receiver`].
    Receiver,
}

/// A stage's settings, of any type.
pub(crate) trait Recipe: Any + Send + Sync {
    fn check(&self, _: &Resources) -> Result<(), Problem> {
        Ok(())
    }

    fn connect<'a>(&'a mut self, _: &'a Resources) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }

    #[cfg_attr(not(feature = "optimize"), allow(dead_code))]
    fn effects(&self) -> Effects {
        Effects::opaque()
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::default()
    }

    fn keys(&self) -> Option<&[Text]> {
        None
    }

    fn recovery(&self) -> Recovery {
        Recovery::Unknown
    }

    fn absorb(&mut self, _: &dyn Recipe) -> bool {
        false
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem>;
}

impl<T: StageType> Recipe for T {
    fn check(&self, resources: &Resources) -> Result<(), Problem> {
        StageType::check(self, resources)
    }

    fn connect<'a>(&'a mut self, resources: &'a Resources) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(StageType::connect(self, resources))
    }

    fn effects(&self) -> Effects {
        StageType::effects(self)
    }

    fn output_fields(&self) -> FieldRule {
        StageType::output_fields(self)
    }

    fn keys(&self) -> Option<&[Text]> {
        StageType::keys(self)
    }

    fn recovery(&self) -> Recovery {
        StageType::recovery(self)
    }

    fn absorb(&mut self, next: &dyn Recipe) -> bool {
        (next as &dyn Any).downcast_ref().is_some_and(|next| StageType::absorb(self, next))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        StageType::build(self, cx)
    }
}

/// A recipe that only builds.
pub(crate) fn recipe_of(
    build: impl Fn(&mut Build<'_>) -> Result<(), Problem> + Send + Sync + 'static,
) -> Box<dyn Recipe> {
    struct FromFn<F>(F);

    impl<F: Fn(&mut Build<'_>) -> Result<(), Problem> + Send + Sync + 'static> Recipe for FromFn<F> {
        fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
            (self.0)(cx)
        }
    }
    Box::new(FromFn(build))
}
