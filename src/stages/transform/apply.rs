//! The stage behind the operators that are one closure on an item, its output and the context.

use crate::prelude::*;

#[derive(Stage)]
struct Apply<T, U, F: FnMut(T, &mut Output<U>, &mut StageContext)> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    handle: F,
}

impl<T, U, F: FnMut(T, &mut Output<U>, &mut StageContext)> Apply<T, U, F> {
    #[inline(always)]
    fn on_item(&mut self, item: T) -> StageResult {
        (self.handle)(item, &mut self.out, &mut self.cx);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    pub(in crate::stages) fn apply<U: Send + 'static>(
        self,
        kind: &str,
        handle: impl FnMut(T, &mut Output<U>, &mut StageContext) + Send + 'static,
    ) -> Flow<U> {
        let (input, out, cx) = Default::default();
        self.then(kind, Apply { input, out, cx, handle })
    }
}
