use teejoin::prelude::*;

struct Get;

#[derive(Stage, Default)]
#[message(Get -> u64, on_get)]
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

    fn on_get(&mut self, _: Get) -> StageResult<String> {
        Ok(String::new())
    }
}

fn main() {
    let _ = Pipeline::new().add("stage", Mine::default());
}
