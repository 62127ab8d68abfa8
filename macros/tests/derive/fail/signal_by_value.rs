use teejoin::prelude::*;

#[derive(Clone, Copy)]
struct Flush;
impl Signal for Flush {}

#[derive(Stage, Default)]
#[signal(Flush, on_flush)]
struct Mine {
    #[input(on_item)]
    input: Input<u8>,
    #[output]
    out: Output<u8>,
}

#[allow(dead_code)]
impl Mine {
    fn on_item(&mut self, _: u8) -> StageResult {
        Ok(())
    }

    fn on_flush(&mut self, _: Flush) -> StageResult {
        Ok(())
    }
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
