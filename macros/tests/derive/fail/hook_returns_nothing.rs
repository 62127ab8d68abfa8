use teejoin::prelude::*;

#[derive(Stage, Default)]
#[stage(on_finish = finish)]
struct Mine {
    #[input(on_item)]
    input: Input<u8>,
    #[output]
    out: Output<u8>,
    #[timer(finish)]
    timer: Timer,
}

#[allow(dead_code)]
impl Mine {
    fn on_item(&mut self, _: u8) -> StageResult {
        Ok(())
    }

    fn finish(&mut self) {}
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
