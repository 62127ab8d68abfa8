//! Stages made of stages.

use super::{Flow, Pipeline, Stage, Target};

/// A part of a graph that is added like one stage. Every [`Stage`] is one too.
///
/// Composites nest, and the names of their stages get the prefix `name/`.
///
/// ```
/// use teejoin::prelude::*;
///
/// struct EvenSquares;
///
/// impl Composite for EvenSquares {
///     type Ports = (Target<u32>, Flow<u32>);
///
///     fn build(self, p: &Pipeline) -> Self::Ports {
///         let (input, numbers) = p.relay::<u32>();
///         (input, numbers.filter(|n| n % 2 == 0).named("even").map(|n| n * n))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
/// let p = Pipeline::new();
/// let squares = p.iter(1..=4).through("squares", EvenSquares).collect::<Vec<_>>();
/// let summary = p.run().await?;
/// assert_eq!(squares.get()?, [4, 16]);
/// assert_eq!(summary.stage("squares/even").unwrap().items_in(), 4);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be added to a pipeline",
    note = "put `#[derive(Stage)]` on it, or implement `Composite` for it"
)]
pub trait Composite: Sized {
    /// The handles that it leaves to be connected.
    type Ports;

    /// Adds its stages to `p` and wires them.
    fn build(self, p: &Pipeline) -> Self::Ports;

    #[doc(hidden)]
    fn __add(self, p: &Pipeline, name: &str) -> Self::Ports {
        p.within(name, || self.build(p))
    }
}

impl Pipeline {
    /// Adds a [`Stage`] or a [`Composite`], and returns the handles of its ports.
    ///
    /// The name must be unique, not empty, and free of `.`, `/` and `#`.
    pub fn add<C: Composite>(&self, name: impl AsRef<str>, stage: C) -> C::Ports {
        self.draft.lock().check_name(name.as_ref());
        stage.__add(self, name.as_ref())
    }

    /// Adds a stage under the next free name for its `kind`.
    pub fn add_unnamed<C: Composite>(&self, kind: &str, stage: C) -> C::Ports {
        let name = self.draft.lock().unused_name(kind);
        stage.__add(self, &name)
    }

    /// Gives the stages that `build` adds the prefix `name/`.
    pub fn within<R>(&self, name: &str, build: impl FnOnce() -> R) -> R {
        let outer = {
            let mut draft = self.draft.lock();
            let name = format!("{}{name}", draft.scope);
            let outer = std::mem::replace(&mut draft.scope, format!("{name}/"));
            let count = draft.topology.composites.get(&name).unwrap_or(&0) + 1;
            draft.topology.composites.insert(name, count);
            outer
        };
        let built = build();
        self.draft.lock().scope = outer;
        built
    }
}

impl<S: Stage> Composite for S {
    type Ports = <S as Stage>::Ports;

    fn build(self, p: &Pipeline) -> Self::Ports {
        p.add_unnamed("stage", self)
    }

    fn __add(self, p: &Pipeline, name: &str) -> Self::Ports {
        super::stage::add(self, None, p, name)
    }
}

/// Ports that come down to one input of `I` and one output of `O`, for [`Flow::through`].
///
/// The derive implements it for a stage with just those two ports, optional outputs aside.
#[diagnostic::on_unimplemented(
    message = "this flow of `{I}` cannot go through that stage",
    label = "it must take `{I}`, and have one input and one output",
    note = "if it takes another type, `map` the flow first. If it has other ports, use `Pipeline::add`"
)]
pub trait Ends<I, O> {
    /// The input and the output.
    fn into_ends(self) -> (Target<I>, Flow<O>);
}

impl<I, O> Ends<I, O> for (Target<I>, Flow<O>) {
    fn into_ends(self) -> Self {
        self
    }
}

impl<T> Flow<T> {
    /// Adds a stage or a composite with one input and one output, and returns that output.
    pub fn through<C, U>(self, name: impl AsRef<str>, stage: C) -> Flow<U>
    where
        C: Composite<Ports: Ends<T, U>>,
    {
        let ports = self.pipeline().add(name, stage);
        self.via(ports)
    }

    /// [`through`](Self::through) for a stage that is named for its `kind`, as `map#1` is.
    pub fn then<C: Composite<Ports: Ends<T, U>>, U>(self, kind: &str, stage: C) -> Flow<U> {
        let ports = self.pipeline().add_unnamed(kind, stage);
        self.via(ports)
    }

    fn via<U>(self, ports: impl Ends<T, U>) -> Flow<U> {
        let (input, output) = ports.into_ends();
        self.to(input);
        output
    }
}
