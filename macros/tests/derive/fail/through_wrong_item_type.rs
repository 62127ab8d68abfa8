use teejoin::prelude::*;

#[derive(Stage, Default)]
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
}

fn main() {
    Pipeline::new().iter(["text"]).through("mine", Mine::default()).for_each(drop);
}
