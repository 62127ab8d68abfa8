//! Telling a simulation or a model which handler is next.

use super::Driver;
use crate::engine::channel::{Envelope, Origin};
use crate::engine::seam::{self, Point};
use crate::engine::stage::{Activity, Call, Slot, Watermark};

/// Why a handler is called.
pub(super) enum Reason<'a, 'b, 'c> {
    /// With about how many.
    Items(Slot, usize),
    Signal(&'a Envelope),
    /// With its type.
    Message(&'static str),
    Call(&'a Call<'b, 'c>),
}

impl Driver {
    #[inline]
    pub(super) fn begin_handler(&self, reason: Reason<'_, '_, '_>) {
        self.cell.set_activity(Activity::Handling);
        if seam::is_substituted() {
            self.announce(reason);
        }
    }

    #[cold]
    fn announce(&self, reason: Reason<'_, '_, '_>) {
        let tell =
            |what: std::fmt::Arguments<'_>| seam::reach(Point::Handler(&self.cell.name, what));
        let name = |field: usize| self.layout.fields[field].name;
        let port =
            |slot: Slot| match self.wiring.inputs().filter(|it| it.0.field == slot.field).count() {
                0 | 1 => name(slot.field).to_owned(),
                _ => format!("{}[{}]", name(slot.field), slot.member),
            };
        match reason {
            Reason::Items(slot, 0 | 1) => tell(format_args!("takes an item from `{}`", port(slot))),
            Reason::Items(slot, most) => {
                tell(format_args!("takes up to {most} items from `{}`", port(slot)));
            }
            Reason::Signal(Envelope { origin, number, .. }) => {
                let how = if *origin == Origin::Injected { "injected" } else { "raised" };
                tell(format_args!("handles the {how} signal number {number}"));
            }
            Reason::Message(of_type) => tell(format_args!("handles a message, `{of_type}`")),
            Reason::Call(Call::Task(field)) => {
                tell(format_args!("takes a result from `{}`", name(*field)))
            }
            Reason::Call(Call::End(slot)) => tell(format_args!("sees `{}` end", port(*slot))),
            Reason::Call(Call::Timer(field)) => {
                tell(format_args!("handles the timer `{}`", name(*field)))
            }
            Reason::Call(Call::Signal { signal, .. }) if signal.is::<Watermark>() => {
                tell(format_args!("handles a watermark"));
            }
            Reason::Call(Call::Signal { .. } | Call::Items(_)) => tell(format_args!("is notified")),
            Reason::Call(Call::Checkpoint(it)) => {
                tell(format_args!("takes checkpoint {}", it.id()))
            }
            Reason::Call(Call::Commit(id)) => tell(format_args!("commits checkpoint {id}")),
            Reason::Call(Call::SaveFields(_)) => tell(format_args!("saves its state")),
            Reason::Call(Call::Restore(_) | Call::LoadFields(_)) => {
                tell(format_args!("restores its state"))
            }
            Reason::Call(Call::Hook(hook)) => {
                tell(format_args!("runs `on_{}`", format!("{hook:?}").to_lowercase()));
            }
        }
    }
}
