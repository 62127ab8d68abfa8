//! Calling the handlers of a key's stage.

use std::future::poll_fn;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::select::Event;
use super::{Instance, Phase};
use crate::engine::error::StageResult;
use crate::engine::keyed::outbox::Report;
use crate::engine::keyed::queue::Job;
use crate::engine::keyed::set::{Key, Keyable};
use crate::engine::seam::{self, Choice, Point};
use crate::engine::stage::{
    AnyOutput, Call, Handling, Hook, InboxReader, Occasion, Part, Role, Slice, Slot, StageContext,
    Waits,
};
use crate::sync::AtomicBool;

/// Boxes only a handler that may wait.
fn begin<'a, H: Handling + 'a>(handler: H) -> Result<StageResult, BoxFuture<'a, StageResult>> {
    if H::PLAIN { Ok(handler.now()) } else { Err(Box::pin(handler)) }
}

impl<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> Instance<K, S, T, U> {
    /// Handles events until the phase is over.
    pub(super) async fn serve(&mut self) -> StageResult {
        while let Some(event) = poll_fn(|cx| self.poll_event(cx.waker())).await {
            if !matches!(
                event,
                Event::Call(Call::Timer(_))
                    | Event::Job(Job::Watermark(_) | Job::Flush | Job::Signal(_), _)
            ) {
                self.idle.cancel();
            }
            match event {
                Event::Job(Job::Item(item), hold) => {
                    self.announce("takes an item");
                    self.copy = self.shared.recipe.copy.map(|copy| copy(&item));
                    self.has_item_in_hand = true;
                    self.trailing.push_back((Default::default(), hold));
                    let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { break };
                    let result = match begin(stage.__handle(item)) {
                        Ok(result) => result,
                        Err(handler) => Waits::during(waits.as_ref(), handler).await,
                    };
                    self.item_handled(result)?;
                }
                other => Box::pin(self.handle(other)).await?,
            }
            if seam::choose(Choice::GiveWay).is_some() {
                seam::give_way().await;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn item_handled(&mut self, result: StageResult) -> StageResult {
        self.has_item_in_hand = false;
        let result = match (result, self.copy.take()) {
            (Err(error), Some(item)) if !error.is_fatal() => {
                self.shared.router.count_error();
                self.set_aside(item, error.into_inner());
                Ok(())
            }
            (result, _) => result,
        };
        self.conclude(result, Occasion::Arrival)?;
        self.trail();
        Ok(())
    }

    /// Puts the last job's hold behind those that the stage has taken since the one before.
    fn trail(&mut self) {
        let context = self.shared.layout.slots(|role| role == Role::Context).next();
        if let (Some(stage), Some((holds, _))) = (&mut self.stage, self.trailing.back_mut()) {
            *holds = self.background.take_holds(&mut **stage, context);
        }
    }

    async fn handle(&mut self, event: Event<T>) -> StageResult {
        match event {
            Event::Call(call) => self.call(call).await,
            Event::Message => self.answer().await,
            Event::Feed(slot, is_plain) => self.feed(slot, is_plain).await,
            Event::Job(job, hold) => {
                self.trailing.push_back((Default::default(), hold));
                match job {
                    Job::Watermark(mark) => {
                        self.call(Call::Signal { signal: &mark, periodic: true }).await?
                    }
                    Job::Signal(signal) => {
                        self.context()
                            .into_iter()
                            .for_each(|cx| cx.signal = Some(Arc::clone(&signal.0)));
                        let (envelope, _receipt) = *signal;
                        self.call(Call::Signal { signal: &*envelope.signal, periodic: false })
                            .await?;
                        self.context().into_iter().for_each(|cx| cx.signal = None);
                    }
                    Job::Flush | Job::Item(_) => {
                        self.call(Call::Signal { signal: &(), periodic: false }).await?
                    }
                }
                self.trail();
                Ok(())
            }
        }
    }

    pub(super) async fn hook(&mut self, hook: Hook) -> StageResult {
        if self.shared.layout.hooks.contains(&hook) {
            self.call(Call::Hook(hook)).await
        } else {
            Ok(())
        }
    }

    async fn call(&mut self, call: Call<'_, '_>) -> StageResult {
        self.announce("runs a handler");
        let occasion = Occasion::of(&call);
        let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { return Ok(()) };
        let result = Waits::during(waits.as_ref(), stage.run(call)).await;
        self.conclude(result, occasion)
    }

    async fn answer(&mut self) -> StageResult {
        self.announce("handles a message");
        let (waits, letter) = (self.waits(), self.inbox.as_mut().and_then(InboxReader::next));
        let (Some(stage), Some(letter)) = (&mut self.stage, letter) else { return Ok(()) };
        self.has_item_in_hand = !letter.is_asked();
        let answered = match stage.answer_plain(letter) {
            Some(answered) => answered,
            None => Waits::during(waits.as_ref(), stage.answer(letter)).await,
        };
        self.has_item_in_hand = false;
        self.conclude(answered.into_result(self.shared.router.cell()), Occasion::Arrival)?;
        self.inbox.iter_mut().for_each(|inbox| inbox.in_hand = None);
        Ok(())
    }

    async fn feed(&mut self, slot: Slot, is_plain: bool) -> StageResult {
        self.announce("takes an item from a feed");
        let (waits, Some(stage)) = (self.waits(), &mut self.stage) else { return Ok(()) };
        let waited = AtomicBool::new(false);
        let mut slice = Slice { slot, left: 1, read_ahead: 1, waited: &waited };
        stage.__output().into_iter().for_each(|out| AnyOutput::open(out, is_plain, 1));
        let result = match is_plain {
            true => stage.run_plain(&mut slice),
            false => Waits::during(waits.as_ref(), stage.run(Call::Items(&mut slice))).await,
        };
        stage.__output().into_iter().for_each(AnyOutput::flush);
        self.conclude(result, Occasion::OwnItem(slot.field))
    }

    fn announce(&self, what: &str) {
        let (router, key) = (self.shared.router.name(), &self.queue.key);
        seam::reach(Point::Handler(router, format_args!("for the key {key:?} {what}")));
    }

    fn waits(&self) -> Option<Arc<Waits>> {
        self.inbox.as_ref().map(InboxReader::waits)
    }

    fn context(&mut self) -> Option<&mut StageContext> {
        let slot = self.shared.layout.slots(|role| role == Role::Context).next()?;
        if let Part::Context(context) = self.stage.as_mut()?.part(slot) {
            Some(context)
        } else {
            None
        }
    }

    /// Acts on what a handler returned, and on what it asked of its context.
    pub(super) fn conclude(&mut self, result: StageResult, occasion: Occasion) -> StageResult {
        let (Some(stage), router) = (&mut self.stage, &self.shared.router) else { return result };
        if let Err(error) =
            self.background.adopt(&mut **stage, &self.shared.layout, occasion).and(result)
        {
            router.count_error();
            if !occasion.is_an_item() || error.is_fatal() || !router.skips_errors() {
                return Err(error);
            }
            tracing::warn!(stage = router.name(), key = ?self.queue.key, %error, "item skipped");
        }
        if let Some((finish, raised)) = self.context().and_then(StageContext::take_requests) {
            raised.into_iter().for_each(|signal| self.report(Report::Raise(signal)));
            if finish && self.phase == Phase::Serving {
                self.phase = Phase::Finishing;
            }
        }
        Ok(())
    }
}
