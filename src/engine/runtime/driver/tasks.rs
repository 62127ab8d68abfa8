//! Waiting for a stage's `Tasks`, before a signal and before it finishes.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::Driver;
use super::event::Event;
use super::outputs::Room;

use crate::engine::error::Error;
use crate::engine::stage::{Call, Wave};

impl Driver {
    /// Whether it is a source that waits for a task, such as one that connects.
    pub(super) fn may_set_a_feed(&mut self) -> bool {
        self.suppliers.has_feeds()
            && !self.cell.is_stopping()
            && self.background.is_busy(&mut *self.stage, &self.layout)
    }

    /// Waits for the tasks under way, and takes no item meanwhile. With `is_last` it serves no timer,
    /// which could spawn more for ever, and waits until there are none.
    pub(super) async fn await_tasks(&mut self, is_last: bool) -> Result<(), Error> {
        if self.background.is_busy(&mut *self.stage, &self.layout) {
            Box::pin(self.serve_tasks(is_last)).await?;
        }
        Ok(())
    }

    async fn serve_tasks(&mut self, is_last: bool) -> Result<(), Error> {
        let wave = (!is_last).then(|| self.background.take_wave());
        while let Some(event) = poll_fn(|cx| self.poll_tasks(cx.waker(), wave.as_ref())).await {
            self.timers.went_last = matches!(event, Event::Timer(_));
            match event {
                Event::Task(field) => self.call(Call::Task(field)).await?,
                Event::Timer(field) => self.call(Call::Timer(field)).await?,
                _ => drop(self.answer_messages().await?),
            }
            self.give_way().await;
        }
        Ok(())
    }

    fn poll_tasks(&mut self, waker: &Waker, wave: Option<&Wave>) -> Poll<Option<Event>> {
        let is_over = match wave {
            Some(wave) => wave.has_passed(),
            None => !self.background.is_busy(&mut *self.stage, &self.layout),
        };
        // With no reader for their results, they are cancelled and counted.
        if is_over || self.has_lost_its_reader() {
            return Poll::Ready(None);
        }
        self.send_released();
        let has_room = matches!(self.room(Some(waker)), Room::Items(_));
        let result = has_room.then(|| self.background.poll(&mut *self.stage, &self.layout, waker));
        let mut event = result.flatten().map(Event::Task);
        let has_letter = event.is_none() && self.messages.poll(Some(waker));
        if event.is_none() && wave.is_some() && !(has_letter && self.timers.went_last) {
            event = self.timers.poll(&mut *self.stage, waker);
        }
        let event = event.or(has_letter.then_some(Event::Messages));
        self.foresee_wait();
        event.map_or(Poll::Pending, |event| Poll::Ready(Some(event)))
    }
}
