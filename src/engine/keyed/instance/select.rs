//! Choosing the next event of a key's stage.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Instance, Phase};
use crate::engine::keyed::outbox::Report;
use crate::engine::keyed::queue::Job;
use crate::engine::keyed::set::{Key, Keyable};
use crate::engine::seam;
use crate::engine::stage::{
    Background, Call, FeedHead, Hold, Holds, Merge, Part, Role, Slot, Wave,
};
use crate::sync::Ordering;

pub(super) enum Event<T> {
    Job(Job<T>, Hold),
    Message,
    Call(Call<'static, 'static>),
    Feed(Slot, bool),
}

/// Whether the tasks that were under way at the first call have all been handled.
fn has_passed(wave: &mut Option<Wave>, background: &Background) -> bool {
    wave.get_or_insert_with(|| background.take_wave());
    wave.take_if(|wave| wave.has_passed()).is_some()
}

impl<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> Instance<K, S, T, U> {
    /// Its fields and its inbox take turns. `None` ends the phase.
    pub(super) fn poll_event(&mut self, waker: &Waker) -> Poll<Option<Event<T>>> {
        self.release_holds(waker);
        let Self { shared, queue, inbox, stage: Some(stage), background, phase, wave, .. } = self
        else {
            return Poll::Ready(None);
        };
        let (layout, is_serving) = (&shared.layout, *phase == Phase::Serving);
        queue.listen(waker);
        // The router does not read the outbox while it is paused, and wakes those who wait when it does.
        if shared.router.cell().is_paused() {
            Arc::clone(queue).wait_for_router();
            return Poll::Pending;
        }
        let has_ended = queue.common.has_ended.load(Ordering::Acquire);
        let has_room = Arc::clone(queue).room(Some(waker)) > 0;
        let has_tasks = background.is_busy(&mut **stage, layout);
        let takes_items = is_serving && has_room && !background.is_full(&mut **stage, layout);
        let (mut input, mut has_jobs, mut is_expecting) = (Slot::default(), false, false);
        let places = layout.fields.len() + 1;
        for field in (self.turn..places).chain(0..self.turn) {
            let slot = Slot { field, member: 0 };
            let event = match layout.fields.get(field).map(|it| (it.role, stage.part(slot))) {
                None => {
                    inbox.as_mut().is_some_and(|it| it.poll(Some(waker))).then_some(Event::Message)
                }
                Some((_, Part::Timer(timer))) if *phase != Phase::Closing => {
                    is_expecting |= timer.is_set_once();
                    timer.poll_tick(waker).is_ready().then_some(Event::Call(Call::Timer(field)))
                }
                Some((_, Part::Tasks(tasks))) => {
                    (has_room && tasks.poll(waker)).then_some(Event::Call(Call::Task(field)))
                }
                Some((Role::Feed { plain, .. }, Part::Feed(feed))) if is_serving => {
                    let head = feed.head(waker, 1);
                    is_expecting |= !matches!(head, FeedHead::Unset);
                    match head {
                        FeedHead::Items(_) if takes_items => Some(Event::Feed(slot, plain)),
                        FeedHead::JustEnded => Some(Event::Call(Call::End(slot))),
                        _ => None,
                    }
                }
                Some((_, Part::Input(port))) if is_serving => {
                    let is_paused = port.is_paused();
                    let popped = queue.pop_if(|job| match job {
                        Job::Item(_) => takes_items && !is_paused,
                        _ => !is_paused && has_passed(wave, background),
                    });
                    (input, has_jobs) = (slot, is_paused || popped.as_ref().is_err_and(|it| *it));
                    popped.ok().map(|(job, hold)| Event::Job(job, hold))
                }
                Some(_) => None,
            };
            if event.is_some() {
                self.turn = field + 1;
                return Poll::Ready(event);
            }
        }
        if !is_serving {
            let is_over =
                if *phase == Phase::Closing { !has_tasks } else { has_passed(wave, background) };
            return if is_over { Poll::Ready(None) } else { Poll::Pending };
        }
        let is_quiet = !(has_jobs || has_tasks || is_expecting) && self.trailing.is_empty();
        if has_jobs || !(has_ended || (is_quiet && self.has_been_idle(waker))) {
            return Poll::Pending;
        }
        self.phase = Phase::Finishing;
        Poll::Ready(Some(Event::Call(Call::End(input))))
    }

    fn has_been_idle(&mut self, waker: &Waker) -> bool {
        let idle = self.shared.recipe.idle;
        if !self.idle.is_set() && idle != Duration::MAX && seam::has_timers() {
            self.idle.after(idle);
        }
        self.idle.poll_tick(waker).is_ready()
    }

    fn release_holds(&mut self, waker: &Waker) {
        let are_released = |holds: &Holds| {
            holds.wake_when_released(waker);
            holds.are_released()
        };
        while self.trailing.front().is_some_and(|(holds, _)| holds.iter().all(are_released))
            && let Some((_, hold)) = self.trailing.pop_front()
        {
            self.report(Report::Release(hold));
        }
    }
}
