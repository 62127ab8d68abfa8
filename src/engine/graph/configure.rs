//! The options that every stage has.

use std::sync::Arc;

use super::StageRef;
use crate::engine::stage::ThreadSetup;
use crate::engine::stage::{Extent, OnError, Placement};

/// Sets the options of a stage through a handle to it.
///
/// On a [`Flow`](crate::Flow) they apply to the stage that produces the flow; on a sink's
/// [`Outcome`](crate::Outcome), to the sink; on the ports that [`Pipeline::add`](crate::Pipeline::add)
/// returns, to the added stage. This trait cannot be implemented by hand.
pub trait Configure: Sized {
    #[doc(hidden)]
    fn __stage(&self) -> &StageRef;

    /// The stage, for what the [author of a stage](crate::extend) may say of it.
    fn stage_ref(&self) -> &StageRef {
        self.__stage()
    }

    /// Names the stage. Otherwise it is named for the method that added it: `map#1`, `map#2` and
    /// so on, counted within each composite in the order of adding.
    fn named(self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.__stage().draft.lock().check_name(name);
        self.__stage().change(|node| node.name = format!("{}{name}", node.scope));
        self
    }

    /// Sets what an error from one of the stage's item handlers does.
    fn on_error(self, policy: OnError) -> Self {
        self.__stage().change(|node| node.on_error = policy);
        self
    }

    /// Sets where the stage runs.
    fn placed(self, placement: Placement) -> Self {
        self.__stage().change(|node| node.placement = placement);
        self
    }

    /// Runs the stage on a thread of its own, with a real-time priority and cores. Its
    /// [`Timer`](crate::Timer)s are then kept by that thread, and are as punctual as it is. It
    /// takes a `realtime::Schedule`, which needs the feature `realtime`.
    fn scheduled(self, schedule: impl ThreadSetup) -> Self {
        self.__stage().change(|node| node.thread_setup = Some(Arc::new(schedule)));
        self.placed(Placement::Thread)
    }

    /// Marks a source, such as a clock, to be stopped once all sources not so marked have ended.
    /// If there are none, it runs on.
    fn auxiliary(self) -> Self {
        self.__stage().change(|node| node.auxiliary = true);
        self
    }

    /// Says whether a source runs until a shutdown, or would end by itself.
    ///
    /// A shutdown [cuts short](crate::Summary::cut_short) a source that would have ended, and then
    /// no file is replaced. Below an endless one, a connector waits out an outage.
    ///
    /// Stock sources know which they are. An iterator has an end unless its `size_hint` says
    /// otherwise, and a stream has one only if that says so. A stage of your own goes by the
    /// [`Feed`](crate::Feed)s that it is added with, and without any it is endless.
    fn endless(self, is_endless: bool) -> Self {
        let extent = if is_endless { Extent::Endless } else { Extent::Finite };
        self.__stage().change(|node| node.extent = extent);
        self
    }

    /// Lets the stage wait when all its pushed inputs have ended, so that an [edit](crate::Edit)
    /// can add another. It then finishes only at shutdown, or when it is removed.
    fn keep_open(self) -> Self {
        self.__stage().change(|node| node.keeps_open = true);
        self
    }
}
