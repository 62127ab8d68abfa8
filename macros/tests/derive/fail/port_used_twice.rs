use teejoin::prelude::*;

#[derive(Stage, Default)]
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
    let p = Pipeline::new();
    let mine = p.add("mine", Mine::default());
    p.iter([1]).to(mine.input);
    p.iter([2]).to(mine.input);
}
