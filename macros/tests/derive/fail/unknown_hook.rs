use teejoin::prelude::*;

#[derive(Stage, Default)]
#[stage(on_stop = on_item)]
struct Mine {
    #[input(on_item)]
    input: Input<u8>,
}

#[allow(dead_code)]
impl Mine {
    fn on_item(&mut self, _: u8) -> StageResult {
        Ok(())
    }
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
