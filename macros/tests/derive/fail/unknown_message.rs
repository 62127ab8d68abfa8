use teejoin::prelude::*;

struct Get;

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
    fn _tell(mine: Address<Mine>) {
        let _ = mine.try_tell(Get);
    }
}
